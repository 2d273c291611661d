"""Why a push failed, in a sentence. git's own output is progress, ref names and hints for somebody at a terminal."""

import re

_REJECTED = re.compile(r"^ ! \[(?:remote )?rejected\] +\S+ -> (\S+) \((.*)\)$", re.MULTILINE)
_PROGRESS = re.compile(r"(Resolving deltas|Processing|Processed|Counting|Compressing|Total) ")
_ADVICE = ("hint:", "To ", "error: failed to push")
_MOST_SAID = 600
# The first whose words are in the output holds.
_CAUSES = (
    (
        r"Working directory has|branch is currently checked out|Could not update working tree",
        "its checkout has uncommitted edits",
        "Commit or stash them there, then try again.",
    ),
    (
        r"(?i)protected branch|GH006|GH013|repository rule",
        "that branch is protected",
        "Let this account push to it, or merge by pull request.",
    ),
    (r"hook declined", "a hook there declined it", "Have the change meet what it asks, then try again."),
    (r"stale info", "the branch has moved", "Try again."),
    (
        r"fetch first|non-fast-forward",
        "that branch has commits which the change lacks",
        "Take them in, then try again.",
    ),
    (
        r"(?i)permission|denied|authentication failed|could not read username|error: 40[13]|read-only",
        "this account may not write there",
        "Give git a key or a token that may push.",
    ),
    (
        r"(?i)could not resolve|failed to connect|connection (refused|timed out)|not appear to be a git repo",
        "it cannot be reached",
        "Check its address and the network, then try again.",
    ),
)


def explain_push_failure(source: str, output: str) -> str:
    """The cause and the fix, with whatever the remote itself said."""
    if "error: failed to push" in output and not _REJECTED.search(output):
        # No ref was refused, so this is mostly a pre-push hook. Its report, such as a linter's, is kept as it is.
        report = "\n".join(line for line in output.splitlines() if not line.startswith(_ADVICE))
        return f"The push to {source} was stopped by a pre-push hook, or broke off.\n{report}".strip()
    refused = [found for found in _REJECTED.findall(output) if "atomic" not in found[1]]
    lines = [line.removeprefix("remote:").strip() for line in output.splitlines() if line.startswith("remote:")]
    said = [line.removeprefix("error: ") for line in lines if line and not _PROGRESS.match(line)]
    if not said and refused:
        said = [refused[0][1]]
    elif not said:
        said = [line.removeprefix("fatal: ").removeprefix("error: ") for line in output.splitlines()[:1]]
    push = f"the push to {refused[0][0]}" if refused else "the push"
    words = f' It said: "{" ".join(said)[:_MOST_SAID]}"' if said else ""
    for pattern, cause, fix in _CAUSES:
        if re.search(pattern, output):
            return f"{source} did not take {push}, because {cause}.{words} {fix}"
    return f"{source} did not take {push}.{words}"
