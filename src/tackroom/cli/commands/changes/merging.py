"""`changes merge`, of one change or of a queue of them."""

from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tackroom.cli import options as o
from tackroom.cli.commands.changes.deciding import carry_out, confirm_test_edits, print_confirmation
from tackroom.cli.render.output import Printer, error_text, has_terminal, print_json
from tackroom.cli.services import open_service
from tackroom.core.errors import Hint, UsageError

if TYPE_CHECKING:
    from tackroom.sessions.review.merge_queue import QueuedMerge
    from tackroom.sessions.service import Change, SessionService

# A merge that the user has agreed to, and that has not begun. It gives its confirmation.
_Merge = Callable[[], Coroutine[Any, Any, str]]


def merge(
    names: o.Sessions,
    commit: Annotated[
        list[str] | None,
        typer.Option(metavar="SHA", help="The commit that you reviewed in `changes show`, once for each ID."),
    ] = None,
    squash: Annotated[bool, typer.Option("--squash", help="Make one commit of each change.")] = False,
    message: Annotated[
        str | None, typer.Option("--message", "-m", metavar="TEXT", help="The message of the merge or the squash.")
    ] = None,
    force: Annotated[
        bool,
        typer.Option(
            "--force", help="Merge it although it needs review, fails, was rejected, or its branch has moved."
        ),
    ] = False,
    hooks: Annotated[
        bool | None,
        typer.Option("--hooks/--no-hooks", help="Run, or skip, those of your git hooks that the change touches."),
    ] = None,
    repo: o.Repo = None,
    project: o.ProjectName = None,
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """Merge into the branch that you are on, with your own hooks and signing. A server merges into its own.

    Where that branch has moved, the checks run on the merged tree first.

    Several changes make a merge queue: each is checked on top of those before it, and one that fails is passed over.
    """
    if message is not None and len(names) > 1:
        raise UsageError("--message describes one change. Leave it out, or merge the changes one at a time.")
    if commit and len(commit) != len(names):
        raise UsageError("Give --commit once for each ID, in the same order.")
    service = open_service(server, repo, project)
    sessions = [o.wait(service.find(name)) for name in names]
    if repeated := next((each for each in sessions if sessions.count(each) > 1), None):
        raise UsageError(f"Session {repeated} is named twice. Name each change once.")
    commits = dict(zip(sessions, commit or (), strict=False))
    must_see = service.is_remote and not commits and not force
    if must_see and not has_terminal():
        raise _commits_needed(service, sessions, squash=squash, has_message=message is not None)

    def agree(session: str) -> _Merge:
        seen = _confirm_commit(service, session) if must_see else commits.get(session)
        accepted = None if force else confirm_test_edits(service, session, "merge")
        return partial(
            service.merge,
            session,
            commit=seen,
            force=force,
            run_hooks=hooks,
            accepted=accepted,
            squash=squash,
            message=message,
            on_note=Printer(stderr=True).note,
        )

    if len(sessions) == 1:
        print_confirmation(service, sessions[0], carry_out(service, agree(sessions[0])()), as_json=as_json)
    else:
        _merge_queue(service, sessions, agree, as_json=as_json)


def _merge_queue(
    service: "SessionService", sessions: Sequence[str], agree: Callable[[str], _Merge], *, as_json: bool
) -> None:
    """Merge in order, and exit with 3 if any is passed over. Every question comes first, so the rest needs nobody."""
    from tackroom.sessions.review.merge_queue import merge_in_order

    printer = Printer(stderr=as_json)
    agreed: dict[str, _Merge] = {}
    refusals: dict[str, UsageError] = {}
    for session in sessions:
        try:
            agreed[session] = agree(session)
        except UsageError as error:
            refusals[session] = error
        except typer.Abort as abort:
            # typer raises this for a no, and also while it handles Ctrl-C or Ctrl-D, which end the command.
            if abort.__context__:
                raise
            refusals[session] = UsageError("You chose not to merge it.")

    async def merge_one(session: str) -> str:
        if session in refusals:
            raise refusals[session]
        return await agreed[session]()

    async def merge_all() -> "list[QueuedMerge]":
        outcomes = []
        async for outcome in merge_in_order(sessions, merge_one):
            word = ("passed over", "yellow") if outcome.error else ("merged     ", "green")
            printer.line((f"{outcome.session}  ", "bold"), word, "  ", _text_of(outcome).replace("\n", "\n    "))
            outcomes.append(outcome)
        return outcomes

    outcomes = carry_out(service, merge_all())
    passed_over = [outcome.session for outcome in outcomes if outcome.error]
    rest = f" Passed over: {' '.join(passed_over)}" if passed_over else ""
    printer.line((f"Merged {len(outcomes) - len(passed_over)} of {len(outcomes)} changes.{rest}", "bold"))
    if as_json:
        print_json(
            [
                o.wait(service.describe(outcome.session)).to_json()
                | {"passed_over": _text_of(outcome) if outcome.error else None}
                for outcome in outcomes
            ]
        )
    if passed_over:
        raise typer.Exit(3)


def _text_of(outcome: "QueuedMerge") -> str:
    return error_text(outcome.error) if outcome.error else outcome.confirmation or ""


def _commits_needed(
    service: "SessionService", sessions: Sequence[str], *, squash: bool, has_message: bool
) -> UsageError:
    """The error for a merge on a server that names no commit, with the command that does."""
    changes = [o.wait(service.get_change(session)) for session in sessions]
    for change in changes:
        # A queue passes over a change that cannot be merged, but it must still have a commit to name.
        if len(changes) == 1 or change.commit is None:
            _require_mergeable(change)
    words = ["changes merge", *sessions, *(f"--commit {change.commit}" for change in changes)]
    if squash:
        words.append("--squash")
    if has_message:
        words.append('--message "your message"')
    if len(changes) == 1 and changes[0].result.verdict == "needs_review":
        words.append("--force  # accepts its edits to the tests")
    return UsageError(
        "A server merges only the commit that you name.",
        *(Hint("Read it with", f"changes show {session}") for session in sessions),
        Hint("Then merge it with" if len(changes) == 1 else "Then merge them with", " ".join(words)),
    )


def _confirm_commit(service: "SessionService", session: str) -> str:
    """Show the change and ask for its commit. Somebody may have revised it, so only what the user saw is merged."""
    from tackroom.cli.render.change import print_change

    change = o.wait(service.get_change(session))
    _require_mergeable(change)
    assert change.commit
    print_change(Printer(stderr=True), change, suggest=False)
    # One that needs review gets its own question next.
    if (change.result.verdict, change.result.review) != ("needs_review", "open"):
        typer.confirm(f"Merge commit {change.commit[:8]} into {change.result.project}?", abort=True, err=True)
    return change.commit


def _require_mergeable(change: "Change") -> None:
    from tackroom.sessions.review.actions import require_allowed

    require_allowed(change.state, change.status, "merge", seen=None)
