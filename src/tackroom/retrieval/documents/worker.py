"""The process that parses documents, one after another. `reader.py` starts it.

A request is a line of JSON and then the file's bytes. An answer is a line of JSON.
"""

import faulthandler
import json
import os
import sys
import traceback
from contextlib import suppress
from dataclasses import fields
from typing import Any

from tackroom.core.util.text import well_formed
from tackroom.retrieval.documents.archives import check_archive
from tackroom.retrieval.documents.content import Document, TooMuchText, UnreadableDocument
from tackroom.retrieval.documents.limits import MAX_MEMORY_BYTES, require_room

_GRACE_SECONDS = 5
_CAUSE_CHARACTERS = 100


def main() -> None:
    # What a library prints must not pass for an answer.
    answers = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    # Windows has no such limit, and macOS may refuse it.
    with suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    while line := sys.stdin.buffer.readline():
        request = json.loads(line)
        # This ends a parser that hangs, also when the reader has been killed and cannot.
        faulthandler.dump_traceback_later(request["seconds"] + _GRACE_SECONDS, exit=True)
        answer = _answer(request["format"], sys.stdin.buffer.read(request["bytes"]), request["max_characters"])
        faulthandler.cancel_dump_traceback_later()
        # A soft hyphen is invisible, and would split its word for a search.
        print(well_formed(json.dumps(answer, ensure_ascii=False)).replace("\xad", ""), file=answers, flush=True)


def _answer(format: str, data: bytes, max_characters: int) -> dict[str, Any]:
    try:
        document = _read(format, data, max_characters)
        require_room(sum(len(section.as_text()) for section in document.sections), max_characters)
    except TooMuchText as error:
        return {"too_long": str(error)}
    except UnreadableDocument as error:
        return {"refused": str(error)}
    except Exception as error:
        if _arose_in_import(error):
            return {"unavailable": f"the converter cannot be loaded ({error}). Install the `documents` extra again"}
        return {"refused": _explained(error)}
    sections = [{field.name: getattr(each, field.name) for field in fields(each)} for each in document.sections]
    return {"sections": sections, "notes": document.notes}


def _read(format: str, data: bytes, max_characters: int) -> Document:
    """Each library is imported when a file needs it, and after the checks that may refuse the file."""
    if format == "pdf":
        from tackroom.retrieval.documents.pdf import read_pdf

        return read_pdf(data, max_characters)
    notes = [] if format == "html" else check_archive(data)
    from tackroom.retrieval.documents import converter

    readers = {
        "html": converter.read_html,
        "docx": converter.read_word,
        "pptx": converter.read_slides,
        "xlsx": converter.read_workbook,
    }
    document = readers[format](data)
    return Document(document.sections, [*document.notes, *notes])


def _arose_in_import(error: Exception) -> bool:
    """Whether a library failed to load, which says nothing of the file. One that is broken may raise anything."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return isinstance(error, ImportError) or any(frame.f_code.co_name == "<module>" for frame in frames)


def _explained(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    if isinstance(error, MemoryError):
        return f"it needs over {MAX_MEMORY_BYTES // 2**30} GiB of memory. Split it"
    if isinstance(error, RecursionError):
        return "it is nested too deeply. Save it as a PDF"
    cause = " ".join(f"{type(error).__name__}: {error}".split())[:_CAUSE_CHARACTERS].rstrip(".")
    return f"it is damaged, or not what its name says ({cause}). Open it, and save it again"
