"""What a pull request says of a change: its title, its description and its commit status.

The agent's words come only by way of its commit messages, which the branch shows anyway. All text but ours is disarmed.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY
from pathlib import Path
from urllib.parse import urlsplit

from tackroom.core.checks import Acceptance
from tackroom.core.frozen import frozen
from tackroom.core.util.text import plural
from tackroom.forges.markdown import inert_block, inert_code, inert_markdown, inert_title, shortened
from tackroom.forges.types import CommitStatus
from tackroom.journal.state.session import State
from tackroom.record.formatting import verdict_text
from tackroom.record.proof import NEEDS_REVIEW, proof_lines
from tackroom.sessions.records.lookup import FETCH
from tackroom.sessions.review.ci_files import ci_files_among
from tackroom.sessions.review.images import attached_images
from tackroom.sessions.review.squashing import squash_of
from tackroom.sessions.review.status import branch_of
from tackroom.steps.committing import trailers_of

STATUS_NAME = "tackroom"
_END = "<!-- end of tackroom's part -->"
_NAMES_LISTED = 20
_NAME_CHARACTERS = 200
_PROSE_CHARACTERS = 20_000
_PROOF_CHARACTERS = 10_000
# A commit message is wrapped, and a forge would show each of those line breaks.
_WRAPPED = re.compile(r"(?<=\S)\n *(?=[^\s-])")
_UNCHECKED = "People have changed the branch since the checks ran, so they have not judged its latest commit."


@frozen
class Description:
    """A change, as its pull request shows it at one commit."""

    _: KW_ONLY
    session: str
    commit: str
    # None: the checks have not judged this commit.
    verdict: Acceptance | None
    title: str
    text: str
    status: CommitStatus | None

    @property
    def is_draft(self) -> bool:
        return self.verdict != "accepted"

    @property
    def shown(self) -> str:
        return f"{self.commit} {self.verdict}"

    def within(self, existing: str) -> str:
        """A pull request's description with our part renewed. What people wrote around that stays."""
        start = start_marker(self.session)
        before, _, rest = existing.replace("\r\n", "\n").partition(start)
        # Without the end's marker, nothing tells people's words from ours. So all of it stays.
        after = rest.split(_END, 1)[-1]
        return "\n\n".join(filter(None, (before.strip(), start, self.text, _END, after.strip())))


def start_marker(session: str) -> str:
    return f"<!-- tackroom's part, for session {session}. It is replaced at each push. -->"


def describe(
    home: Path, state: State, commit: str, *, root: Path | None = None, link: str | None = None
) -> Description:
    """Describe a finished change whose branch is at `commit`. `link` is its page in a server's console."""
    branch = branch_of(state)
    assert state.base and branch
    checked = state.verdict.checked if commit == branch.commit else None
    verdict = checked.verdict if checked else None
    words = squash_of(home, state, _start_of(state), None, root).message.rpartition("\n\n")[0]
    subject, _, body = words.partition("\n")
    issue = state.forge.issue
    parts = [
        _ci_warning(state),
        _conflict_warning(state),
        shortened(inert_markdown(_WRAPPED.sub(" ", body.strip())), _PROSE_CHARACTERS),
        # By its address, since a mirror on another forge may have the same path and other issues.
        f"Closes {issue.url}" if issue else "",
        _verdict_line(verdict, is_judged=commit == branch.commit),
        _proof(state) if checked else "",
        _facts(state, link),
        _record(state),
    ]
    return Description(
        session=state.id,
        commit=commit,
        verdict=verdict,
        title=inert_title(subject),
        text="\n\n".join(filter(None, parts)),
        status=_status(state, verdict, link),
    )


def _start_of(state: State) -> str | None:
    """The commit below the change's own. One of the user's uncommitted work does not say what the change is for."""
    assert state.base
    delivery = state.delivery
    own = [each.commit for each in delivery.rounds if each.commit and each.commit not in delivery.dropped]
    return f"{own[0]}^" if state.base.kind == "dirty" and own else state.base.commit


def names(listed: Sequence[str]) -> str:
    shown = ", ".join(inert_code(name[:_NAME_CHARACTERS]) for name in listed[:_NAMES_LISTED])
    if len(listed) > _NAMES_LISTED:
        shown += f" and {len(listed) - _NAMES_LISTED:,} more"
    return shown


