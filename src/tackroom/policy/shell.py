"""Parsing a shell command line: what it would run, as far as its text can tell.

Rules on commands are a convenience: a script or an interpreter can run anything. So this reads in two ways. An `allow`
rule sees a command only as it is written. A `deny` or `ask` rule also sees through paths, environment variables set
before it, wrappers, leading options and `sh -c`. What cannot be read at all is called opaque, and is never taken for
harmless.
"""

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from tackroom.core.frozen import frozen
from tackroom.policy.wildcards import wildcard_match

MAX_NESTING = 8
# A wrapper's command is looked for among this many of its words, so that matching stays linear.
_REACH = 32
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh"}
_WRAPPERS = {
    *("builtin", "busybox", "chroot", "command", "coproc", "doas", "env", "exec", "find", "flock", "ionice", "nice"),
    *("nohup", "setsid", "stdbuf", "strace", "sudo", "taskset", "time", "timeout", "watch", "xargs"),
}
_EXPANSIONS = {
    *("ansi_c_string", "arithmetic_expansion", "brace_expression", "command_substitution", "expansion"),
    *("process_substitution", "simple_expansion", "translated_string"),
}
_OTHER_COMMANDS = {"declaration_command", "unset_command"}
_HARMLESS_TARGETS = {"/dev/null", "/dev/stdout", "/dev/stderr"}
_SUBSTITUTION = re.compile(r"`|[$<>]\(|@P")
_SPLIT_WORD = re.compile(r"\S\\\n\S")


@frozen
class Word:
    """One shell word."""

    text: str
    # A glob for what the shell may turn the word into, or None where it stands for itself.
    could_be: str | None = None


_ANYTHING = Word("", "*")


@frozen
class Part:
    """One simple command."""

    text: str
    # Its words, with the environment variables that are set before it.
    written: tuple[Word, ...] = ()
    # Its words without those.
    words: tuple[Word, ...] = ()
    # The text does not tell what it runs.
    opaque: bool = False

    def is_written_as(self, pattern: str) -> bool:
        return not self.opaque and _matches(self.written, pattern)

    def runs(self, pattern: str) -> bool:
        return self.is_written_as(pattern) or any(_matches(words, pattern) for words in self._readings())

    def might_run(self, pattern: str) -> bool:
        return self.opaque or any(_might_match(words, pattern) for words in self._readings())

    def _readings(self) -> Iterator[tuple[Word, ...]]:
        for program, *rest in _unwrapped(self.words):
            yield (program, *rest)
            program = Word(posixpath.basename(program.text), program.could_be)
            yield (program, *rest)
            for index, word in enumerate(rest[:_REACH]):
                if not word.text.startswith("-") and not (index and rest[index - 1].text.startswith("-")):
                    break
                yield (program, *rest[index + 1 :])


@dataclass(slots=True)
class CommandLine:
    """The simple commands of a command line, and the files that it writes."""

    parts: list[Part] = field(default_factory=list)
    # The targets of its redirections. One whose place the text does not tell starts with `/?/`.
    writes: list[str] = field(default_factory=list)


def read_command(command: str, depth: int = 0) -> CommandLine:
    root = Parser(_bash()).parse(command.encode(errors="replace")).root_node
    line = CommandLine()
    if root.has_error or depth > MAX_NESTING or _SPLIT_WORD.search(command):
        line.parts.append(Part(command, opaque=True))
    if depth > MAX_NESTING:
        return line
    for node in _descendants(root):
        if node.type == "command":
            _add_command(line, node, depth)
        elif node.type in _OTHER_COMMANDS or _is_lone_assignment(node):
            line.parts.append(Part(_text(node), tuple(Word(word) for word in _text(node).split())))
        elif node.type == "file_redirect":
            if target := _written_file(node):
                line.writes.append(target)
        elif node.type == "for_statement":
            line.parts.append(Part(f"for {_text(node.child_by_field_name('variable') or node)} in ...", (Word("for"),)))
        elif _hides_a_command(node):
            line.parts.append(Part(_text(node), opaque=True))
    if any(part.words[:1] in ((Word("cd"),), (Word("pushd"),)) for part in line.parts):
        line.writes += [f"/?/{path}" for path in line.writes if not path.startswith("/")]
    return line


def _add_command(line: CommandLine, node: Node, depth: int) -> None:
    nodes = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
    # The grammar gives the words after a redirection to the redirection, where the shell gives them to the command.
    statement = node
    while statement.parent and statement.next_named_sibling is None:
        statement = statement.parent
    if statement.parent and statement.parent.type == "redirected_statement":
        for redirect in statement.parent.children_by_field_name("redirect"):
            nodes += redirect.children_by_field_name("destination")[1:] + redirect.children_by_field_name("argument")
    words = tuple(map(_word, nodes))
    settings = tuple(Word(_text(child)) for child in node.children if child.type == "variable_assignment")
    opaque = bool(words) and words[0].could_be is not None
    for script in (script for inner in _unwrapped(words) for script in _scripts_of(inner)):
        if any(word.could_be for word in script):
            opaque = True
            continue
        inner = read_command(" ".join(word.text for word in script), depth + 1)
        line.parts += inner.parts
        line.writes += inner.writes
    # xargs adds words from its input.
    added = (_ANYTHING,) if any(posixpath.basename(inner[0].text) == "xargs" for inner in _unwrapped(words)) else ()
    line.parts.append(Part(_text(node), settings + words, words + added, opaque))


