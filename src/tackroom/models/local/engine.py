"""The inference engine of an embedded model, and the worker process that holds its weights."""

import asyncio
import atexit
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Event
from typing import Any

from tackroom.core.errors import ModelError
from tackroom.core.frozen import frozen
from tackroom.core.model import DialogueTurn, Generated, Grammar, Usage

# Seconds between checks for a cancelled request.
_POLL = 0.1


@frozen
class ModelSource:
    """Where an embedded model's files come from."""

    name: str
    # A Hugging Face id, or the absolute path of a directory.
    location: str
    # The size of the download, where it is known.
    size: str | None = None


class InferenceEngine:
    """One loaded model, shared by every session of this process. It answers one request at a time."""

    def __init__(self, source: ModelSource, environ: Mapping[str, str], *, progress: bool) -> None:
        self._source = source
        self._environ = {**os.environ, **environ, "HF_HUB_VERBOSITY": "error", "RUST_LOG": "error", "NO_COLOR": "1"}
        self._progress = progress
        # A thread and not a task, since the model outlives any one event loop.
        self._queue = ThreadPoolExecutor(1, thread_name_prefix="local-model")
        self._worker: _Worker | None = None
        atexit.register(self._discard)

    async def generate(
        self, turns: list[DialogueTurn], grammar: Grammar | None, max_tokens: int, on_text: Callable[[str], None] | None
    ) -> Generated:
        request: dict[str, Any] = {
            "messages": [{"role": turn.role, "content": turn.text} for turn in turns],
            "max_tokens": max_tokens,
        }
        if grammar:
            request |= {"grammar_type": grammar.kind, "grammar": grammar.source}
        loop = asyncio.get_running_loop()
        cancelled = Event()

        def show(text: str) -> None:
            if on_text and not cancelled.is_set():
                loop.call_soon_threadsafe(on_text, text)

        job = self._queue.submit(self._exchange, request, show, cancelled)
        try:
            return await asyncio.wrap_future(job)
        except asyncio.CancelledError:
            cancelled.set()
            raise

    def _exchange(self, request: dict[str, Any], show: Callable[[str], None], cancelled: Event) -> Generated:
        if self._worker and self._worker.process.poll() is not None:
            self._discard()
        if self._worker is None:
            self._worker = _Worker(self._source, self._environ, progress=self._progress)
        worker = self._worker
        text = ""
        try:
            worker.send(request)
            answer = worker.receive(cancelled)
            while "text" in answer:
                text += answer["text"]
                show(answer["text"])
                answer = worker.receive(cancelled)
        except _WorkerGone:
            # Killing it is the only way to stop a load or a long prompt. The next request loads it again.
            reason = worker.exit_reason()
            self._discard()
            raise ModelError(f"{self._source.name}: the model's process ended ({reason}).", "request") from None
        if answer.get("overflow"):
            raise ModelError(f"{self._source.name}: the prompt is too long for the model's context window.", "overflow")
        if "error" in answer or answer["finish"] == "error":
            self._discard()
            raise ModelError(f"{self._source.name}: {answer.get('error', 'the model failed.')}", "request")
        return Generated(text, answer["finish"] == "length", Usage(*answer["tokens"]))

    def _discard(self) -> None:
        worker = self._worker
        self._worker = None
        if worker:
            worker.close()


class _WorkerGone(Exception):
    """The worker has died, or its answer is no longer wanted."""


class _Worker:
    """The child process that runs `worker.py`, and the socket to it."""

    def __init__(self, source: ModelSource, environ: Mapping[str, str], *, progress: bool) -> None:
        if sys.platform == "win32":
            raise ModelError("`local:` models do not run on Windows itself. Use `ollama:`, or WSL 2.", "request")
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._received = b""
        self._unsent = b""
        # The worker ends when this process's end of the pipe closes.
        lifeline, self._lifeline = os.pipe()
        terminal = os.dup(2) if progress else None
        inherited = [lifeline] if terminal is None else [lifeline, terminal]
        settings = {"source": source.location, "size": source.size, "lifeline": lifeline, "progress": terminal}
        self._socket, child_socket = socket.socketpair()
        self._socket.settimeout(_POLL)
        try:
            # -P keeps the current directory, which is someone's project, off the import path. Its own session
            # keeps Ctrl-C for the parent to act on.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tackroom.models.local.worker", json.dumps(settings)],
                stdin=child_socket.fileno(),
                stdout=child_socket.fileno(),
                stderr=self._log,
                env=environ,
                pass_fds=inherited,
                start_new_session=True,
            )
        finally:
            child_socket.close()
            for descriptor in inherited:
                os.close(descriptor)

    def send(self, request: dict[str, Any]) -> None:
        """Queue a request. `receive` sends it, since a worker that is loading reads nothing."""
        self._unsent += json.dumps(request).encode() + b"\n"

    def receive(self, cancelled: Event) -> dict[str, Any]:
        while not cancelled.is_set():
            line, newline, rest = self._received.partition(b"\n")
            if newline:
                self._received = rest
                return dict(json.loads(line))
            try:
                if self._unsent:
                    self._unsent = self._unsent[self._socket.send(self._unsent) :]
                    continue
                chunk = self._socket.recv(65536)
            except TimeoutError:
                continue
            except ConnectionError:
                if not self._unsent:
                    break
                # It may have written its reason before it exited.
                self._unsent = b""
                continue
            if not chunk:
                break
            self._received += chunk
        raise _WorkerGone

    def exit_reason(self) -> str:
        """Return the likely reason why the process ended."""
        with suppress(subprocess.TimeoutExpired):
            if self.process.wait(_POLL) == -signal.SIGKILL:
                return "it was killed, most likely for lack of memory; try a smaller model"
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return lines[-1][:300] if lines else f"exit code {self.process.returncode}"

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._socket.close()
        self._log.close()
        os.close(self._lifeline)
