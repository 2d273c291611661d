"""Documents in collections and in messages, as a model and a user of the command see them."""

import asyncio
import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import apsw
import pytest

from tackroom.core.errors import UsageError
from tackroom.retrieval.documents import reader
from tackroom.retrieval.knowledge import storage
from tackroom.retrieval.knowledge.indexing import add
from tackroom.retrieval.knowledge.library import OpenLibrary
from tackroom.retrieval.knowledge.sources import find_sources
from tackroom.sessions.attachments import Supplied, attached, attached_off_loop
from tackroom.testing import call, say
from tests.support.command import tackroom
from tests.support.documents import SCAN, handbook, pdf
from tests.support.repos import write_files
from tests.support.sessions import results, scripted

pytestmark = pytest.mark.slow

PAGE = "<style>p {color: red}</style><h1>Geb&uuml;hren</h1><p>Five euros"


def cited(home, docs, query, name="docs"):
    with closing(OpenLibrary(home, [name], docs)) as library:
        return [each.citation for each in library.find(query, 8)]


def test_the_command_and_the_model_are_told_the_page(tmp_path):
    files = {"terms.pdf": pdf("Welcome", "Refunds take ten days", SCAN), "old.doc": b"\0", "~$rms.docx": b"\0"}
    docs = write_files(tmp_path / "docs", files | {"readme.doc": "plain words"})
    said = tackroom(docs, "knowledge", "add", "docs", ".", code=0).out
    assert "Skipped old.doc: .doc files are not read" in said and "Note on terms.pdf: pages with pictures" in said
    assert "3 passages from 2 files" in said and "~$" not in said
    assert tackroom(docs, "knowledge", "search", "docs", "refund", code=0).out.startswith("terms.pdf, page 2\n")
    (found,) = json.loads(tackroom(docs, "knowledge", "search", "docs", "refund", "--json", code=0).out)
    assert (found["location"], found["first_line"]) == ("page 2", 0)
    agent, model = scripted(call("lookup", query="refunds"), say("Ten days."), knowledge=["docs"])
    agent.run("Go")
    assert 'terms.pdf, page 2">\nRefunds take ten days\n' in results(model)[-1]


def test_a_collection_of_format_1_opens_and_its_html_and_csv_are_read_again(home, tmp_path):
    files = {"fees.html": PAGE, "rates.csv": "Land,Rate\nNorway,25", "a.md": "apple"}
    docs = write_files(tmp_path / "docs", files)
    (home / "knowledge").mkdir(parents=True)
    with closing(apsw.Connection(str(home / "knowledge/docs.sqlite"))) as old:
        old.execute(storage._TABLES)
        old.execute("INSERT INTO folders VALUES (?1, ?1)", (str(docs),))
        for file, source in enumerate(find_sources(docs, home), start=1):
            text = files[Path(source.path).name]
            old.execute("INSERT INTO files VALUES (?, ?, ?, 'digest', NULL)", (file, source.path, source.stamp))
            old.execute("INSERT INTO passages VALUES (?, NULL, 1, 1, ?)", (file << 16, text))
            old.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (file << 16, text))
    assert sorted(cited(home, docs, "apple color Norway")) == ["a.md:1", "fees.html:1", "rates.csv:1"]
    assert add(home, "docs").changed == 2
    assert sorted(cited(home, docs, "apple color Norway")) == ["a.md:1", "rates.csv, row 2"]
    assert cited(home, docs, "Gebühren") == ['fees.html, section "Gebühren"']


def test_without_the_extra_each_file_is_named_and_is_read_once_it_is_there(home, tmp_path, monkeypatch):
    """A module that does not exist stands in for the missing extra."""
    docs = write_files(tmp_path / "docs", {"a.pdf": pdf("apple"), "b.csv": "Fruit\nbanana"})
    page = write_files(tmp_path / "site", {"fees.html": PAGE}) / "fees.html"
    with monkeypatch.context() as patch:
        patch.setattr(reader, "_MODULES", ("no_such_converter",))
        assert add(home, "docs", [docs]).contents.skipped == {str(docs / "a.pdf"): "it needs the `documents` extra"}
        assert "by no heading" in add(home, "site", [page]).contents.notes[str(page)]
        assert (cited(home, page.parent, "Gebühren", "site"), cited(home, page.parent, "color", "site")) == (
            ["fees.html"],
            [],
        )
        with pytest.raises(UsageError, match=r"a\.pdf: it needs the `documents` extra.\nRun: .*tackroom\[documents\]"):
            attached("Read it.", [docs / "a.pdf"])
        notes = []
        assert PAGE in attached("Read it.", [page], notes.append).text and "tackroom[documents]" in notes[0]
    assert cited(home, docs, "apple banana") == ["b.csv, row 2"]
    assert add(home, "docs").added == 1
    monkeypatch.setattr(reader, "_MODULES", ("no_such_converter",))
    assert add(home, "docs").removed == 0 and cited(home, docs, "apple") == ["a.pdf, page 1"]


async def test_a_document_is_attached_as_text_with_its_places_while_the_loop_runs():
    files = [Supplied("download", pdf("One", SCAN)), Supplied("a.docx", handbook())]
    files += [Supplied("a.html", PAGE.encode(), verbatim=True), Supplied("a.csv", "a;b\n1;2".encode("utf-16"))]
    notes = []
    reading = asyncio.ensure_future(attached_off_loop("Read them.", files, notes.append))
    await asyncio.sleep(0)
    assert not reading.done()
    text = (await reading).text
    assert "as with OCRmyPDF.]\n[page 1]\nOne\n</attached>" in text and '[section "Refunds / Abroad"]' in text
    assert PAGE in text and "| a | b |\n| 1 | 2 |" in text
    assert len(notes) == 1 and notes[0].startswith("download: pages with pictures")


def test_a_document_with_too_much_text_for_a_message_is_refused():
    with pytest.raises(UsageError, match=r"its text is over 1 MiB.*knowledge collection"):
        attached("Read it.", [Supplied("a.pdf", pdf(*["word " * 2000] * 120))])


def test_reading_and_searching_documents_imports_neither_the_converter_nor_the_embeddings_extra(tmp_path):
    docs = write_files(tmp_path, {"a.pdf": pdf("apple")})
    program = (
        "import sys; from tackroom.retrieval.knowledge import indexing, library; "
        "from tackroom.sessions.attachments import attached; "
        "print(attached('Go', ['a.pdf']).text, {'docling', 'pypdfium2', 'numpy', 'onnxruntime'} & sys.modules.keys())"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=docs, text=True)
    assert printed.endswith("apple\n</attached> set()\n")
