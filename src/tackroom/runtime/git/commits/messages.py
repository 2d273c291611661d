"""Writing a commit's message from the agent's answer, in the repository's own convention.

No model is asked, so the same answer always gives the same message, and a commit that is made again after a crash has
the same id.
"""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tackroom.core.frozen import frozen
from tackroom.core.workspace import CommitText, FileChange
from tackroom.runtime.git.command import EMAIL, NAME
from tackroom.runtime.git.commits import subjects
from tackroom.runtime.git.commits.conventions import Convention, split_type
from tackroom.runtime.git.commits.inert import inert_lines, inert_words, issues_to_close, without_controls
from tackroom.runtime.git.commits.prose import Block, capitalised, read_prose

_WIDTH = 72
_BODY_LINES = 60
# Further down, an answer tells of details, and one of those would misname the whole.
_SENTENCES_TRIED = 6
_TRAILER = re.compile(r"[A-Za-z0-9-]+: \S.*")
_ONE_WORD = re.compile(r"[A-Za-z]+[.!]*")
_AGENT = f"Co-authored-by: {NAME} <{EMAIL}>"


@frozen
class _Candidate:
    """A possible subject, in the imperative."""

    subject: str
    # The answer's sentence that it stands for, which the body need not repeat.
    sentence: str | None = None
    stated_type: str | None = None


def change_message(text: CommitText, files: Sequence[FileChange], recent_subjects: Sequence[str]) -> str:
    """The message of a commit that changes `files`. `recent_subjects` show the repository's convention."""
    blocks = _blocks_of(text)
    convention = Convention.of(recent_subjects)
    paths = [file.path for file in files]
    from_files = (_Candidate(" ".join(without_controls(each).split())) for each in subjects.subjects_of_files(files))
    for candidate in (*_candidates(blocks), *from_files):
        # The agent chose the files' names too.
        subject = inert_words(convention.write(candidate.subject, paths, candidate.stated_type), text.request)
        if len(subject) <= _WIDTH:
            break
    closing = [f"Closes: {issue}" for issue in issues_to_close(text.request)]
    return _joined(_inert(subject, _body(blocks, candidate.sentence), text), [*closing, *_trailers(text)])


def update_message(text: CommitText, target: str | None, branch: str) -> str:
    """The message of a commit that merges the target into the change's branch."""
    source = f"branch '{target}'" if target else "the target"
    body = _inert("", _body(_blocks_of(text), None), text)
    return _joined(f"Merge {source} into {branch}\n\n{body}", _trailers(text))


def squash_message(messages: Sequence[str], others: Sequence[str], given: str | None, text: CommitText) -> str:
    """The message of one commit that stands for several, whose `messages` come oldest first.

    The first describes the change, and the later ones are listed under it. `others` are the people among their
    authors, `given` is the user's own message, and `text` has the trailers. People's own trailers are kept.
    """
    parts = [_split_trailers(each) for each in messages]
    first, *later = dict.fromkeys(words for words, _ in parts if words) or ["Bring the change up to date"]
    items = [f"- {textwrap.indent(each, '  ').lstrip()}" for each in later]
    separator = "\n\n" if any("\n" in item for item in items) else "\n"
    words = f"{first}\n\n{separator.join(items)}"
    kept = [line for _, lines in parts for line in lines]
    if given:
        words, own = _split_trailers(given)
        kept += own
    theirs = [line for line in kept if not line.startswith("Tackroom-") and line != _AGENT]
    return _joined(words, [*theirs, *_trailers(text), *(f"Co-authored-by: {person}" for person in others)])


def _blocks_of(text: CommitText) -> list[Block]:
    return [block for answer in text.answers for block in read_prose(answer)]


def _candidates(blocks: Sequence[Block]) -> Iterator[_Candidate]:
    """The subjects that the answer offers, the best first. A shortened one leaves its sentence to the body."""
    for candidate in _whole_candidates(blocks):
        if subjects.is_telling(candidate.subject):
            whole, *shorter = subjects.shorter_forms(candidate.subject)
            yield replace(candidate, subject=whole)
            yield from (replace(candidate, subject=each, sentence=None) for each in shorter)


