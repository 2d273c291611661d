"""Reading a document of any format.

The parsers run in a process of their own. Only there can one be stopped, or held to a limit on memory, and its crash
costs one file. That process gets none of the environment's secrets, and the caller never imports the converter.
"""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from tackroom.core.util.extras import install_command
from tackroom.retrieval.documents.content import (
    ConverterUnavailable,
    Document,
    Section,
    TooMuchText,
    UnreadableDocument,
)
from tackroom.retrieval.documents.delimited import read_delimited
from tackroom.retrieval.documents.formats import Format
from tackroom.retrieval.documents.limits import MAX_CHARACTERS, MAX_FILE_BYTES, MAX_HTML_BYTES, MAX_SECONDS, over_size

NEEDS_EXTRA = "it needs the `documents` extra"
_MODULES = ("docling", "pypdfium2", "docx", "openpyxl", "pptx")
_FAILURES = {"refused": UnreadableDocument, "too_long": TooMuchText, "unavailable": ConverterUnavailable}
# The worker finds its modules where this process does.
_START = "import sys; sys.path[:] = sys.argv[1:]; from tackroom.retrieval.documents.worker import main; main()"
# Some Pythons cannot start without these.
_KEPT_VARIABLES = ("LD_LIBRARY_PATH", "SYSTEMROOT")
_SET_VARIABLES = {
    # Docling would start LibreOffice to draw pictures, and NumPy would reserve memory for each core.
    "DOCLING_LIBREOFFICE_CMD": os.devnull,
    "OPENBLAS_NUM_THREADS": "1",
    # Docling asks for the home directory as it loads. On Windows, or for a container's unnamed user, only these tell.
    "HOME": os.devnull,
    "USERPROFILE": os.devnull,
}


def has_converter() -> bool:
    return all(map(find_spec, _MODULES))


def how_to_install() -> str:
    return f"Run: {install_command('documents')}"


class DocumentReader:
    """Reads documents, and keeps its process between them until it is closed. It blocks, so call it off the loop."""

    def __init__(self, *, max_characters: int = MAX_CHARACTERS, seconds: float = MAX_SECONDS) -> None:
        self._max_characters = max_characters
        self._seconds = seconds
        self._process: subprocess.Popen[bytes] | None = None

    def read(self, format: Format, data: bytes) -> Document:
        """Raises `UnreadableDocument`, also for a document that has no text."""
        most = MAX_HTML_BYTES if format == "html" else MAX_FILE_BYTES
        if len(data) > most:
            raise UnreadableDocument(over_size(most))
        if not data:
            raise UnreadableDocument("it is empty")
        document = read_delimited(data) if format == "csv" else self._converted(format, data)
        if not document.sections:
            raise UnreadableDocument(", and ".join(["it has no text", *document.notes]))
        return document

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            with suppress(OSError), process:
                pass

    def _converted(self, format: Format, data: bytes) -> Document:
        if not has_converter():
            raise ConverterUnavailable(NEEDS_EXTRA)
        answer = self._ask(format, data)
        for key, failure in _FAILURES.items():
            if key in answer:
                raise failure(answer[key])
        return Document([Section(**section) for section in answer["sections"]], answer["notes"])

    def _ask(self, format: Format, data: bytes) -> dict[str, Any]:
        process = self._started()
        assert process.stdin and process.stdout, "both are pipes"
        request = {"format": format, "bytes": len(data), "max_characters": self._max_characters}
        started = time.monotonic()
        timer = threading.Timer(self._seconds, process.kill)
        timer.start()
        line = b""
        try:
            with suppress(OSError):
                process.stdin.write(json.dumps(request | {"seconds": self._seconds}).encode() + b"\n" + data)
                process.stdin.flush()
                line = process.stdout.readline()
        finally:
            timer.cancel()
        if line.endswith(b"\n"):
            answer: dict[str, Any] = json.loads(line)
            return answer
        self.close()
        if time.monotonic() - started >= self._seconds:
            raise ConverterUnavailable(f"reading it took over {self._seconds:g} s. Split it")
        raise ConverterUnavailable(f"the converter ended with code {process.returncode}. Open it, and save it again")

    def _started(self) -> "subprocess.Popen[bytes]":
        if self._process and self._process.poll() is not None:
            self.close()
        if self._process is None:
            kept = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-I", "-c", _START, *sys.path],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=kept | _SET_VARIABLES,
                )
            except OSError as error:
                raise ConverterUnavailable(f"the converter cannot start ({error.strerror})") from None
        return self._process
