"""Writing a commit's message from the agent's answer, in the repository's own convention."""

import re
import textwrap
from collections.abc import Sequence

from tackroom.core.workspace import CommitText, FileChange
from tackroom.runtime.git.command import EMAIL, NAME

_SUBJECT_WIDTH = 72
_BODY_CHARACTERS = 4000


def change_message(text: CommitText, files: Sequence[FileChange], recent_subjects: Sequence[str]) -> str:
    """The message of a commit that changes `files`. `recent_subjects` show the repository's convention."""
    first, _, rest = "\n\n".join(text.answers).strip().partition("\n")
    subject = textwrap.shorten(_inert(first), _SUBJECT_WIDTH, placeholder="...")
    return _joined(subject or f"Update {len(files)} files", _inert(rest)[:_BODY_CHARACTERS], text)


def update_message(text: CommitText, target: str | None, branch: str) -> str:
    """The message of a commit that merges the target into the change's branch."""
    source = f"branch '{target}'" if target else "the target"
    return _joined(f"Merge {source} into {branch}", _inert("\n\n".join(text.answers))[:_BODY_CHARACTERS], text)


def squash_message(messages: Sequence[str], others: Sequence[str], given: str | None, text: CommitText) -> str:
    """The message of one commit that stands for several, whose `messages` come oldest first.

    `others` are the people among their authors, `given` is the user's own message, and `text` has the trailers.
    """
    kept = "\n\n".join(re.sub(r"(?m)^(Tackroom-\w+|Co-authored-by): .*\n?", "", each).strip() for each in messages)
    trailers = (*text.trailers, *(("Co-authored-by", person) for person in others))
    return _joined(given or kept, "", CommitText(trailers=trailers))


def _inert(words: str) -> str:
    # `git log` prints a message as it is, so it may hold nothing that a terminal would obey.
    words = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", words)
    # Nor may a model's text pass for a trailer.
    return re.sub(r"(?i)Tackroom-(?=\w+:)", "Tackroom ", words)


def _joined(subject: str, body: str, text: CommitText) -> str:
    trailers = [*text.trailers, ("Co-authored-by", f"{NAME} <{EMAIL}>")] if text.trailers else []
    block = "\n".join(f"{name}: {value}" for name, value in trailers)
    return "\n\n".join(filter(None, (subject.strip(), body.strip(), block))) + "\n"