def _unwrapped(words: tuple[Word, ...]) -> list[tuple[Word, ...]]:
    """The commands that these words may be.

    Wrappers such as `sudo` differ in their options, so any later word may be where the real command starts.
    """
    wrapped = bool(words) and posixpath.basename(words[0].text) in _WRAPPERS
    return [words[start:] for start in range(min(len(words), _REACH if wrapped else 1))]


def _scripts_of(words: tuple[Word, ...]) -> list[tuple[Word, ...]]:
    """The runs of words that would be read as a script. One that comes on stdin or by expansion could be anything."""
    program = posixpath.basename(words[0].text)
    rest = words[1:]
    if program == "eval":
        return [rest]
    if program in ("env", "flock", "trap", "watch"):
        return [(Word(word.text.removeprefix("-S"), word.could_be),) for word in rest if " " in word.text.split("=")[0]]
    if program not in (*_SHELLS, "source", "."):
        return []
    options = "".join(word.text for word in rest if re.fullmatch(r"-[a-zA-Z]+", word.text))
    operands = [
        word
        for before, word in pairwise(words)
        if word.text[:1] not in "-+" or word.could_be
        if not re.fullmatch(r"[-+][a-z]*[oO]", before.text)
    ]
    if "c" in options:
        return [tuple(operands[:1])]
    from_file = (
        operands and "s" not in options and not operands[0].could_be and not operands[0].text.startswith("/dev/")
    )
    return [] if from_file or rest == (Word("--version"),) else [(_ANYTHING,)]


def _word(node: Node) -> Word:
    text = _text(node)
    nodes = list(_descendants(node))
    unquoted = "".join(_text(inner) for inner in nodes if inner.type == "word")
    if any(inner.type in _EXPANSIONS for inner in nodes) or re.search(r"\{.*(,|\.\.).*\}", unquoted):
        return Word(text, "*")
    try:
        literal = "".join(shlex.split(text))
    except ValueError:
        return Word(text, "*")
    return Word(literal, literal if re.search(r"[*?]|\[.+\]", unquoted) else None)


def _written_file(redirect: Node) -> str | None:
    operator = next((child.type for child in redirect.children if not child.is_named), "")
    target = redirect.child_by_field_name("destination")
    if target is None or ">" not in operator or (operator == ">&" and target.type == "number"):
        return None
    word = _word(target)
    unknown = word.could_be is not None or word.text.startswith("~")
    if word.text in _HARMLESS_TARGETS:
        return None
    return f"/?/{word.text}" if unknown else word.text


def _is_lone_assignment(node: Node) -> bool:
    """Whether it is an assignment by itself. `PATH=. ; ls` changes what the next command is, so it is a part."""
    owners = {"command", *_OTHER_COMMANDS}
    return node.type == "variable_assignment" and node.parent is not None and node.parent.type not in owners


def _hides_a_command(node: Node) -> bool:
    """Whether it may hold a substitution that the shell runs, and that the grammar does not look for."""
    if node.type == "heredoc_redirect":
        parts = {child.type: _text(child) for child in node.children}
        return "`" in parts.get("heredoc_body", "") and not set(parts.get("heredoc_start", "")) & set("'\"\\")
    if node.type in ("expansion", "arithmetic_expansion", "subscript"):
        return _SUBSTITUTION.search(_text(node)[2:]) is not None
    return node.type in ("regex", "extglob_pattern") and _SUBSTITUTION.search(_text(node)) is not None


def _matches(words: tuple[Word, ...], pattern: str) -> bool:
    text = _joined(word.text for word in words)
    wanted = _joined(shlex.split(pattern))
    return wildcard_match(text, wanted) or (wanted.endswith(" *") and wildcard_match(text, wanted[:-2]))


def _might_match(words: tuple[Word, ...], pattern: str) -> bool:
    for word, wanted in zip(words, shlex.split(pattern), strict=False):
        if word.could_be is not None:
            return fnmatchcase(wanted, word.could_be)
        if not wildcard_match(word.text, wanted):
            return False
    return False


def _joined(words: Iterable[str]) -> str:
    """Join words so that a space inside one cannot pass for a space between two."""
    return " ".join(word.replace(" ", "\x1f") for word in words)


def _descendants(node: Node) -> Iterator[Node]:
    stack = [node]
    while stack:
        node = stack.pop()
        yield node
        stack += reversed(node.children)


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


@cache
def _bash() -> Language:
    return Language(tree_sitter_bash.language())
