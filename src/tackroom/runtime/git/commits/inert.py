"""Keeping a model's words from acting on git, a forge or a terminal. They stay readable, and only lose their effect."""

import re

from tackroom.core.util.text import INVISIBLE

_TERMINAL_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
_SKIPS_CI = re.compile(r"\[(\s*(?:(?:skip|no)[\s_-]*[\w-]+(?:\s\w+)?|\w+[\s_-]+skip)\s*)\]", re.IGNORECASE)
_SKIPS_AZURE = re.compile(r"(?<!\*)\*+(NO_CI)\*+", re.IGNORECASE)
# Some readers find these anywhere in a message, and not only in its last paragraph.
_KNOWN_TRAILER = re.compile(
    r"(?<![\w-])(Tackroom-\w+|(?:[a-z]+-)+by|Change-Id|Release-As|skip-checks)\s*:", re.IGNORECASE
)
_ANY_TRAILER = re.compile(r"^(\s*)((?:[A-Za-z0-9]+-)+[A-Za-z0-9]+|B?[Cc][Cc]):(?=\s)", re.MULTILINE)
# Release tools raise the major version for it.
_BREAKING = re.compile(r"\bBREAKING[\s-]CHANGE(S?)(?=:)", re.IGNORECASE)
_AUTOSQUASH = re.compile(r"\b(fixup|squash|amend)!+", re.IGNORECASE)
# A single dash straight after a word or a number is an arrow's, as in "4->8".
_SCISSORS = re.compile(r"(?:# )?(?<!-)(?!(?<=\w)->)-+ ?(?:>8|8<|>%|%<) ?-*|(?:>8|8<|>%|%<) ?-+")
# `git am` ends a message at the first three, and an edit of the message drops a line that opens with the last.
_SPECIAL_LINE = re.compile(r"^(?=---|diff -|Index: |#)", re.MULTILINE)

_STANDARDS = "UTF|SHA|ISO|RFC|PEP|CVE|AES|IEEE"
_ISSUE = (
    rf"https?://\S+/(?:issues|pull|work_items)/\d+|[\w./-]*#\d+|(?-i:(?!(?:{_STANDARDS})-)[A-Z][A-Z0-9]+-\d+)|gh-\d+"
)
_CLOSES = re.compile(
    r"\b(?:clos|fix|resolv|implement)(?P<ending>e?s|ed|e|ing|)\b"
    rf"(?P<issues>:?\s*(?:(?:issues?|bug|ticket)\s+)?(?:{_ISSUE})(?:[\s,]+(?:and\s+)?(?:issues?\s+)?(?:{_ISSUE}))*)",
    re.IGNORECASE,
)
_ENDINGS = {"s": "es", "es": "es", "ed": "ed", "ing": "ing"}


def without_controls(text: str) -> str:
    """`git log` prints a message as it is, so that may hold nothing that a terminal would obey."""
    return INVISIBLE.sub("", _TERMINAL_SEQUENCE.sub("", text))


def inert_words(text: str, request: str) -> str:
    """Disarm what would act wherever it stands. Only the issues that the user's `request` names may be closed."""
    text = _SCISSORS.sub("", text)
    text = _AUTOSQUASH.sub(r"\1", text)
    text = _SKIPS_AZURE.sub(r"\1", text)
    text = _SKIPS_CI.sub(r"(\1)", text)
    text = _KNOWN_TRAILER.sub(lambda found: found[1].replace("-", " "), text)
    text = _BREAKING.sub(lambda found: f"Incompatible change{found[1].lower()}", text)
    return _CLOSES.sub(lambda found: _closing(found, request), text)


def inert_lines(body: str) -> str:
    """Disarm what would act at the start of a line. It comes after wrapping, which decides what stands there."""
    return _SPECIAL_LINE.sub(" ", _ANY_TRAILER.sub(r"\1\2 -", body))


def issues_to_close(request: str) -> list[str]:
    """The issues that a request opens by asking to close, as in "Resolve #7: the total is wrong"."""
    found = _CLOSES.match(request.lstrip().partition("\n")[0])
    return re.findall(_ISSUE, found["issues"], re.IGNORECASE) if found else []


def _closing(found: re.Match[str], request: str) -> str:
    issues = re.findall(_ISSUE, found["issues"], re.IGNORECASE)
    if all(_is_named(issue, request) for issue in issues):
        return found[0]
    # To a forge, this verb only refers to an issue.
    verb = "Address" if found[0][0].isupper() else "address"
    return verb + _ENDINGS.get(found["ending"].lower(), "") + found["issues"]


def _is_named(issue: str, request: str) -> bool:
    named = re.escape(issue)
    if issue.startswith("#"):
        named = rf"(?:{named}|issue {issue[1:]}|\S+/issues/{issue[1:]})"
    return re.search(rf"(?<![\w/-]){named}(?!\d)", request, re.IGNORECASE) is not None
