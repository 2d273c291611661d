"""The chat's loop. One task takes what is typed, in order, while at most one job drives the session."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

from prompt_toolkit.completion import ThreadedCompleter, merge_completers

from tackroom.cli.chat import slash
from tackroom.cli.chat.mentions import MentionCompleter
from tackroom.cli.chat.preview import ChatPreview
from tackroom.cli.chat.screen import Screen, ScreenCallbacks, UserInput
from tackroom.cli.chat.view import ChatView
from tackroom.cli.prompts import prompt_for_pending
from tackroom.cli.render.output import Printer, error_text, one_line
from tackroom.cli.render.summary import print_summary
from tackroom.core.config.agent import NO_SANDBOX
from tackroom.core.errors import UsageError
from tackroom.core.messages import without_attachments
from tackroom.core.util.ids import digest
from tackroom.journal import events as e
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.policy.decide import hidden_from_search
from tackroom.sessions.assembly.spec import RunCallbacks
from tackroom.sessions.attachments import attached_off_loop
from tackroom.sessions.interactive.session import InteractiveSession

_FRAME_SECONDS = 0.1
_MESSAGES_REPLAYED = 5


class ChatApp:
    """The terminal chat: it reads what the user types, and sends it to the session or runs it as a slash command."""

    def __init__(self, session: InteractiveSession) -> None:
        self.session = session
        self.files: list[Path] = []
        history = session.store.home / "chat" / f"{digest(session.project)[:16]}.history"
        paths = MentionCompleter(Path(session.project), lambda path: hidden_from_search(session.config.policy, path))
        completer = merge_completers([slash.SlashCompleter(), ThreadedCompleter(paths)])
        self.screen = Screen(
            history, ScreenCallbacks(lambda: self.view.live(), self._footer, self._interrupt, completer)
        )
        self.view: ChatView = ChatView(self.screen.printer)
        view = self.view
        self.preview = ChatPreview(session.store, view.printer, self._show_error)
        session.on_note = view.timeline.note
        self.callbacks = RunCallbacks(
            self._on_entry,
            on_text=view.on_text,
            on_note=view.timeline.note,
            prompt_user=self._prompt_user,
            on_child=view.timeline.on_child,
            on_thought=view.on_thought,
            keeps_files=True,
        )
        self.job: asyncio.Task[None] | None = None
        # Set once the job's message is in the journal. Until then no later one may be sent, and it is not lost.
        self._job_started = asyncio.Event()
        self._first_message: tuple[e.UserSaid, list[Path]] | None = None
        self._answer: asyncio.Future[str] | None = None
        # A slash command's question, and what a yes to it does.
        self._confirming: tuple[str, Callable[[], Awaitable[None]]] | None = None

    async def open(self, message: str | None, files: list[Path]) -> None:
        await self.session.check_model()
        await self.attach(files)
        await self._print_banner()
        running = asyncio.Event()
        shown = asyncio.ensure_future(self.screen.app.run_async(running.set, set_exception_handler=False))
        shown.add_done_callback(lambda _: running.set())
        shown.add_done_callback(lambda _: self.screen.typed.put_nowait(None))
        try:
            await running.wait()
            if message:
                self.screen.typed.put_nowait(UserInput(message))
            elif self.session.state and (await self.session.reload())[1].status in ("waiting", "ready", "interrupted"):
                self.drive(None)
            await self._input_loop()
        finally:
            if self.job:
                self._interrupt()
                await asyncio.wait([self.job])
                self.view.end()
            await self.preview.stop()
            await self.session.close()
            if not shown.done():
                self.screen.app.exit()
            # The terminal has gone away, and there is nobody to tell.
            with suppress(EOFError, OSError):
                await shown
                self.screen.print_now()
                await self._print_exit_summary()

    async def attach(self, files: list[Path]) -> None:
        """Attach files to the next message. They are read now, to report a wrong one at once, and again on sending."""
        if pipe := next(filter(Path.is_fifo, files), None):
            raise UsageError(f"Cannot attach {pipe}: it is a pipe. Save it to a file first.")
        await attached_off_loop("A trial.", [*self.files, *files], on_note=lambda _: None)
        self.files += files

    def drive(self, message: e.UserSaid | None) -> None:
        self.start("starting", self.session.drive(message, self.callbacks))

    def start(self, doing: str, work: Coroutine[Any, Any, None]) -> None:
        self.view.begin(doing)
        self._job_started.clear()
        self.job = asyncio.ensure_future(work)

    def confirm(self, question: str, on_yes: Callable[[], Awaitable[None]]) -> None:
        """Ask for a confirmation. Whatever is typed next ends the question, and only a yes typed under it counts."""
        self._confirming = (question, on_yes)
        self.screen.ask(question)

    async def wait_until_idle(self) -> bool:
        """Whether the chat is idle. A job that has its answer, or was told to stop, looks done and is waited for."""
        while self.job and not self.job.done():
            state = self.session.state if self._job_started.is_set() else None
            if not self.job.cancelling() and (
                state is None or (state.conversation.answer is None and state.status == "running")
            ):
                return False
            self.screen.app.invalidate()
            await asyncio.wait([self.job], timeout=_FRAME_SECONDS)
        if self.job:
            await self._job_ended()
        return self.job is None

    async def _input_loop(self) -> None:
        typed = asyncio.ensure_future(self.screen.typed.get())
        while True:
            await self._wait_for(typed)
            try:
                if self.job and self.job.done():
                    await self._job_ended()
                elif (line := typed.result()) is None:
                    return
                else:
                    typed = asyncio.ensure_future(self.screen.typed.get())
                    await self._handle_input(line)
            except Exception as error:
                self._show_error(error)

    async def _wait_for(self, other: asyncio.Future[Any]) -> None:
        """Wait for a future or for the job's end, redrawing the screen meanwhile."""
        while not other.done() and not (self.job and self.job.done()):
            self.screen.app.invalidate()
            if self.job:
                await asyncio.wait([other, self.job], timeout=_FRAME_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            else:
                await asyncio.wait([other])

    def _show_error(self, error: Exception) -> None:
        self.view.error(error_text(error, slash.as_typed_in_chat))

    async def _answers_confirmation(self, typed: UserInput) -> bool:
        if self._confirming is None:
            return False
        question, on_yes = self._confirming
        is_answer = typed.answers == self.screen.question_number and not slash.is_command(typed.text, known_only=True)
        self._confirming = None
        self.screen.ask("")
        if is_answer:
            self.view.printer.line((question, "dim"), typed.text.strip())
        if is_answer and typed.text.strip().lower() in ("y", "yes"):
            await on_yes()
        else:
            self.view.printer.line("Nothing was done.")
        return is_answer

    async def _handle_input(self, typed: UserInput) -> None:
        if await self._answers_confirmation(typed):
            return
        if slash.is_command(typed.text, known_only=typed.answers is not None):
            self.view.typed(typed.text.strip())
            await slash.run_command(self, typed.text)
        elif typed.answers == self.screen.question_number and self._answer and not self._answer.done():
            self._answer.set_result(typed.text.strip())
        elif typed.answers is None:
            try:
                await self.send_message(typed.text)
            except Exception:
                self.screen.restore_draft(typed.text)
                raise

    async def send_message(self, text: str) -> None:
        message = await attached_off_loop(text.strip(), self.files, self.view.timeline.note)
        files = self.files
        self.files = []
        while self.job and not self._job_started.is_set():
            started = asyncio.ensure_future(self._job_started.wait())
            await self._wait_for(started)
            started.cancel()
            if self.job.done():
                await self._job_ended()
        self.view.echo(message)
        if self.job and self.session.state:
            await self.session.service.send(self.session.state.id, message)
        else:
            self._first_message = message, files
            self.drive(message)

    async def _job_ended(self) -> None:
        job = self.job
        first_message = self._first_message
        self.job = None
        self._first_message = None
        assert job
        self.view.end()
        error = None if job.cancelled() else job.exception()
        if isinstance(error, Exception):
            self._show_error(error)
        elif self._job_started.is_set():
            state, result = await self.session.reload()
            if result.status == "ready":
                # A message came just as the session stopped.
                self.drive(None)
            else:
                self.view.stopped(result, state)
                await self.preview.follow(state)
        elif job.cancelled():
            self.view.printer.line(("interrupted", "yellow"))
        if first_message and not self._job_started.is_set() and not self.job:
            self.screen.restore_draft(without_attachments(first_message[0].text))
            self.files = first_message[1] + self.files

    def _interrupt(self) -> bool:
        # A second cancel would cut short the recording of the first.
        if self.job and not self.job.cancelling():
            self.view.doing = "stopping"
            self.job.cancel()
        return self.job is not None

    def _on_entry(self, entry: e.Entry, state: State) -> None:
        if self.session.observe(entry, state):
            self._job_started.set()
        self.view.on_entry(entry, state)

    async def _prompt_user(self, state: State) -> bool:
        return await prompt_for_pending(self.session.service.answer, state, self.view.printer, self._prompt)

    async def _prompt(self, question: str) -> str:
        self._answer = asyncio.get_running_loop().create_future()
        self.screen.ask(question)
        try:
            answer = await self._answer
        finally:
            self.screen.ask("")
        self.view.printer.line((question, "dim"), answer)
        return answer

    def _footer(self) -> str:
        state = self.session.state
        model = self.session.model
        facts = ["NO SANDBOX"] if self.session.config.sandbox == NO_SANDBOX else []
        if self.session.config.planning:
            facts.append("PLAN MODE, Shift+Tab leaves")
        facts.append("scripted model" if model.startswith("scripted:") else model)
        if self.session.effort:
            facts.append(f"effort {self.session.effort}")
        if state:
            facts += [str(state.tree_totals.cost), f"session {state.id}"]
        facts += self.preview.addresses[:1]
        if self.files:
            facts.append(f"attached: {', '.join(file.name for file in self.files)}")
        return one_line(" · ".join([*facts, "/help"]), max(self.view.printer.console.width - 1, 10))

    async def _print_banner(self) -> None:
        session = self.session
        config = session.config
        where = ("NO SANDBOX", "bold red") if config.sandbox == NO_SANDBOX else f"sandbox {config.sandbox or 'unused'}"
        self.view.printer.line(("tackroom", "bold"), f" in {session.project or 'no project'}, ", where)
        self.view.printer.line(("Enter sends, Alt+Enter starts a new line, Esc interrupts, Ctrl-D leaves.", "dim"))
        if session.state:
            await self._replay_latest(session.state.id)

    async def _replay_latest(self, session: str) -> None:
        messages: list[int] = []

        def find_messages(entry: e.Entry, state: State) -> None:
            if isinstance(entry.event, e.UserSaid):
                messages.append(entry.seq)

        def show(entry: e.Entry, state: State) -> None:
            if entry.seq >= first:
                self.view.on_entry(entry, state)

        await Journal.open(self.session.store, session, find_messages)
        if len(messages) > _MESSAGES_REPLAYED:
            self.view.printer.suggest((f"show {session}", "what came before"))
        first = min(messages[-_MESSAGES_REPLAYED:], default=0)
        await Journal.open(self.session.store, session, show)

    async def _print_exit_summary(self) -> None:
        if self.session.state:
            state, _ = await self.session.reload()
            printer = Printer()
            print_summary(printer, await self.session.service.describe(state.id), state)
            printer.suggest((f"chat --resume {state.id}", "come back to this chat"))
