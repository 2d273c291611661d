"""`batch`."""

from pathlib import Path
from typing import Annotated

import typer

from tackroom.cli import options as o
from tackroom.cli.agent_specs import changes_from, load_app, spec_from, with_limits
from tackroom.core.errors import UsageError


def batch(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="CSV with a header, or JSON Lines.")],
    task: Annotated[str | None, typer.Option(metavar="TEXT", help="{column} stands for a row's cell.")] = None,
    results: Annotated[Path | None, typer.Option(metavar="FILE", help="Write them here, as .csv or .jsonl.")] = None,
    concurrency: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="Rows at once.")] = 4,
    budget: Annotated[str | None, typer.Option(metavar="USD", help="For all rows, over all runs.")] = None,
    budget_each: Annotated[str | None, typer.Option(metavar="USD", help="For each row.")] = None,
    retry: Annotated[
        bool, typer.Option("--retry", help="Also go on with rows that failed or were not accepted.")
    ] = False,
    app: Annotated[str | None, typer.Option(metavar="MODULE:ATTR", help="A Python agent or workflow.")] = None,
    check: o.Check = None,
    protect: o.Protect = None,
    may_change: o.MayChange = None,
    attach: o.Attach = None,
    model: o.ModelName = None,
    effort: o.Effort = None,
    repo: o.Repo = None,
    manifest: o.ManifestFile = None,
    agent: o.AgentName = None,
    guest: o.Guest = None,
    guest_login: o.GuestLogin = None,
    max_steps: o.MaxSteps = None,
    timeout: o.Timeout = None,
    allow: o.Allow = None,
    ask: o.Ask = None,
    deny: o.Deny = None,
    sandbox: o.SandboxKind = None,
    image: o.Image = None,
    dirty: o.Dirty = False,
    key: Annotated[str, typer.Option(metavar="K", help="Names this batch. A new one runs every row afresh.")] = "",
    trust: o.Trust = False,
    as_json: o.Json = False,
) -> None:
    """Run a session for each row of a file. The same command again does only what is left."""
    from contextlib import closing
    from dataclasses import replace

    from tackroom.cli.render.batch import BatchView
    from tackroom.config.load import Flags
    from tackroom.config.overrides import Changes
    from tackroom.core.config.agent import Limits
    from tackroom.core.util.ids import digest
    from tackroom.evals.batch.plan import BatchPlan
    from tackroom.evals.batch.results import require_writable
    from tackroom.evals.batch.running import Batch
    from tackroom.sessions.attachments import attached
    from tackroom.sessions.inputs import DEFAULT_TASK

    view, total = BatchView(results, as_json=as_json), Limits(o.dollars(budget)).budget
    rules, changes = o.rules_of(allow, ask, deny), Changes(None, o.dollars(budget_each), max_steps, timeout)
    flags = Flags(manifest, agent, model, sandbox, tuple(check or ()), tuple(protect or ()), rules, trust, image)
    flags = replace(flags, guest=guest, guest_login=guest_login, may_change=tuple(may_change or ()))
    flags = replace(flags, effort=o.effort_of(effort))
    if app is None:
        spec = spec_from(store := o.open_store(), repo, flags, changes, view.note)
        changes = changes_from(flags, changes, spec)
    elif flags != Flags() or repo or len(found := load_app(app)) != 1:
        raise UsageError("--app names one agent or workflow, which brings its own model, project, rules and checks.")
    else:
        spec, store = with_limits(found[0]._binding.spec, changes), found[0]._binding.store
    if task is None and spec.config.contract.input is None:
        raise UsageError('There is no task. Give one, as in: --task "Sort this ticket: {text}"')
    if results:
        require_writable(results, file)
    text = DEFAULT_TASK if task is None else o.message_of(task)
    with closing(BatchPlan(file, attached(text, attach or (), view.note), spec, key, view.note)) as plan:
        account = f"batch-{digest(repr((spec.owner, str(file.resolve()), text, key)))[:16]}"
        view.follow(Batch(store, spec, plan, account, changes, concurrency, retry, dirty, view.note), total)
