"""A batch's plan: every row as the session that it will be, validated before anything is spent."""

import json
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tackroom.contract.answer import typed
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.messages import without_attachments
from tackroom.core.util.ids import digest
from tackroom.evals.batch.rows import Columns, InputRow, folded, read_rows
from tackroom.journal.events import UserSaid
from tackroom.record.formatting import as_text
from tackroom.sessions.assembly.spec import AgentSpec
from tackroom.sessions.inputs import user_message, with_input

MAX_ROWS = 1_000_000
_PROBLEMS_SHOWN = 10
# A header may be such as `Price (USD)`. JSON and most code in braces have other marks, and stay as they are.
_NAME = r"[\w#][\w ()./#%&?'$\u00a3\u20ac-]*"
_FIELD = re.compile(rf"\{{\{{({_NAME})\}}\}}|\{{({_NAME})\}}")


@frozen
class RowTask:
    """One row of a batch, ready to run."""

    row: int
    # Goes by the task and the row's content, so a file may be moved, sorted or added to between two runs.
    key: str
    input: dict[str, Any]
    duplicate_of: int | None


class BatchPlan:
    """The validated rows of a batch.

    They are kept in a temporary file, so that neither their number nor a change to their own file matters.
    """

    def __init__(
        self, path: Path, message: UserSaid, spec: AgentSpec, name: str, on_note: Callable[[str], None]
    ) -> None:
        self._message = message
        self._spec = spec
        task = without_attachments(message.text)
        attachments = digest(message.text + "".join(image.data for image in message.images))
        self._named = [name for _, name in _FIELD.findall(task) if name]
        columns = Columns(spec.config.contract.input or {}, self._named)
        # A sheet has more columns than a contract wants. They stay in the results, and may be named by the task.
        closed = columns.top.get("additionalProperties") is False and "patternProperties" not in columns.top
        self._wanted = columns.top.get("properties", {}) if closed else None
        self._spool = tempfile.TemporaryFile("w+", encoding="utf-8")  # noqa: SIM115
        self.columns: dict[str, None] = {}
        self.rows = 0
        self.sessions = 0
        first_of = dict[int, int]()
        problems = list[str]()
        repeats = list[str]()
        for row in read_rows(path, columns, on_note):
            self.rows += 1
            if self.rows > MAX_ROWS:
                raise UsageError(f"{path} has over {MAX_ROWS:,} rows. Split it.")
            problem = row.problem or self._problem(row)
            if problem:
                problems.append(f"{path}, row {row.number}: {problem.rstrip('.')}.")
                if len(problems) > _PROBLEMS_SHOWN:
                    break
                continue
            mark = digest(json.dumps([name, attachments, row.value], sort_keys=True))[:32]
            first = first_of.setdefault(int(mark, 16), row.number)
            if first != row.number and len(repeats) < _PROBLEMS_SHOWN:
                repeats.append(f"row {row.number} repeats row {first}")
            self.columns |= dict.fromkeys(row.value)
            self._spool.write(
                json.dumps([row.number, f"row-{mark}", row.value, None if first == row.number else first]) + "\n"
            )
        if problems:
            lines = problems[:_PROBLEMS_SHOWN]
            if len(problems) > _PROBLEMS_SHOWN:
                lines.append("There are more.")
            raise UsageError("\n".join([*lines, "No row was run."]))
        if not self.rows:
            raise UsageError(f"{path} has no rows{'' if path.suffix.lower().endswith('jsonl') else ' below a header'}.")
        self.sessions = len(first_of)
        extra = [name for name in self.columns if self._wanted is not None and name not in self._wanted]
        if extra:
            on_note(
                f"The contract has no place for these columns, so they are no part of the input: {', '.join(extra)}."
            )
        if repeats:
            count = self.rows - self.sessions
            on_note(f"Duplicate rows ({count:,}) run once, and share their result: {', '.join(repeats)}.")

    def _problem(self, row: InputRow) -> str | None:
        try:
            message = self.message_for(row.value)
            typed(message.input or "", self._spec.answer_contract.input, self._spec.config.contract.input)
        except (ValueError, UsageError) as error:
            return str(error)
        return None

    def message_for(self, value: dict[str, Any]) -> UserSaid:
        """Return the user message for a row.

        A task that names columns is all that the model sees of a row. Any other is followed by the whole row.
        """
        cells = {folded(name): each for name, each in value.items()}
        optional = self._spec.config.contract.input

        def fill(found: re.Match[str]) -> str:
            if found[1]:
                return f"{{{found[1]}}}"
            if folded(found[2]) not in cells and not optional:
                raise ValueError(
                    f"it has no '{found[2]}', which the task names. Write {{{found[0]}}} for the text itself"
                )
            return as_text(cells.get(folded(found[2]), ""))

        own = without_attachments(self._message.text)
        task = _FIELD.sub(fill, own) + self._message.text[len(own) :]
        given = {name: each for name, each in value.items() if self._wanted is None or name in self._wanted}
        message = with_input(replace(self._message, text=user_message(task).text), given)
        return replace(message, text=task) if self._named else message

    def __iter__(self) -> Iterator[RowTask]:
        self._spool.seek(0)
        return (RowTask(*json.loads(line)) for line in self._spool)

    def close(self) -> None:
        self._spool.close()
