"""`knowledge`: managing and searching the collections for retrieval (RAG)."""

from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tackroom.cli import options as o
from tackroom.cli.render.output import Printer, print_json
from tackroom.core.errors import TackroomError
from tackroom.core.util.text import plural

if TYPE_CHECKING:
    from tackroom.retrieval.knowledge.indexing import Contents, Update
    from tackroom.retrieval.knowledge.storage import Collection

app = typer.Typer(help="Collections of documents for retrieval (RAG).", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The collection.")]
Directories = Annotated[list[Path] | None, typer.Argument(metavar="[DIR]...", help="Directories, or single files.")]
_SKIPS_SHOWN = 50


@app.command()
def add(
    name: Name,
    folders: Directories = None,
    private: Annotated[bool, typer.Option("--private", help="Encrypt it with $TACKROOM_KNOWLEDGE_KEY.")] = False,
    embeddings: Annotated[
        bool, typer.Option("--embeddings", help="Also find by meaning. Downloads a model of 90 MB.")
    ] = False,
    embedding_model: Annotated[
        str | None, typer.Option(metavar="HUB_ID|DIR", help="As --embeddings, with this ONNX model.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Index directories of text, code, PDF, Office, HTML and CSV files. With none, bring the collection up to date."""
    from tackroom.retrieval.knowledge import indexing

    console = Printer(stderr=True).console
    with (
        console.status("Looking for files") if console.is_terminal else nullcontext() as status,
        _changing(name) as home,
    ):
        update = indexing.add(
            home,
            name,
            folders or (),
            private=private,
            embeddings=embeddings,
            model=embedding_model,
            on_file=lambda done, of: status.update(f"Indexing file {done + 1:,} of {of:,}") if status else None,
        )
    _report(update, as_json, update.contents.skipped, update.contents.notes)


@app.command()
def search(
    name: Name,
    query: Annotated[list[str], typer.Argument(metavar="QUERY", help="Plain words.")],
    limit: o.Limit = 8,
    as_json: o.Json = False,
) -> None:
    """Search a collection, and print the best passages with their files and their lines, pages or places."""
    from tackroom.retrieval.knowledge.library import OpenLibrary

    with closing(OpenLibrary(_reading([name]), [name], None if as_json else Path.cwd())) as library:
        found = library.find(" ".join(query), limit)
    if as_json:
        print_json(found)
        return
    printer = Printer()
    for passage in found:
        printer.line((passage.citation, "bold cyan"))
        printer.line("".join(f"    {line}".rstrip() + "\n" for line in passage.text.split("\n")))
    if not found:
        printer.line("No passage matches.")


@app.command("list")
def list_collections(as_json: o.Json = False) -> None:
    """List every collection, with its size and its directories."""
    from tackroom.retrieval.knowledge.indexing import contents_of
    from tackroom.retrieval.knowledge.storage import collections

    found = []
    for collection in collections(_reading(None)):
        try:
            found.append(_facts(collection, contents_of(collection)) | {"error": None})
        except TackroomError as error:
            found.append(_facts(collection, None) | {"error": str(error)})
    if as_json:
        print_json(found)
    elif found:
        Printer().table(("NAME", "KIND", "FILES", "PASSAGES", "DIRECTORIES"), [*map(_row, found)])
    else:
        Printer().line("There are no collections.")
        Printer().suggest(("knowledge add NAME DIR", "make one"))


@app.command()
def remove(name: Name, folders: Directories = None, as_json: o.Json = False) -> None:
    """Take directories out of a collection. With none, delete the collection. Your files stay."""
    from tackroom.retrieval.knowledge import indexing

    with _changing(name) as home:
        update = indexing.remove(home, name, folders or ())
    if folders:
        _report(update, as_json, {}, {})
    elif as_json:
        print_json({"name": update.collection.name, "deleted": True})
    else:
        Printer().line(f"Deleted the collection {update.collection.name}.")


def _reading(names: list[str] | None) -> Path:
    from tackroom.sessions.assembly.retrieval import knowledge_home

    return knowledge_home(*o.home_and_database(), names)


def _changing(name: str) -> AbstractContextManager[Path]:
    home, shared = o.home_and_database()
    if shared is None:
        return nullcontext(home)
    from tackroom.sessions.storage.knowledge import changing

    return changing(home, shared, name)


def _facts(collection: "Collection", contents: "Contents | None") -> dict[str, Any]:
    keys = {"folders": "folders", "files": "files", "passages": "passages", "embedding_model": "model"}
    inside = {key: getattr(contents, field) if contents else None for key, field in keys.items()}
    return {"name": collection.name, "private": collection.private, **inside}


def _row(facts: dict[str, Any]) -> tuple[str, ...]:
    kind = "private" if facts["private"] else "plain"
    if facts["embedding_model"]:
        kind += ", embeddings"
    if facts["error"]:
        return facts["name"], kind, "-", "-", facts["error"]
    return facts["name"], kind, str(facts["files"]), str(facts["passages"]), ", ".join(facts["folders"])


def _report(update: "Update", as_json: bool, skipped: dict[str, str], notes: dict[str, str]) -> None:
    from tackroom.retrieval.documents.formats import is_document_name
    from tackroom.retrieval.documents.reader import NEEDS_EXTRA, how_to_install

    def in_full(remark: str) -> str:
        return f"{remark}. {how_to_install()}" if remark.endswith(NEEDS_EXTRA) else remark

    contents = update.contents
    counts = {"added": update.added, "changed": update.changed, "removed": update.removed}
    if as_json:
        skips = [{"path": path, "reason": in_full(reason)} for path, reason in skipped.items()]
        noted = [{"path": path, "note": in_full(note)} for path, note in notes.items()]
        print_json(_facts(update.collection, contents) | counts | {"skipped": skips, "notes": noted})
        return
    printer = Printer()
    for label, remarks in (("Skipped ", skipped), ("Note on ", notes)):
        # Documents come first, so that a directory of pictures does not bury them.
        for path, remark in sorted(remarks.items(), key=lambda each: not is_document_name(each[0]))[:_SKIPS_SHOWN]:
            printer.line((label, "yellow"), f"{path.removeprefix(f'{Path.cwd()}/')}: {remark}.")
        if len(remarks) > _SKIPS_SHOWN:
            printer.line((label, "yellow"), f"{len(remarks) - _SKIPS_SHOWN} more, which --json lists.")
    changes = ", ".join(f"{count} {what}" for what, count in counts.items() if count) or "no change"
    size = f"{plural(contents.passages, 'passage')} from {plural(contents.files, 'file')}"
    printer.line((update.collection.name, "bold"), f" has {size} ({changes}).")
    if waiting := sum(remark.endswith(NEEDS_EXTRA) for remark in (*skipped.values(), *notes.values())):
        printer.line((f"To read {plural(waiting, 'document')}, install the `documents` extra and add again.", "yellow"))
        printer.line(how_to_install())
