"""The `SessionService` of a server, over its HTTP API."""

import asyncio
import re
import uuid
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tackroom.client import unsupported
from tackroom.client.follower import SessionFollower, record_of
from tackroom.client.http import HttpClient, ServerUnreachable
from tackroom.client.projects import ProjectListing, choose_project
from tackroom.config.overrides import NO_OVERRIDES, Overrides
from tackroom.core.change_state import ChangeStatus
from tackroom.core.config.agent import Limits
from tackroom.core.errors import Hint, UsageError
from tackroom.core.frozen import frozen
from tackroom.core.workspace import FileChange
from tackroom.journal.events import Answered, UserSaid
from tackroom.journal.log import Listener
from tackroom.journal.search import NO_FILTER, SessionFilter
from tackroom.journal.state.session import State
from tackroom.journal.storage.ledger import Spend
from tackroom.record.record import Record
from tackroom.sessions.answers import UserResponse
from tackroom.sessions.assembly.spec import RunCallbacks
from tackroom.sessions.inputs import user_message
from tackroom.sessions.result import ACTIVE, Pending, Result
from tackroom.sessions.review.actions import SHORTEST_COMMIT, explain
from tackroom.sessions.review.edited_tests import EditedTests
from tackroom.sessions.review.status import inspect
from tackroom.sessions.service import Change, CostGrouping, StartRequest

_STALE = "The server could not fetch the project's branch, so the change's state and diff may be out of date."
# Sets a session going. It gives the session's follower, and whether this command is why the session runs.
_Opening = Callable[[], Coroutine[Any, Any, tuple[SessionFollower, bool]]]


@frozen
class _ServedChange:
    """The body of a server's answer about one change."""

    session: Result[Any]
    commit: str | None
    files: tuple[FileChange, ...]
    diff: str
    diff_is_whole: bool
    edited_tests: EditedTests | None = None
    # A server of an earlier release gives none.
    status: ChangeStatus | None = None
    is_stale: bool = False


def _ignore(note: str) -> None: ...


