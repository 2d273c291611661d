"""Whether a review action may go ahead, and what to say if it may not. The CLI and the server share this."""

from tackroom.core.change_state import FORCED_MERGES, ChangeStatus, ReviewAction
from tackroom.core.errors import ChangeMoved, Hint, UsageError
from tackroom.journal.state.session import State

# An agent could make another commit that begins with fewer of the same digits.
SHORTEST_COMMIT = 7
_PATHS_NAMED = 5


def require_allowed(
    state: State, status: ChangeStatus, action: ReviewAction, *, seen: str | None, force: bool = False
) -> None:
    """Raise `ChangeMoved` unless the change's state allows the action, and it is the commit that was `seen`."""
    session = state.id
    is_forced = force and action == "merge" and status.state in FORCED_MERGES
    if action == "merge" and state.config.served and state.config.served.by_pull_request:
        where = f": {state.forge.pull_request.url}" if state.forge.pull_request else ", once it is open."
        raise ChangeMoved(f"This project merges by pull request, so a person merges the change on its forge{where}")
    if action not in status.actions and not is_forced:
        if action == "reopen" and status.state != "merged":
            raise ChangeMoved(f"The change of session {session} is not rejected, so there is nothing to reopen.")
        if action == "update" and status.state == "unfinished":
            doing = "is running" if state.status == "running" else "is in the middle of its work"
            raise ChangeMoved(f"Session {session} {doing}, so its files cannot change now. Let it finish first.")
        raise ChangeMoved(f"The change of session {session} {explain(status)}", *next_steps(state, status, action))
    require_seen(state, status, seen)


def require_seen(state: State, status: ChangeStatus, seen: str | None) -> None:
    """Raise `ChangeMoved` unless the change is the commit that was `seen`, if the reviewer names one."""
    if seen is None:
        return
    if len(seen) < SHORTEST_COMMIT:
        raise UsageError(f"Name the commit that you reviewed by at least {SHORTEST_COMMIT} digits of its id.")
    if not (status.commit or "").startswith(seen.lower()):
        now = f"is now commit {status.commit}" if status.commit else "is being revised"
        raise ChangeMoved(
            f"The change {now}, which is not the one that you reviewed. Nothing was done.",
            Hint("Look at it again with", f"changes show {state.id}"),
        )


def explain(status: ChangeStatus) -> str:
    """A state in words, as the rest of a sentence that begins with "The change"."""
    target = status.target or "your branch"
    by = f" by {status.by}" if status.by else ""
    conflicts = ", ".join(status.conflicts[:_PATHS_NAMED])
    if len(status.conflicts) > _PATHS_NAMED:
        conflicts += f" and {len(status.conflicts) - _PATHS_NAMED:,} more"
    failing = "fails its checks."
    if status.failing:
        failing = f"fails `{status.failing[0]}` on top of {target}, which has moved."
    return {
        "unfinished": "has not finished, so it has not been checked.",
        "ready": "is ready to merge.",
        "behind": f"is behind {target}. It merges cleanly, and the result is not checked yet.",
        "edited": "has a person's commits on its branch, which were not checked.",
        "conflicting": f"conflicts with {target} in {conflicts}.",
        "diverged": f"no longer fits the history of {target}, so a merge would not bring just the change.",
        "failing": failing,
        "merged": f"was merged{by}." if status.by else f"is already in {target}.",
        "applied": f"was applied{by}.",
        "rejected": f"was rejected{by}.",
    }[status.state]


def update_command(state: State, status: ChangeStatus) -> str:
    """The command that brings a change up to date with the branch that it would be merged into."""
    own = state.base.target_name if state.base else None
    is_elsewhere = own is not None and status.target not in (own, None, "HEAD") and not state.config.served
    return f"changes update {state.id}" + (f" --base {status.target}" if is_elsewhere else "")


def next_steps(state: State, status: ChangeStatus, action: ReviewAction) -> list[Hint]:
    """The commands that lead on from a state in which the action was refused."""
    session = state.id
    update = update_command(state, status)
    hints = []
    match status.state:
        case "unfinished":
            hints.append(Hint("Go on with", f"resume {session}"))
            if not state.config.served:
                hints.append(Hint("Or take the files as they are with", f"changes apply {session}"))
        case "edited":
            hints.append(Hint("Take them in with", update))
        case "conflicting":
            hints.append(Hint("Have the agent resolve that with", update))
        case "diverged":
            hints.append(Hint("Put it on top of that with", update))
        case "failing" if status.failing:
            hints.append(Hint("Have the agent fix that with", update))
        case "failing":
            hints.append(Hint("Send it back with", f'changes revise {session} "what to do"'))
        case "merged" if action == "revise":
            hints.append(Hint("To build on it", f'resume {session} "what to do next"'))
        case "merged" if action == "reject":
            hints.append(Hint("Undo it with `git revert`, or have the agent do so", f'resume {session} "Revert this"'))
        case "rejected":
            hints.append(Hint("Take that back with", f"changes reopen {session}"))
    if action == "merge" and status.state in FORCED_MERGES and not state.config.served:
        lead = "To merge only the agent's" if status.state == "edited" else "To take it all the same"
        hints.append(Hint(lead, f"changes merge {session} --force"))
    return hints
