"""Pushing a served change's branch to its project's source, and taking in what people have pushed there."""

import base64
from dataclasses import KW_ONLY
from typing import Any

from tackroom.control.auth.rights import Caller
from tackroom.control.db.forges import session_subject
from tackroom.control.db.sessions import SessionRow
from tackroom.control.errors import Blocked, Conflict
from tackroom.control.forge.rounds import require_service_may_steer
from tackroom.control.forge.served import ServedForge, visiting, why_idle
from tackroom.control.plane import ControlPlane
from tackroom.control.projects.clones import with_source
from tackroom.control.projects.registry import find_project
from tackroom.control.sessions.commands import authorised_root
from tackroom.control.sessions.locking import when_free
from tackroom.control.sessions.reading import journal_with_a_change
from tackroom.control.sessions.review import publish_review
from tackroom.core.frozen import frozen
from tackroom.core.workspace import Branch
from tackroom.forges.addresses import is_on_site, parse_address
from tackroom.journal.events import ForgeSynced, Pushed
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git.command import Git
from tackroom.runtime.git.publish import RECORDS, Publisher, record_refspec
from tackroom.runtime.git.snapshot_store import SnapshotStore
from tackroom.sessions.forge.pushed_commits import follow_remote
from tackroom.sessions.result import Result
from tackroom.sessions.review import changes
from tackroom.sessions.review.actions import require_seen
from tackroom.sessions.review.ci_files import unpushed_ci_edits
from tackroom.sessions.review.status import base_in, branch_of, inspect
from tackroom.sessions.review.updating import UpdateRequest, plan_update


@frozen
class Outcome:
    """What came of trying to push. With neither field set, the remote has the change's commit."""

    _: KW_ONLY
    # People had pushed commits, and the session is now checking them.
    is_working: bool = False
    # The edited CI files for which the push waits.
    held_for: tuple[str, ...] = ()


def is_ready(state: State) -> bool:
    """Whether the session has a finished change that awaits review as a pull request."""
    link = state.forge.pull_request
    is_wanted = state.config.served is not None and state.config.served.by_pull_request
    is_finished = state.status == "finished" and state.is_published and branch_of(state) is not None
    return is_wanted and is_finished and state.review.reviewed is None and not (link and link.state == "merged")


async def push(served: ServedForge, row: SessionRow, journal: Journal, *, allowed_by: str | None = None) -> Outcome:
    """Push a ready change and its record. The caller holds the lock. Edits to CI files need a person, `allowed_by`."""
    state = journal.state
    home = served.plane.store.home
    root = served.clone.root
    branch = branch_of(state)
    assert branch and state.base
    git = await _git_for_source(served)
    await fetch_change(served, state, branch)
    tip = await off_loop(lambda: _fetch(git, served.clone.source, state.id, branch.name))
    has_moved = await off_loop(lambda: tip is not None and follow_remote(home, state, tip, root))
    if tip and has_moved and await _take_in(served, row, journal, tip):
        return Outcome(is_working=True)
    # A pull request shows a push only after a while.
    if tip == branch.commit and state.forge.is_pushed:
        return Outcome()
    base = state.base.commit
    edited = await off_loop(lambda: unpushed_ci_edits(git, branch.commit, base=base, remote_tip=tip))
    if edited and allowed_by is None:
        return Outcome(held_for=edited)
    with_record = state.delivery.record != "local"
    refs = [f"{branch.commit}:refs/heads/{branch.name}"]
    if with_record:
        refs.append(record_refspec(state.id, RECORDS + state.id))
    options = ["--atomic", "--no-follow-tags"]
    # The branch begins again where its target was rewritten. Only the session's own commits are ever replaced.
    if tip in state.delivery.dropped and tip == state.forge.remote_tip:
        options.append(f"--force-with-lease=refs/heads/{branch.name}:{tip}")
    await off_loop(lambda: with_source(git, served.clone.source, "push", *options, "--", served.clone.source, *refs))
    by = allowed_by or (await served.service()).id
    await journal.append(Pushed(served.repository, by, with_record, commit=branch.commit), sync=True)
    return Outcome()


async def fetch_change(served: ServedForge, state: State, branch: Branch) -> None:
    """Bring a change into this server's clone. Another replica may have begun it, on a commit that is not here yet."""
    base = state.base.commit if state.base else None
    if base and not await off_loop(lambda: served.clone.git.commit(base)):
        await served.clone.fresh()
    await changes.fetch(served.plane.store, state, served.clone.root)
    await off_loop(lambda: _restore(served, state, branch))


