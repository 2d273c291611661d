"""`memory`: listing, editing, deleting and exporting agents' memories."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tackroom.cli import options as o
from tackroom.cli.render.output import Printer, one_line, print_json
from tackroom.cli.services import locate
from tackroom.core.errors import Hint, UsageError
from tackroom.core.util.text import UTF8_BOM, shell_word

if TYPE_CHECKING:
    from tackroom.retrieval.memory.storage import AnyMemoryStore

app = typer.Typer(help="What agents remember from one session to the next.", no_args_is_help=True)

Everywhere = Annotated[bool, typer.Option("--all", help="Of every project, and of agents that have none.")]
OnlyAgent = Annotated[str | None, typer.Option("--agent", metavar="NAME", help="Only this agent's.")]


@app.command("list")
def list_memories(
    repo: o.Repo = None,
    agent: OnlyAgent = None,
    everywhere: Everywhere = False,
    limit: o.Limit = 50,
    before: o.Before = None,
    as_json: o.Json = False,
) -> None:
    """List this project's memories, newest first, each with the session that wrote it."""
    found = _store().newest(_project(repo, everywhere), agent, before=before, limit=limit)
    if as_json:
        print_json(found)
    elif found:
        header = ["ID", "WRITTEN", "SESSION", "AGENT", "TEXT"]
        rows = [[memory.id, memory.written[:10], memory.session, memory.agent, memory.text] for memory in found]
        if everywhere:
            header.insert(-1, "PROJECT")
            for row, memory in zip(rows, found, strict=True):
                row.insert(-1, memory.project or "-")
        Printer().table(header, rows)
    else:
        Printer().line("There are no memories." if everywhere else "There are no memories here. --all shows others.")


@app.command()
def edit(
    name: Annotated[str, typer.Argument(metavar="ID", help="A memory's id, or its start.")],
    text: Annotated[str | None, typer.Argument(help="The new text; - reads stdin. Without it, your editor.")] = None,
    as_json: o.Json = False,
) -> None:
    """Change a memory's text."""
    store = _store()
    old = store.get(name)
    memory = store.edit(old.id, _in_editor(old.text) if text is None else o.message_of(text))
    if as_json:
        print_json(memory)
    else:
        Printer().line(f"{memory.id} now says: {memory.text}")


@app.command()
def forget(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="Memories' ids, or their starts.")
    ] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="All that this session wrote.")] = None,
    repo: o.Repo = None,
    as_json: o.Json = False,
) -> None:
    """Delete memories."""
    if not names and session is None:
        raise UsageError("Name the memories to forget, or a --session.", Hint("See them with", "memory list"))
    store = _store()
    written = []
    if session is not None:
        # A memory may outlive its session, which the journal can then no longer find.
        written = store.newest(session=session) or store.newest(session=locate(session, repo)[1])
    forgotten = store.forget([*(names or ()), *(memory.id for memory in written)])
    if as_json:
        print_json(forgotten)
        return
    for line in [f"Forgot {m.id}: {one_line(m.text, 80)}" for m in forgotten] or ["That session has no memories."]:
        Printer().line(line)


@app.command()
def export(
    repo: o.Repo = None, agent: OnlyAgent = None, everywhere: Everywhere = False, as_json: o.Json = False
) -> None:
    """Print this project's memories in full, oldest first, as JSON Lines. With --json, as one list."""
    found = _store().newest(_project(repo, everywhere), agent)[::-1]
    if as_json:
        print_json(found)
        return
    for memory in found:
        print_json(memory, indent=None)


def _store() -> "AnyMemoryStore":
    from tackroom.sessions.assembly.retrieval import memory_of

    return memory_of(*o.home_and_database())


def _project(repo: Path | None, everywhere: bool) -> str | None:
    from tackroom.core.config.agent import project_key
    from tackroom.runtime.git.project import with_family
    from tackroom.sessions.opening import database_url

    if everywhere:
        return None
    project = with_family(o.project_of(repo)) if database_url() else o.project_of(repo)
    return project_key(str(project.root), project.identity)


def _in_editor(text: str) -> str:
    import subprocess
    import tempfile

    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError("There is no terminal for an editor. Give the new text after the id, or - to read stdin.")
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with tempfile.TemporaryDirectory(prefix="tackroom-") as directory:
        file = Path(directory, "memory.txt")
        file.write_text(text + "\n", encoding="utf-8")
        if subprocess.run(f"{editor} {shell_word(str(file))}", shell=True).returncode:
            raise UsageError(f"The editor `{editor}` failed, so nothing was changed. Set $EDITOR, or give the text.")
        return file.read_text(encoding=UTF8_BOM, errors="replace")