def _whole_candidates(blocks: Sequence[Block]) -> Iterator[_Candidate]:
    if blocks and len(blocks[0].sentences) == 1 and blocks[0].kind != "item":
        line = blocks[0].sentences[0]
        kind, rest = split_type(line)
        title = subjects.as_action(rest)
        if title is None and blocks[0].kind == "paragraph":
            title = rest.rstrip(".") if kind else subjects.as_title(rest)
        if title:
            yield _Candidate(title, line, kind)
    sentences = [(block.kind, each) for block in blocks if block.kind != "heading" for each in block.sentences]
    # A paragraph speaks of the whole change, and an item of one part.
    for wanted in ("paragraph", "item"):
        for read in (subjects.as_report, subjects.as_action, subjects.as_outcome):
            for block_kind, sentence in sentences[:_SENTENCES_TRIED]:
                if block_kind == wanted and (subject := read(sentence)):
                    # A list that lacked one of its items would mislead.
                    is_listed = block_kind == "item" and len(sentences) > 1
                    yield _Candidate(subject, None if is_listed else sentence)


def _body(blocks: Sequence[Block], said: str | None) -> list[tuple[str, str]]:
    """The body's paragraphs and items, each after its bullet. `said` is the sentence that the subject stands for."""
    body = []
    for block in blocks:
        sentences = [_impersonal(each) for each in block.sentences if each != said]
        if block.kind != "heading" and (words := " ".join(filter(None, sentences))):
            body.append(("- " if block.kind == "item" else "", words))
    # What these introduced was a code block, which is left out.
    followers = [*(bullet for bullet, _ in body[1:]), ""]
    return [
        (bullet, words if follower else re.sub(":$", ".", words))
        for (bullet, words), follower in zip(body, followers, strict=False)
    ]


def _impersonal(sentence: str) -> str:
    """A sentence of the body. "I added a test." becomes "Add a test.", and "Fixed it." nothing."""
    action = subjects.as_action(sentence)
    if action is None:
        return "" if _ONE_WORD.fullmatch(sentence) else sentence
    if subjects.is_vague(action):
        return ""
    if not re.match(r"(?:I|We)\b|[A-Za-z]+ed ", sentence):
        return sentence
    return capitalised(action) + sentence[len(sentence.rstrip(".!:")) :]


def _inert(subject: str, body: Iterable[tuple[str, str]], text: CommitText) -> str:
    """A subject and a wrapped body, in which nothing acts on git or on a forge."""
    lines: list[str] = []
    previous = ""
    for bullet, words in body:
        wrapped = textwrap.wrap(
            inert_words(words, text.request),
            _WIDTH,
            initial_indent=bullet,
            subsequent_indent=" " * len(bullet),
            break_long_words=False,
            break_on_hyphens=False,
        )
        if len(lines) + len(wrapped) > _BODY_LINES:
            lines += ["", "[The rest of the agent's answer is left out.]"]
            break
        lines += wrapped if bullet and previous else ["", *wrapped]
        previous = bullet
    # Once more, since a keyword at the end of one paragraph reaches an issue's number at the start of the next.
    return inert_words(subject + "\n" + inert_lines("\n".join(lines)), text.request).strip("\n")


def _split_trailers(message: str) -> tuple[str, list[str]]:
    """A message without its trailers, and those."""
    words, _, last = message.strip().rpartition("\n\n")
    lines = last.split("\n")
    if words and all(map(_TRAILER.fullmatch, lines)):
        return words.strip(), lines
    return message.strip(), []


def _trailers(text: CommitText) -> list[str]:
    return [*(f"{name}: {value}" for name, value in text.trailers), _AGENT] if text.trailers else []


def _joined(words: str, trailers: Sequence[str]) -> str:
    return "\n\n".join(filter(None, (words.strip(), "\n".join(dict.fromkeys(trailers))))) + "\n"
