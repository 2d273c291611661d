"""The options of one run of an agent, and the request that they add up to."""

from collections.abc import Sequence
from typing import TypedDict, TypeVar

from tackroom.api.binding import Binding
from tackroom.api.deps import caller_of
from tackroom.api.streaming.owned import Drive
from tackroom.config.attempts import paired
from tackroom.config.overrides import Overrides
from tackroom.core.errors import UsageError, did_you_mean, require_types
from tackroom.core.workspace import BranchOptions
from tackroom.sessions.assembly.spec import Caller, RunCallbacks
from tackroom.sessions.attachments import Attachments, attached_off_loop
from tackroom.sessions.inputs import DEFAULT_TASK, with_input
from tackroom.sessions.result import Result
from tackroom.sessions.service import StartRequest

OutputT = TypeVar("OutputT")
_OPTIONAL_TEXT = (str, type(None))


class RunOptions(TypedDict, total=False):
    """The keyword arguments of `run`, `stream` and `start`."""

    input: object
    key: str | None
    deps: object
    context: object
    attach: Attachments
    attempts: int
    models: Sequence[str]
    guests: Sequence[str]
    read_only: bool
    base: str | None
    branch: str | None


def prepare_run(
    binding: Binding[OutputT],
    task: str | None,
    /,
    *,
    input: object = None,
    key: str | None = None,
    deps: object = None,
    context: object = None,
    attach: Attachments = (),
    attempts: int = 1,
    models: Sequence[str] = (),
    guests: Sequence[str] = (),
    read_only: bool = False,
    base: str | None = None,
    branch: str | None = None,
    **unknown: object,
) -> tuple[Caller, Drive[OutputT]]:
    """Check a run's options. Gives whom it is for, and a function that drives it."""
    for name in unknown:
        raise TypeError(f"A run has no argument '{name}'. {did_you_mean(name, RunOptions.__optional_keys__)}")
    if task is None and input is not None:
        task = DEFAULT_TASK
    caller = caller_of(deps, context)
    overrides = _run_overrides(attempts, models, guests, read_only)
    branches = _branches(binding, base, branch)

    async def drive(callbacks: RunCallbacks) -> Result[OutputT]:
        message = with_input(await attached_off_loop(task or "", attach), input)
        request = StartRequest(message, key=key, overrides=overrides, branches=branches)
        return binding.typed(await binding.service_for(caller).start(request, callbacks))

    return caller, drive


def _branches(binding: Binding[OutputT], base: str | None, branch: str | None) -> BranchOptions:
    require_types(base=(base, _OPTIONAL_TEXT), branch=(branch, _OPTIONAL_TEXT))
    if binding.spec.project is None and (base, branch) != (None, None):
        raise UsageError("base= and branch= are about a git repository. Give the Agent a repo=, or leave them out.")
    return BranchOptions(base=base, branch=branch)


def _run_overrides(attempts: int, models: Sequence[str], guests: Sequence[str], read_only: bool) -> Overrides:
    require_types(read_only=(read_only, bool))
    for argument, given in (("models", models), ("guests", guests)):
        # Any process may have to go on with an attempt, and only a name means the same in all of them.
        if not isinstance(given, list | tuple) or not all(isinstance(name, str) for name in given):
            raise UsageError(f"{argument}= takes a list of names. Give any other setting to the Agent itself.")
    if len(paired(attempts, models, guests)) > 1:
        return Overrides(attempts=attempts, models=tuple(models), guests=tuple(guests), read_only=read_only)
    if models or guests:
        raise UsageError("models= and guests= are for several attempts. Add attempts=, or set them on the Agent.")
    return Overrides(read_only=read_only)
