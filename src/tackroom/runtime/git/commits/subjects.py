"""Finding a commit's subject: in a sentence of the agent's answer, or else in the changed files."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from tackroom.core.util.text import plural
from tackroom.core.workspace import FileChange
from tackroom.runtime.git.commits.verbs import in_form, parse_verb

_SPEAKER = re.compile(
    r"(?:(?:then |finally,? )?(?:i|we)(?:'ve| have)?|this (?:change|commit|patch|pr)|the (?:change|patch))"
    r"(?: (?:also|now|just|successfully|simply|therefore|then|gone ahead and|went ahead and))* |successfully ",
    re.IGNORECASE,
)
_PASSIVE = re.compile(
    r"(?P<what>[^,;:]+?) (?:(?:has|have)(?: now)? been|is now|are now|is|are|was|were)(?: successfully)? "
    r"(?P<verb>fixed|resolved|added|removed|deleted|renamed|updated|implemented|created|replaced|moved|corrected)\b"
    r"(?: successfully)?(?P<rest>.*)"
)
# A passive with one of these before its verb denies the action, or tells of something that happened earlier.
_NOT_THE_CHANGE = re.compile(
    r"\b(?:no|not|none|nothing|neither|because|since|when|after|before|until|if|that|which|but|was|were)\b",
    re.IGNORECASE,
)
# What introduces the action in a summary's list, as in "`calc.py`: Added a mode" or "Fix: sort first".
_LEAD = re.compile(r"(?:`[^`]+`|(?:the )?(?:fix|solution))(?::| [-\u2013\u2014]) ", re.IGNORECASE)
_NOW = re.compile(r"(?P<what>[^,;:]+?) now (?:correctly |properly )?(?P<verb>[a-z]+s) (?P<rest>.*)")
_NEW_STATE = re.compile(r"\b(?:now|no longer)\b")
# After one of these, the word that looked like a verb was a noun, as in "Support for X is missing".
_AFTER_A_NOUN = {"is", "are", "was", "were", "has", "have", "of", "for", "now", "made", "will", "should", "can"}
_OPENS_NO_TITLE = re.compile(r"(?:i|we|it|the|this|that|these|there|here|all|my|no|nothing|an?)\b", re.IGNORECASE)
# A request or a remark to somebody, however it came into the answer.
_PERSONAL = re.compile(r"\b(?:please|thanks|hey|you|your|sorry)\b", re.IGNORECASE)
_AS_ASKED = re.compile(r",? (?:as (?:you )?(?:requested|asked)|(?:that )?you (?:requested|asked for)|for you)\b")
# A subject that has only these after its verb could stand over any commit.
_VAGUE = re.compile(
    r"(?:\s*\b(?:an?|the|it|this|that|them|these|those|all|some|few|up|and|to|following|requested|necessary|required|"
    r"needed|small|minimal|successfully|accordingly|now|again|too|everything|"
    r"(?:bug|issue|problem|error|change|edit|update|task|thing|file|feature)s?|fix|fixes|code|work)\b)*",
    re.IGNORECASE,
)
_CLAUSE = re.compile(r"[,;:] | [-\u2013\u2014] |\u2014| \(| (?:by|so|because|which|since|while|and|but|instead|where) ")
_DANGLING = re.compile(
    r"(?:[ ,;:]+(?:an?|the|of|to|in|on|at|for|from|with|by|and|or|that|when|if|as|is|are|its|it|into|than|not))+$"
)
_FEWEST_WORDS = 3
_VERB_OF_STATUS = {"added": "add", "deleted": "remove", "modified": "update", "renamed": "move"}
_FILES_NAMED = 3


def as_action(sentence: str) -> str | None:
    """The sentence in the imperative, if it tells of a change: "I've added a test." gives "add a test"."""
    text = _bare(sentence)
    if lead := _LEAD.match(text):
        text = text[lead.end() :]
    speaker = _SPEAKER.match(text)
    if speaker:
        text = text[speaker.end() :]
    elif passive := _PASSIVE.fullmatch(text):
        if _NOT_THE_CHANGE.search(passive["what"]):
            return None
        text = f"{passive['verb']} {_uncapitalised(passive['what'])}{passive['rest']}"
    first, _, rest = text.partition(" ")
    if parse_verb(first) is None or rest.partition(" ")[0] in _AFTER_A_NOUN:
        return None
    return in_form(text, "imperative")


def as_report(sentence: str) -> str | None:
    """As `as_action`, but not for a sentence that is imperative. That may be advice, such as "Use -v to see it"."""
    parsed = parse_verb(sentence.partition(" ")[0])
    return None if parsed and parsed[1] == "imperative" else as_action(sentence)


def as_outcome(sentence: str) -> str | None:
    """A subject from a sentence that tells how things are now: "`f` now returns 0." gives "make `f` return 0"."""
    text = _bare(sentence)
    if not _NEW_STATE.search(text) or re.match(r"(?:i|we|it|this|that|they|everything|now)\b", text, re.IGNORECASE):
        return None
    found = _NOW.fullmatch(text)
    if found and parse_verb(found["verb"]):
        action = in_form(f"{found['verb']} {found['rest']}", "imperative")
        return f"make {_uncapitalised(found['what'])} {action}"
    return None if re.search(r"\b(?:works?|working|pass|passes|passing)\b", text) else text


def as_title(line: str) -> str | None:
    """A line that is already written as a subject, with a verb that is not listed or in another language."""
    if line.endswith((".", "!", ":", "\u3002")) or _OPENS_NO_TITLE.match(line) or len(line.split()) < _FEWEST_WORDS:
        return None
    return line


def is_telling(subject: str) -> bool:
    """Whether a subject says what changed, as "fix the bug" does not."""
    return not is_vague(subject) and not _PERSONAL.search(subject)


def is_vague(subject: str) -> bool:
    return _VAGUE.fullmatch(subject.partition(" ")[2]) is not None


def shorter_forms(subject: str) -> Iterator[str]:
    """The subject, then the same with ever fewer clauses, and then with ever fewer words. No word or code is cut."""
    yield subject
    for boundary in (_CLAUSE, re.compile(" ")):
        for found in reversed(list(boundary.finditer(subject, 0, 200))):
            start = _DANGLING.sub("", subject[: found.start()]).rstrip(",;:")
            is_balanced = start.count("`") % 2 == start.count('"') % 2 == 0 and start.count("(") == start.count(")")
            if is_balanced and len(start.split()) >= _FEWEST_WORDS and is_telling(start):
                yield start


def subjects_of_files(files: Sequence[FileChange]) -> Iterator[str]:
    """Subjects that name what changed, the fullest first. The last is always short."""
    statuses = {file.status for file in files}
    verb = _VERB_OF_STATUS[statuses.pop()] if len(statuses) == 1 else "update"
    paths = [file.path for file in files]
    if len(files) == 1 and files[0].old_path:
        yield f"rename {files[0].old_path} to {files[0].path}"
    if 0 < len(files) <= _FILES_NAMED:
        yield f"{verb} {_listed(paths)}"
        yield f"{verb} {_listed([posixpath.basename(path) for path in paths])}"
    if paths and (directory := posixpath.commonpath([posixpath.dirname(path) for path in paths])):
        yield f"{verb} {plural(len(files), 'file')} in {directory}"
    yield f"{verb} {plural(len(files), 'file')}" if files else "leave the files as they are"


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def _bare(sentence: str) -> str:
    return _AS_ASKED.sub("", sentence).rstrip(".!: ")


def _uncapitalised(words: str) -> str:
    return (
        words[0].lower() + words[1:] if re.match(r"(?:The|An?|All|Both|Each|Every|Support|Tests?) ", words) else words
    )