class RemoteSessionService:
    """The `SessionService` that sends each command and query to a server."""

    is_remote = True

    def __init__(self, client: HttpClient, repo: Path | None, project: str | None) -> None:
        self._client = client
        self._repo = repo
        self._name = project
        self._follower: SessionFollower | None = None

    async def _project(self) -> ProjectListing:
        projects = self._client.parsed(list[ProjectListing], await self._client.listed("/projects", {}))
        return choose_project(projects, self._name, self._repo)

    async def _project_filter(self) -> str | None:
        return None if self._repo is None and self._name is None else (await self._project()).name

    async def _post(self, path: str, **body: Any) -> Result[Any]:
        return self._client.parsed(Result[Any], await self._client.post(path, body))

    async def find(self, name: str) -> str:
        return (await self.describe(name)).session

    async def list_sessions(
        self,
        limit: int,
        before: str | None,
        *,
        with_changes: bool,
        context: str | None = None,
        wanted: SessionFilter = NO_FILTER,
    ) -> list[Result[Any]]:
        _require_no_context(context)
        query = {"project": await self._project_filter(), "before": await self.find(before) if before else None}
        filters = asdict(wanted)
        filters["q"] = filters.pop("text")
        query |= {name: str(value) for name, value in filters.items() if value}
        found = await self._client.listed("/changes" if with_changes else "/sessions", query, limit)
        return self._client.parsed(list[Result[Any]], found)

    async def list_pending(
        self, limit: int | None, before: str | None, context: str | None = None
    ) -> list[tuple[Pending, str | None]]:
        _require_no_context(context)
        project = await self._project_filter()
        if before:
            before = _id_in(before, "pending item", "pending")
        query = {"project": project, "before": before}
        found = await self._client.listed("/pending", query, limit)
        return [(self._client.parsed(Pending, item), item.get("objection")) for item in found]

    async def list_costs(self, by: CostGrouping, since: str) -> list[Spend]:
        found = await self._client.listed(
            "/cost", {"by": by, "since": since or None, "project": await self._project_filter()}
        )
        # The server's order is by name, which would leave it to chance what a --limit keeps.
        spends = self._client.parsed(list[Spend], found)
        return spends[::-1] if by == "day" else sorted(spends, key=lambda spend: -spend.cost.usd)

    async def describe(self, name: str) -> Result[Any]:
        if name != "last":
            found = await self._client.get(f"/sessions/{_id_in(name, 'session', 'sessions')}")
            return self._client.parsed(Result[Any], found)
        project = (await self._project()).name
        newest = await self._client.listed("/sessions", {"project": project}, 1)
        if not newest:
            raise UsageError(f"There is no session of {project} yet.", Hint("List all with", "sessions"))
        return self._client.parsed(Result[Any], newest[0])

    async def get_record(self, name: str) -> Record:
        result, record = await self.describe_with_record(name)
        if record is None:
            raise UsageError(f"Session {result.session} has not begun, so it has no events. It is {result.status}.")
        return record

    async def describe_with_record(self, name: str) -> tuple[Result[Any], Record | None]:
        result = await self.describe(name)
        return result, await record_of(self._client, result.session)

    async def get(self, session: str) -> Result[Any]:
        return await self.describe(session)

    async def get_state(self, session: str) -> State | None:
        return self._follower.state if self._follower else None

    async def is_read_only(self, session: str) -> bool:
        return (await self.describe(session)).read_only

    async def follow_events(self, session: str, listener: Listener) -> None:
        await SessionFollower(self._client, session, RunCallbacks(listener, on_note=self._client.note)).until_stopped()

    async def export(self, name: str, form: str) -> Iterable[bytes]:
        return [await self._client.download(f"/sessions/{await self.find(name)}/export", {"format": form})]

    async def start(self, request: StartRequest, callbacks: RunCallbacks) -> Result[Any]:
        unsupported.require_servable_start(request)
        limits = _limits_in(request.overrides)
        self._client.note = callbacks.on_note
        project = await self._project()
        key = uuid.uuid4().hex if request.key is None else request.key
        callbacks.on_note(
            f"It runs on the server, in {project.name}, from the branch {project.branch} as that was pushed."
        )
        body = {"project": project.name, **_body_of(request), **limits}

        async def begin() -> tuple[SessionFollower, bool]:
            try:
                answer, is_new = await self._client.post_keyed("/sessions", body, key)
            except ServerUnreachable as error:
                raise ServerUnreachable(f"{error} The session may have begun. Run it again with --key {key}") from None
            result = self._client.parsed(Result[Any], answer)
            if is_new or request.key is None:
                return SessionFollower(self._client, result.session, callbacks), True
            raised = Overrides(**limits) if result.status == "paused" else NO_OVERRIDES
            return await self._resume_session(result, callbacks, None, raised)

        return await self._follow(begin, callbacks)

    async def resume(
        self,
        session: str,
        callbacks: RunCallbacks,
        message: str | UserSaid | None = None,
        overrides: Overrides = NO_OVERRIDES,
    ) -> Result[Any]:
        unsupported.require_servable_resume(overrides)
        follow_up = None if message is None else user_message(message)
        if follow_up:
            unsupported.require_text_alone(follow_up)

        async def go_on() -> tuple[SessionFollower, bool]:
            return await self._resume_session(await self.get(session), callbacks, follow_up, overrides)

        return await self._follow(go_on, callbacks)

    async def _resume_session(
        self, result: Result[Any], callbacks: RunCallbacks, message: UserSaid | None, overrides: Overrides
    ) -> tuple[SessionFollower, bool]:
        session = result.session
        limits = _limits_in(overrides)
        if limits and result.status in ("running", "finished"):
            raise UsageError(
                f"Session {session} is {result.status}, and a server changes limits only for one that has stopped "
                "short. Leave the limits out."
            )
        follower = SessionFollower(self._client, session, callbacks)
        follower.skip(await record_of(self._client, session))
        stopped = result.status in ("failed", "paused", "cancelled")
        # A message takes a session up by itself, but only one that has begun.
        resumes = bool(limits) or (stopped and not (message and follower.state))
        if resumes:
            await self._post(f"/sessions/{session}/resume", **limits)
        if message:
            await self.send(session, message.text)
        elif not resumes and result.status in ACTIVE:
            callbacks.on_note(f"Session {session} is under way. Following it; Ctrl-C leaves it running.")
            return follower, False
        return follower, True

    async def revise(
        self, session: str, callbacks: RunCallbacks, text: str, *, commit: str | None = None
    ) -> Result[Any]:
        seen = _seen(session, commit)

        async def send_back() -> tuple[SessionFollower, bool]:
            follower = SessionFollower(self._client, session, callbacks)
            follower.skip(await record_of(self._client, session))
            await self._post(f"/changes/{session}/revise", text=text, **seen)
            return follower, True

        return await self._with_status(await self._follow(send_back, callbacks))

    async def update(
        self,
        session: str,
        callbacks: RunCallbacks,
        *,
        commit: str | None = None,
        base: str | None = None,
        dirty: bool = False,
        with_request: bool = False,
    ) -> Result[Any]:
        unsupported.require_servable_update(base=base, dirty=dirty)
        seen = _seen(session, commit)
        earlier_updates = 0

        async def take_in() -> tuple[SessionFollower, bool]:
            nonlocal earlier_updates
            follower = SessionFollower(self._client, session, callbacks)
            follower.skip(await record_of(self._client, session))
            earlier_updates = len(follower.state.updates.events) if follower.state else 0
            updated = await self._post(f"/changes/{session}/update", **seen)
            return follower, updated.status in ACTIVE

        result = await self._follow(take_in, callbacks)
        state = await self.get_state(session)
        if state and len(state.updates.events) == earlier_updates:
            callbacks.on_note("There is nothing new to take in.")
        return await self._with_status(result)

    async def _with_status(self, result: Result[Any]) -> Result[Any]:
        """The result with its change's status, which the stream of events does not carry."""
        shown = await self.get(result.session)
        return replace(result, change=shown.change, review=shown.review)

    async def resume_after_answer(self, session: str, callbacks: RunCallbacks) -> Result[Any]:
        async def catch_up() -> tuple[SessionFollower, bool]:
            # The server did not wait to be asked, so some of what followed the answer is in the record already.
            record = await self.get_record(session)
            follower = SessionFollower(self._client, session, callbacks)
            entries = (entry for chain in record.entries.values() for entry in chain)
            follower.skip(record, max((each.at for each in entries if isinstance(each.event, Answered)), default=0))
            return follower, True

        return await self._follow(catch_up, callbacks)

    async def _follow(self, opening: _Opening, callbacks: RunCallbacks) -> Result[Any]:
        """Set a session going and follow it. Cancelling this cancels the session, if this command is why it runs."""
        self._client.note = callbacks.on_note
        # Shielded, since a Ctrl-C that cut off the request would leave a session that nobody knows of.
        opened = asyncio.create_task(opening())
        try:
            self._follower, _ = await asyncio.shield(opened)
            return await self._follow_to_end(self._follower)
        except asyncio.CancelledError:
            self._follower, is_ours = await opened
            if not is_ours:
                raise
        return await self._cancel_and_follow(self._follower)

    async def _follow_to_end(self, follower: SessionFollower) -> Result[Any]:
        try:
            return await follower.follow_and_prompt(self._may_answer)
        except ServerUnreachable as error:
            raise ServerUnreachable(
                f"{error} The session is kept.", Hint("Follow it with", f"resume {follower.session}")
            ) from None

    async def _cancel_and_follow(self, follower: SessionFollower) -> Result[Any]:
        try:
            result = await self.cancel(follower.session)
        except ServerUnreachable as error:
            raise ServerUnreachable(
                f"{error} The session may go on.", Hint("Stop it with", f"cancel {follower.session}")
            ) from None
        with suppress(ServerUnreachable):
            return await follower.until_stopped()
        return result

    async def _may_answer(self, item: Pending) -> bool:
        return any(each.id == item.id and objection is None for each, objection in await self.list_pending(None, None))

    async def why_not_resumable(self, session: str) -> None:
        """None, since a server can go on with every session that it has."""

    async def send(self, session: str, message: str | UserSaid) -> Result[Any]:
        if isinstance(message, UserSaid):
            unsupported.require_text_alone(message)
            message = message.text
        return await self._post(f"/sessions/{session}/messages", text=message)

    async def cancel(self, session: str) -> Result[Any]:
        return await self._post(f"/sessions/{session}/cancel")

    async def answer(self, item: str, response: UserResponse) -> Result[Any] | None:
        unsupported.require_servable_reply(response)
        body = {
            "answer": response.answer,
            "text": response.text,
            "edit": response.edit,
            "always": response.standing is not None,
        }
        found = await self._client.post(f"/pending/{_id_in(item, 'pending item', 'pending')}/answer", body)
        return None if found is None else self._client.parsed(Result[Any], found)

    async def _served_change(self, session: str, since: int | None = None) -> _ServedChange:
        return self._client.parsed(_ServedChange, await self._client.get(f"/changes/{session}", {"since": since}))

    async def get_change(self, session: str, *, as_patch: bool = False, since: int | None = None) -> Change:
        served = await self._served_change(session, since)
        if since is not None and served.status is None:
            raise UsageError("--since needs a newer server. Upgrade it, or leave that out.")
        is_text = "\ufffd" not in served.diff and all(file.added is not None for file in served.files)
        if as_patch and not (served.diff_is_whole and is_text):
            raise UsageError(
                "A server gives a diff to read, and this one would not apply: it is cut off, or has files that are "
                "not UTF-8 text. Leave out --patch."
            )
        state = (await self.get_record(session)).fold()
        result = served.session
        if served.is_stale:
            result = replace(result, warnings=[*result.warnings, _STALE])
        return Change(
            result=result,
            state=state,
            files=served.files,
            diff=served.diff.encode(),
            status=served.status or replace(inspect(state, None).status, commit=served.commit),
            whole=served.diff_is_whole,
        )

    async def check(
        self, session: str, *, commit: str | None = None, on_note: Callable[[str], None] = _ignore
    ) -> Change:
        seen = _seen(session, commit)
        status = (await self._served_change(session)).status
        if status and (status.state == "behind" or status.failing):
            on_note(_checking(status))
        await self._post(f"/changes/{session}/check", **seen)
        return await self.get_change(session)

    async def edits_to_accept(self, session: str) -> EditedTests | None:
        return (await self._served_change(session)).edited_tests

    async def merge(
        self,
        session: str,
        *,
        commit: str | None = None,
        force: bool = False,
        run_hooks: bool | None = None,
        accepted: EditedTests | None = None,
        squash: bool = False,
        message: str | None = None,
        on_note: Callable[[str], None] = _ignore,
    ) -> str:
        served = await self._served_change(session)
        if served.edited_tests is None:
            unsupported.require_unforced(force)
        if run_hooks is not None:
            raise UsageError("--hooks and --no-hooks are about your own hooks, and a server runs none. Leave it out.")
        commit = _commit_in(session, commit or "")
        current = served.commit or ""
        commit = current if current.startswith(commit) else commit
        if served.edited_tests and not force and accepted != served.edited_tests:
            raise UsageError(
                "The change needs review.",
                Hint("Read its edits to the tests with", f"changes show {session}"),
                Hint("To accept them", f"changes merge {session} --commit {commit} --force"),
            )
        status = served.status
        if status and status.state == "behind" and served.session.checks:
            on_note(_checking(status))
        # A field is left out where it is not needed, since an older server refuses one that it does not know.
        body: dict[str, Any] = {"commit": commit}
        if served.edited_tests:
            body["accept_test_edits"] = True
        if squash:
            body["squash"] = True
        if message is not None:
            body["message"] = message
        result = await self._post(f"/changes/{session}/merge", **body)
        if status and status.state == "merged":
            return f"The change of session {session} {explain(status)} Nothing was done."
        return (
            f"{'Squashed' if squash else 'Merged'} commit {commit[:8]} into {result.project}. Get it with `git pull`."
        )

    async def allow_push(self, session: str, commit: str | None) -> str:
        """Have the server push a commit that it holds back, since it edits what CI runs."""
        seen = _commit_in(session, commit or "")
        await self._post(f"/changes/{session}/push", commit=seen)
        return f"The server has pushed commit {seen[:8]}. Its pull request follows."

    async def reject(self, session: str, reason: str, *, commit: str | None = None) -> str:
        await self._post(f"/changes/{session}/reject", reason=reason, **_seen(session, commit))
        return f"Rejected the change of session {session}."

    async def reopen(self, session: str, *, commit: str | None = None) -> str:
        await self._post(f"/changes/{session}/reopen", **_seen(session, commit))
        return f"Reopened the change of session {session}."