def _ci_warning(state: State) -> str:
    paths = ci_files_among(state.workspace.changed)
    if not paths:
        return ""
    return f"> **This change edits what CI runs:** {names(paths)}. CI may run that with the repository's secrets."


def _conflict_warning(state: State) -> str:
    """A binary or deleted file has no markers, so the checks cannot tell that its conflict was passed over."""
    paths = state.warnings.paths.get("conflicts")
    if not paths:
        return ""
    return f"> **The agent kept its own side of a conflict,** so a merge overrides what came in: {names(paths)}."


def _verdict_line(verdict: Acceptance | None, *, is_judged: bool) -> str:
    if not is_judged:
        return f"**Verdict: none.** {_UNCHECKED}"
    line = f"**Verdict: {verdict_text(verdict) if verdict else 'none'}.**"
    if verdict == "needs_review":
        line += f" {NEEDS_REVIEW}"
    elif verdict == "unchecked":
        line += " The agent has no checks, so nothing has judged this change."
    return line


def _proof(state: State) -> str:
    checked = state.verdict.checked
    assert checked
    lines = list(map(str, proof_lines(checked.proof, with_content=state.delivery.record == "full")))
    compared = {check.name for check in checked.proof.checks} if checked.proof else set()
    others = [f"{each.outcome:<16} {each.name}" for each in checked.results if each.name not in compared]
    text = "\n".join([*lines, *others])
    return shortened(inert_block(text), _PROOF_CHARACTERS) if text else ""


def _facts(state: State, link: str | None) -> str:
    totals = state.tree_totals
    tokens = plural(totals.input_tokens + totals.output_tokens, "token")
    model = inert_code(dict(trailers_of(state))["Tackroom-Model"])
    session = f"[`{state.id}`]({link})" if link else f"`{state.id}`"
    facts = [f"An agent made this in tackroom session {session}, with {model}", f"Cost: {totals.cost.brief}, {tokens}"]
    if hosts := _refused_hosts(state):
        facts.append(f"Hosts that it was refused: {names(hosts)}")
    if images := attached_images(state):
        facts.append(f"It attached {plural(len(images), 'image')}: `tackroom changes show {state.id}`")
    return "\n".join(f"- {fact}" for fact in facts)


def _refused_hosts(state: State) -> list[str]:
    """Only the hosts, since the rest of an address may hold anything."""
    urls = (json.loads(denial.arguments)["url"] for denial in state.approvals.denied if denial.tool == "net")
    return list(dict.fromkeys(filter(None, map(_host_of, urls))))


def _host_of(url: str) -> str | None:
    try:
        return urlsplit(url if "://" in url else f"//{url}").hostname
    except ValueError:
        return None


def _record(state: State) -> str:
    """The trailers are here too, since a forge may make a squash's message of the description."""
    pushed = state.forge.pushed
    if pushed is None or not pushed.with_record:
        return ""
    trailers = "\n".join(f"{name}: {value}" for name, value in trailers_of(state)[:2])
    commands = f"{FETCH}\ntackroom verify {state.id}"
    blocks = f"```sh\n{commands}\n```\n\n```\n{trailers}\n```"
    return f"<details><summary>Check who allowed what</summary>\n\n{blocks}\n\n</details>"


def _status(state: State, verdict: Acceptance | None, link: str | None) -> CommitStatus | None:
    """There is none without a judgement. Success would be false, and anything else could block the merge for good."""
    results = state.verdict.checked.results if state.verdict.checked else ()
    passed = f"{sum(each.outcome == 'passed' for each in results)} of {plural(len(results), 'check')} passed"
    match verdict:
        case "accepted":
            return CommitStatus(name=STATUS_NAME, state="success", description=f"Accepted: {passed}", url=link)
        case "rejected":
            return CommitStatus(name=STATUS_NAME, state="failure", description=f"Rejected: {passed}", url=link)
        case "needs_review":
            description = "Needs review: the change weakens the tests"
            return CommitStatus(name=STATUS_NAME, state="failure", description=description, url=link)
    return None
