"""Arguments and flags that several commands share."""

import json
import sys
from collections.abc import Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from tackroom.cli.render.output import Printer
from tackroom.cli.server_url import chosen_server
from tackroom.core.errors import UsageError
from tackroom.core.util.home import tackroom_home
from tackroom.core.util.text import decode_text
from tackroom.core.util.units import parse_usd

if TYPE_CHECKING:
    from tackroom.journal.storage.database import Database
    from tackroom.journal.storage.store import Store
    from tackroom.runtime.git.project import Project

T = TypeVar("T")
_STDIN_BYTES = 16 * 2**20


def _complete_session(incomplete: str) -> list[str]:
    newest = (
        [] if chosen_server() else wait(open_store(recover=False).index.newest(project=None, before=None, limit=50))
    )
    return [name for name in ("last", *newest) if name.startswith(incomplete)]


def _complete_pending(incomplete: str) -> list[str]:
    from tackroom.sessions.queries import list_pending

    items = [] if chosen_server() else wait(list_pending(open_store(recover=False)))
    return [item.id for item in items if item.id.startswith(incomplete)]


Session = Annotated[
    str, typer.Argument(metavar="ID", help="A session's id, its start, or `last`.", autocompletion=_complete_session)
]
Sessions = Annotated[
    list[str],
    typer.Argument(
        metavar="ID", help="Each is a session's id, its start, or `last`.", autocompletion=_complete_session
    ),
]
Item = Annotated[str, typer.Argument(metavar="P", help="A pending item's id.", autocompletion=_complete_pending)]
Json = Annotated[bool, typer.Option("--json", help="Print JSON alone on stdout.")]
Repo = Annotated[Path | None, typer.Option(metavar="DIR", help="The project. By default, the one that you are in.")]
OnlyRepo = Annotated[Path | None, typer.Option("--repo", metavar="DIR", help="Only this project's.")]
Server = Annotated[
    str | None, typer.Option(metavar="URL", help="Do it on this server (TACKROOM_SERVER), with TACKROOM_TOKEN.")
]
Context = Annotated[
    str | None,
    typer.Option(metavar="VALUE", help="Only those of a Python agent's sessions with this context: text, or JSON."),
]
ProjectName = Annotated[str | None, typer.Option("--project", metavar="NAME", help="One of the server's projects.")]
ManifestFile = Annotated[Path | None, typer.Option("--manifest", metavar="FILE", help="In place of tackroom.yaml.")]
AgentName = Annotated[str | None, typer.Option("--agent", metavar="NAME", help="One of the manifest's agents.")]
ModelName = Annotated[
    str | None, typer.Option("--model", metavar="PROVIDER:NAME", help="Such as anthropic:NAME, openai:NAME or local.")
]
SandboxKind = Annotated[
    str | None,
    typer.Option(
        "--sandbox", metavar="NAME", help="bwrap, docker, kubernetes, e2b or daytona. `none` runs on this machine."
    ),
]
Image = Annotated[str | None, typer.Option(metavar="NAME", help="Run in a container of this image.")]
Effort = Annotated[
    str | None, typer.Option("--effort", metavar="LEVEL", help="How much the model reasons, such as low or high.")
]
Attach = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="An image, text or document for the message. Repeatable.")
]
Dirty = Annotated[bool, typer.Option("--dirty", help="Start from your uncommitted work too.")]
Base = Annotated[
    str | None,
    typer.Option(metavar="REV", help="Start from this branch or commit. A branch is then the change's target."),
]
Branch = Annotated[str | None, typer.Option(metavar="NAME", help="The change's branch. By default, tackroom/ID.")]
Commit = Annotated[
    str | None, typer.Option(metavar="SHA", help="Only if the change is still this commit, as in `changes show`.")
]
Limit = Annotated[int, typer.Option(min=1, max=10**9, metavar="N", help="At most this many.")]
Before = Annotated[str | None, typer.Option(metavar="ID", help="Only those older than this one.")]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Whose answer this is. By default, your login name.")]


def wait(work: Coroutine[Any, Any, T]) -> T:
    import asyncio

    return asyncio.run(work)