async def restore_deleted_branch(served: ServedForge, state: State) -> None:
    """Put the source's branch back where it last was, if it is gone. A pull request cannot be reopened without it."""
    branch = branch_of(state)
    tip = state.forge.remote_tip
    if branch is None or tip is None:
        return
    git = await _git_for_source(served)
    source = served.clone.source
    if await off_loop(lambda: _fetch(git, source, state.id, branch.name)):
        return
    if not await off_loop(lambda: git.commit(tip)):
        await fetch_change(served, state, branch)
    ref = f"{tip}:refs/heads/{branch.name}"
    await off_loop(lambda: with_source(git, source, "push", "--no-follow-tags", "--", source, ref))


async def allow_push(plane: ControlPlane, caller: Caller, name: str, commit: str) -> Result[Any]:
    """Push a commit that a person has read, with its edits to CI files. The pull request follows by itself."""
    row = await authorised_root(plane, caller, name, "merger")
    caller.require_no_agent("allow a push that edits what CI runs", row.project, row.id)
    await journal_with_a_change(plane, row)
    project = await find_project(plane, caller, row.project)

    async def send() -> None:
        async with changes.reviewing(plane.store, row.id) as journal:
            state = journal.state
            if not (state.config.served and state.config.served.by_pull_request):
                raise Conflict(f"The server merges the change of session {row.id} itself, so it pushes no branch.")
            require_seen(state, inspect(state, None).status, commit)
            if not is_ready(state):
                raise Conflict(f"The change of session {row.id} is no longer open, so there is nothing to push.")
            if why := why_idle(project, await plane.clones.of(project).fresh()):
                raise Blocked(why, row.project, row.id)
            async with visiting(plane, project) as served:
                outcome = await push(served, row, journal, allowed_by=caller.id)
            if outcome.is_working:
                why = "People have pushed to the branch, and the session is taking that in. Then look at it again."
                raise Blocked(why, row.project, row.id)

    await when_free(plane, row.id, send)
    await plane.db.forges.wake(row.project, [session_subject(row.id)])
    return await publish_review(plane, row)


async def _take_in(served: ServedForge, row: SessionRow, journal: Journal, tip: str) -> bool:
    """Journal the commits that the branch was just moved to, and return whether they were new to the session."""
    service = await require_service_may_steer(served, row, journal)
    # They may have merged the target in, and then the update must know that commit.
    await served.clone.fresh()
    events = await plan_update(journal, UpdateRequest("update", service, root=served.clone.root, takes_target=False))
    await journal.append(*events, ForgeSynced(remote_tip=tip), sync=True)
    served.plane.events.publish(row.id)
    return bool(events)


async def _git_for_source(served: ServedForge) -> Git:
    """git with the forge's token, if the source is on the forge over HTTP. Otherwise it has the server's own keys."""
    git = served.clone.git
    address = parse_address(served.clone.source)
    if address is None or not is_on_site(address, served.access.config):
        return git
    login = base64.b64encode(":".join(await served.forge.git_credentials(served.repository)).encode()).decode()
    # In the environment, where other users' `ps` does not show it. After a redirect git would send it to that host.
    settings = {
        f"http.{served.access.config.url}/.extraHeader": f"Authorization: Basic {login}",
        "http.followRedirects": "false",
    }
    count = int(git.environment.get("GIT_CONFIG_COUNT") or 0)
    variables = {"GIT_CONFIG_COUNT": str(count + len(settings))}
    for place, (key, value) in enumerate(settings.items(), start=count):
        variables |= {f"GIT_CONFIG_KEY_{place}": key, f"GIT_CONFIG_VALUE_{place}": value}
    return git.using(**variables)


def _restore(served: ServedForge, state: State, branch: Branch) -> None:
    """A clone that was made anew, as after a restore, has neither the change's commits nor its record."""
    base = base_in(state, served.clone.root)
    publisher = Publisher(SnapshotStore.existing(served.plane.store.home, base), state.id, base)
    publisher.fetch(branch, state.delivery.since_taken_in, state.delivery.dropped)


def _fetch(git: Git, source: str, session: str, name: str) -> str | None:
    """The tip of the source's branch, with its commits. None: it has no such branch."""
    ref = f"refs/heads/{name}"
    listed = with_source(git, source, "ls-remote", "--", source, ref)
    tip = next((line.partition("\t")[0] for line in listed.splitlines() if line.endswith(f"\t{ref}")), None)
    if tip and not git.commit(tip):
        fetched = f"refs/tackroom/pushed/{session}"
        # Only this server writes here, under the session's lock, so a lock file is a killed git's.
        git.path_of(f"{fetched}.lock").unlink(missing_ok=True)
        options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        with_source(git, source, "fetch", *options, "--", source, f"+{ref}:{fetched}")
        return git.commit(fetched)
    return tip
