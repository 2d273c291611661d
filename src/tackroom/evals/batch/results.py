"""Writing a batch's results, as CSV or JSON Lines."""

import csv
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from tackroom.core.errors import UsageError
from tackroom.core.util.text import UTF8_BOM, inert
from tackroom.evals.batch.cells import alternatives
from tackroom.evals.batch.plan import RowTask
from tackroom.sessions.result import Result

Write = Callable[[RowTask, Result[Any] | None], object]
_FACTS = ("session", "status", "reason", "verdict", "error", "branch")
_JSON = (".jsonl", ".ndjson")
_DELIMITERS = {".csv": ",", ".tsv": "\t"}


def as_json(job: RowTask, result: Result[Any] | None) -> dict[str, Any]:
    facts = result.to_json() if result else dict.fromkeys((*_FACTS, "output")) | {"status": "not started"}
    return {"row": job.row, **facts, "input": job.input, "duplicate_of": job.duplicate_of}


def require_writable(path: Path, source: Path) -> None:
    if path.suffix.lower() not in (*_JSON, *_DELIMITERS):
        raise UsageError(f"--results {path} must end in .csv, .tsv or .jsonl.")
    if path.exists() and source.exists() and path.samefile(source):
        raise UsageError(f"--results {path} would overwrite the rows. Name another file.")
    if path.is_dir() or not os.access(path.resolve().parent, os.W_OK):
        raise UsageError(f"Cannot write {path}. Name a file in a directory that exists and is yours.")


@contextmanager
def writing(path: Path, inputs: Sequence[str], output: dict[str, Any] | None) -> Iterator[Write]:
    """Yield a function that writes one row's result. The file appears whole, or the old one stays."""
    target = path.resolve()
    suffix = path.suffix.lower()
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        # Without the mark, Excel reads UTF-8 as a legacy encoding.
        with draft.open("w", encoding="utf-8" if suffix in _JSON else UTF8_BOM, newline="") as file:
            if suffix in _JSON:
                yield lambda job, result: file.write(json.dumps(as_json(job, result), ensure_ascii=False) + "\n")
            else:
                yield _table(file, _DELIMITERS[suffix], inputs, output or {})
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _table(file: IO[str], delimiter: str, inputs: Sequence[str], output: dict[str, Any]) -> Write:
    fields = list(next(iter(alternatives(output, output)), {}).get("properties", ()))
    own = ["output", *(f"output.{name}" for name in fields), *_FACTS, "failed_checks", "cost_usd"]
    writer = csv.writer(file, delimiter=delimiter)
    writer.writerow(map(_cell, ["row", *(f"input.{name}" if name in ("row", *own) else name for name in inputs), *own]))

    def write(job: RowTask, result: Result[Any] | None) -> None:
        facts = as_json(job, result)
        parts = facts["output"] if isinstance(facts["output"], dict) else {}
        checks = result.checks if result else ()
        failed = "; ".join(f"{check.name}: {check.output.strip()}" for check in checks if check.outcome != "passed")
        cells = [
            job.row,
            *map(job.input.get, inputs),
            facts["output"],
            *map(parts.get, fields),
            *map(facts.get, _FACTS),
        ]
        writer.writerow(map(_cell, [*cells, failed, result.usage.cost_usd if result else None]))

    return write


def _cell(value: Any) -> str:
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value, ensure_ascii=False)
    return inert(value)