def open_store(*, recover: bool = True) -> "Store":
    """Open this machine's store. With `recover`, first finish or undo what a killed command has left half done."""
    from tackroom.sessions import opening
    from tackroom.sessions.review.recovery import has_unfinished_reviews, recover_reviews

    # A fleet that is half configured is refused by every command, and not only by those that would use it.
    opening.temporal_address()
    store = opening.open_store(tackroom_home(), opening.database_url())
    if recover and has_unfinished_reviews(store):
        wait(recover_reviews(store, Printer(stderr=True).note))
    return store


def home_and_database() -> tuple[Path, "Database | None"]:
    """The home directory and any shared database, for memory and knowledge. On one machine they need no journal."""
    from tackroom.sessions.opening import database_url

    return tackroom_home(), open_store().shared if database_url() else None


def project_of(repo: Path | None) -> "Project":
    from tackroom.runtime.git.project import find_project

    return find_project(repo or Path())


def total_budget(text: str | None) -> float | None:
    """The `--budget` of a command that runs many sessions."""
    from tackroom.core.config.agent import Limits

    return None if text is None else Limits(parse_usd(text)).budget


def json_object(text: str, what: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f'{what} is not JSON: {error}. Quote it for your shell, as in \'{{"name": "value"}}\'.'
        ) from None
    if not isinstance(value, dict):
        raise UsageError(f'{what} must be a JSON object, as in \'{{"name": "value"}}\'.')
    return value


def message_of(text: str) -> str:
    """The text itself, or for `-` all of stdin."""
    if text != "-":
        return text
    data = sys.stdin.buffer.read(_STDIN_BYTES + 1)
    if len(data) > _STDIN_BYTES:
        raise UsageError(
            f"stdin holds over {_STDIN_BYTES // 2**20} MiB. Put it in a file, and name the file in the task."
        )
    try:
        return decode_text(data).replace("\r\n", "\n").strip()
    except UnicodeDecodeError:
        raise UsageError("What came on stdin is not UTF-8 text. Save it as UTF-8.") from None


def input_of(given: str) -> Any:
    """JSON, or after `@` the file that holds it."""
    from pydantic_core import from_json

    text = given
    what = "--input"
    if given == "@-":
        text = message_of("-")
        what = "What came on stdin"
    elif given.startswith("@"):
        what = given[1:]
        try:
            with Path(what).expanduser().open("rb") as file:
                data = file.read(_STDIN_BYTES + 1)
            if len(data) > _STDIN_BYTES:
                raise UsageError(f"{what} is over {_STDIN_BYTES // 2**20} MiB. Put it in the project, and name it.")
            text = decode_text(data)
        except OSError as error:
            raise UsageError(f"Cannot read {what}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise UsageError(f"{what} is not UTF-8 text. Save it as UTF-8.") from None
    try:
        value = from_json(text.encode(errors="replace"), allow_inf_nan=False)
    except ValueError as error:
        hint = "" if given.startswith("@") else """ Quote it, as in '{"name": "value"}', or give a file as @FILE."""
        raise UsageError(f"{what} is not JSON: {error}.{hint}") from None
    if value is None:
        raise UsageError(f"{what} is null. Give a value, or leave --input out.")
    return value


async def until_terminated(work: "Coroutine[Any, Any, int]") -> int:
    """The exit code of work in a throwaway sandbox. A signal to end cancels it, so that it still cleans up."""
    import asyncio

    from tackroom.core.util.signals import on_signals

    task = asyncio.current_task()
    assert task

    def end(_: int) -> None:
        # A terminal that closes sends its signal twice, and the second must not cut the cleaning up short.
        if not task.cancelling():
            task.cancel()

    on_signals("SIGTERM SIGHUP", end, unless_ignored=True)
    try:
        return await work
    except asyncio.CancelledError:
        return 130


def context_filter(given: str | None) -> str | None:
    """A `--context` as JSON. What is not JSON is text, so a user's name needs no quotes."""
    if given is None:
        return None
    try:
        json.loads(given)
    except (ValueError, RecursionError):
        return json.dumps(given)
    return given