def _checking(status: ChangeStatus) -> str:
    return f"{status.target} has moved, so the server runs the checks on the merged tree."


def _seen(session: str, commit: str | None) -> dict[str, str]:
    """The field that names the commit which was seen. It is left out if there is none, for an older server's sake."""
    return {} if commit is None else {"commit": _commit_in(session, commit)}


def _commit_in(session: str, typed: str) -> str:
    commit = typed.strip().lower()
    if not re.fullmatch(rf"[0-9a-f]{{{SHORTEST_COMMIT},64}}", commit):
        raise UsageError(
            f"--commit takes {SHORTEST_COMMIT} or more digits of the commit that you reviewed.",
            Hint("It is in", f"changes show {session}"),
        )
    return commit


def _id_in(name: str, what: str, listing: str) -> str:
    """The id in a name. It becomes part of a path, so it is held to the letters of an id."""
    plain = name.strip().lower().removeprefix("tackroom/")
    if not re.fullmatch(r"[0-9a-z]+", plain):
        raise UsageError(f"There is no {what} '{name}' on the server.", Hint("List them with", listing))
    return plain


def _body_of(request: StartRequest) -> dict[str, Any]:
    overrides = request.overrides
    body: dict[str, Any] = {
        "agent": overrides.agent,
        "task": request.message.text or None,
        "input": request.input,
        "model": overrides.model,
        "checks": overrides.checks,
        "protect": overrides.protect,
        "ask": [rule.text for rule in overrides.rules if rule.decision == "ask"],
        "deny": [rule.text for rule in overrides.rules if rule.decision == "deny"],
    }
    # Only what is asked for is sent, so that a server of an earlier release takes the rest.
    later_fields = {
        "attempts": overrides.attempts if overrides.attempts != 1 else None,
        "models": overrides.models,
        "effort": overrides.effort,
        "read_only": overrides.read_only,
        "issue": request.issue,
    }
    return body | {name: value for name, value in later_fields.items() if value}


def _limits_in(overrides: Overrides) -> dict[str, Any]:
    # For the same message about a wrong limit as on this machine.
    overrides.limits(Limits())
    return overrides.given_limits


def _require_no_context(context: str | None) -> None:
    if context is not None:
        raise UsageError("Only a Python program's sessions have a context, and a server runs none. Drop --context.")
