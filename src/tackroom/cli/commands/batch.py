"""`batch`: one session for each row of a file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tackroom.cli import options as o
from tackroom.cli import overrides as flags
from tackroom.cli.services import load_agent, load_app, only_limits, open_local_service
from tackroom.core.errors import UsageError

if TYPE_CHECKING:
    from tackroom.config.overrides import Overrides


@flags.with_flags(
    *flags.CONTRACT, *flags.AGENT, "budget_each", *flags.TURN_LIMITS, *flags.RULES, *flags.SANDBOX, "trust"
)
def batch(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="CSV with a header, or JSON Lines.")],
    *,
    task: Annotated[str | None, typer.Option(metavar="TEXT", help="{column} stands for a row's cell.")] = None,
    results: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write them here, as .csv, .tsv or .jsonl.")
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="Rows at once.")] = 4,
    budget: Annotated[str | None, typer.Option(metavar="USD", help="For all rows, over all runs.")] = None,
    retry: Annotated[
        bool, typer.Option("--retry", help="Also go on with rows that failed or were not accepted.")
    ] = False,
    app: Annotated[str | None, typer.Option(metavar="MODULE:ATTR", help="A Python agent or workflow.")] = None,
    attach: o.Attach = None,
    overrides: "Overrides",
    repo: o.Repo = None,
    dirty: o.Dirty = False,
    key: Annotated[str, typer.Option(metavar="K", help="Names this batch. A new one runs every row afresh.")] = "",
    as_json: o.Json = False,
) -> None:
    """Run a session for each row of a file. The same command again does only what is left."""
    from contextlib import closing

    from tackroom.cli.render.batch import BatchView
    from tackroom.core.util.ids import digest
    from tackroom.evals.batch.plan import BatchPlan
    from tackroom.evals.batch.results import require_writable
    from tackroom.evals.batch.running import Batch
    from tackroom.sessions.attachments import attached
    from tackroom.sessions.inputs import DEFAULT_TASK

    view = BatchView(results, as_json=as_json)
    total = o.total_budget(budget)
    if app is None:
        service = open_local_service(repo)
        spec = load_agent(service, overrides, view.note)
    else:
        has_other_flags = overrides != only_limits(overrides) or repo
        found = [] if has_other_flags else load_app(app)
        if len(found) != 1:
            raise UsageError(
                "--app names one agent or workflow, which brings its own model, project, rules and checks."
            )
        service = found[0]._binding.service
        spec = service.load_agent(overrides, view.note)
    on_resume = overrides.for_existing_session(spec.config)
    if task is None and spec.config.contract.input is None:
        raise UsageError('There is no task. Give one, as in: --task "Sort this ticket: {text}"')
    if results:
        require_writable(results, file)
    text = DEFAULT_TASK if task is None else o.message_of(task)
    with closing(
        BatchPlan(path=file, message=attached(text, attach or (), view.note), spec=spec, name=key, on_note=view.note)
    ) as plan:
        account = f"batch-{digest(repr((spec.owner, str(file.resolve()), text, key)))[:16]}"
        view.follow(
            Batch(
                service=service,
                spec=spec,
                plan=plan,
                account=account,
                overrides=on_resume,
                concurrency=concurrency,
                retry=retry,
                dirty=dirty,
                on_note=view.note,
            ),
            total,
        )
