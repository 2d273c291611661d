"""Finding a change's edits to the files that say what CI runs.

A forge runs those as soon as they are pushed, with the repository's secrets and before anybody has reviewed them.
"""

import re
from collections.abc import Iterable

from tackroom.runtime.git import diffs
from tackroom.runtime.git.command import Git, display_text

# Each may be a file, a directory, or a link that takes a directory's place.
_CI_PATH = re.compile(
    r"\.(?:github|gitea|forgejo)(?:/(?:workflows|actions)(?:/.*)?)?"
    r"|\.gitlab(?:/ci(?:/.*)?)?|\.gitlab-ci(?:/.*)?|(?:.*/)?[^/]*\.gitlab-ci\.ya?ml"
    r"|\.(?:circleci|buildkite|woodpecker|tekton|semaphore|azure-pipelines)(?:/.*)?"
    r"|\.(?:woodpecker|drone|travis|cirrus|appveyor)\.(?:ya?ml|star|jsonnet)"
    r"|(?:azure-pipelines|bitbucket-pipelines|appveyor|cloudbuild)\.ya?ml|(?:.*/)?Jenkinsfile[^/]*",
    re.IGNORECASE | re.DOTALL,
)


def ci_files_among(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({path for path in paths if _CI_PATH.fullmatch(path)}))


def unpushed_ci_edits(git: Git, commit: str, *, base: str | None, remote_tip: str | None) -> tuple[str, ...]:
    """The CI files whose content in `commit` is neither the base's nor that which the remote's branch has already."""
    known = [each for each in (base, remote_tip) if each and git.commit(each)]
    if not known:
        return ci_files_among(git.text("ls-tree", "-r", "-z", "--name-only", commit).split("\0"))
    changed = [set(diffs.differing(git, each, commit)) for each in known]
    return ci_files_among(map(display_text, set.intersection(*changed)))
