"""Words that the harness writes, and that an embedded model's backend reads back to build its grammar."""

import json
import re
from typing import Any

from tackroom.core.frozen import frozen

_ANSWER = "Your final answer must be JSON alone, of this schema: "
_SHOWN = r"(?:(\S+) holds:\n(`{3,})\n((?s:.*?))(?<=\n)\2|There is no file (\S+) yet\.)(?:\n\n|\Z)"


@frozen
class ShownFile:
    """A whole file. `text` is None where there is no such file."""

    path: str
    text: str | None

    def __str__(self) -> str:
        return f"There is no file {self.path} yet." if self.text is None else f"{self.path} holds:\n{fenced(self.text)}"


def fenced(text: str) -> str:
    """The fence is longer than any run of backticks in the text, so the text cannot close it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}{fence}" if text.endswith("\n") or not text else f"{fence}\n{text}\n{fence}"


def shown_files(words: str) -> list[ShownFile]:
    """Those that the words start with. What is quoted further on, such as a check's output, shows no file."""
    files, at, shown = [], 0, re.compile(_SHOWN)
    while found := shown.match(words, at):
        files.append(ShownFile(found[1] or found[4], found[3]))
        at = found.end()
    return files


def answer_rule(schema: Any) -> str:
    """The last line of the instructions."""
    return _ANSWER + json.dumps(schema)


def answer_schema(instructions: str) -> dict[str, Any] | None:
    line = instructions.rpartition("\n")[2]
    try:
        schema = json.loads(line.removeprefix(_ANSWER)) if line.startswith(_ANSWER) else None
    except ValueError:
        return None
    return schema if isinstance(schema, dict) else None
