import socket
from contextlib import closing
from datetime import date

import pytest

from tackroom.retrieval.documents import limits
from tackroom.retrieval.documents import reader as reader_module
from tackroom.retrieval.documents.content import ConverterUnavailable, UnreadableDocument
from tackroom.retrieval.documents.formats import format_of
from tackroom.retrieval.documents.reader import DocumentReader
from tackroom.retrieval.knowledge.chunking import LONGEST
from tackroom.retrieval.knowledge.document_chunking import cut_document
from tests.support.documents import SCAN, deck, handbook, pdf, repacked, workbook

pytestmark = pytest.mark.slow

COMPOUND_FILE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(504)
SMALL = {"A": [["a", "b"], [1, 2]]}


@pytest.fixture(scope="module")
def read():
    with closing(DocumentReader()) as reader:
        yield lambda name, data: reader.read(format_of(name, data), data)


def passages(document):
    return [(chunk.location, chunk.text) for chunk in cut_document(document)]


def test_a_pdf_keeps_its_pages_and_names_those_that_are_scans(read):
    document = read("a.pdf", pdf("Gebühren", "", SCAN, "Last"))
    assert passages(document) == [("page 1", "Gebühren"), ("page 4", "Last")]
    assert [note.partition(".")[0] for note in document.notes] == ["pages with pictures and no text are left out (3)"]


def test_a_word_file_keeps_its_headings_and_has_its_tracked_changes_accepted(read):
    assert passages(read("a.docx", handbook())) == [
        ('section "Refunds"', "## Refunds\n\nThey take ten days, without a ~~small~~ fee_code."),
        ('section "Refunds / Abroad"', "| Country | Fee |\n| Norway | 5 |"),
        ("headers and footers", "Internal"),
    ]


def test_text_that_was_moved_with_changes_tracked_is_in_its_new_place(read):
    moved = repacked(repacked(handbook(), replace=(b"<w:ins ", b"<w:moveTo ")), replace=(b"</w:ins>", b"</w:moveTo>"))
    assert "They take ten days" in read("a.docx", moved).as_text()


def test_slides_are_numbered_as_they_are_shown_and_have_their_notes(read):
    document = read("a.pptx", deck())
    assert passages(document) == [("slide 1", "# Welcome"), ("slide 2", "# Roadmap\n\nNotes: Thank the auditors")]
    assert document.notes == ["its hidden slides are left out (4)"]


def test_a_sheet_has_its_values_as_they_are_shown(read):
    values = ["007", (1067, "00000"), (0.075, "0.0%"), date(2026, 3, 1), (1234.5, '#,##0.00 "€"'), "=1+1", "=2+2"]
    data = workbook({"Prices": [["List"], [], [*"abcdefg"], values], "Old": [["secret"]]}, hidden=["Old"])
    document = read("a.xlsx", repacked(data, replace=(b"<f>1+1</f>", b"<f>1+1</f><v>2.0000000000000004</v>")))
    assert passages(document) == [
        ('sheet "Prices"', "List"),
        (
            'sheet "Prices", row 4',
            "| a | b | c | d | e | f | g |\n| 007 | 01067 | 7.5% | 2026-03-01 | 1,234.50 € | 2.0 |  |",
        ),
    ]
    assert [note.partition(".")[0] for note in document.notes] == [
        "its hidden sheets are left out (Old)",
        "formulas that have no saved result are left out",
    ]


def test_rows_keep_their_header_across_gaps_and_a_second_table_has_its_own(read):
    rows = [["Sales"], ["Region", "2025", None, "2026"], [None, "H1", "H2", "H1", "H2"], ["North", 1, 2, 3, 4], []]
    rows += [["South", 5, 6, 7, 8], [], ["Person", "Bonus"], ["Ann", 9]]
    document = read("a.xlsx", workbook({"A": rows}, merged=["A1:E1", "A2:A3", "B2:C2", "D2:E2"]))
    assert passages(document) == [
        ('sheet "A"', "Sales"),
        (
            'sheet "A", rows 4-6',
            "| Region | 2025 H1 | 2025 H2 | 2026 H1 | 2026 H2 |\n| North | 1 | 2 | 3 | 4 |\n| South | 5 | 6 | 7 | 8 |",
        ),
        ('sheet "A", row 9', "| Person | Bonus |\n| Ann | 9 |"),
    ]


def test_a_workbook_that_names_a_drawing_which_it_lacks_is_read(read):
    relationships = (
        '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships"><Relationship Id="r" '
        'Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/drawing" '
        'Target="../drawings/drawing1.xml"/></Relationships>'
    )
    data = repacked(workbook(SMALL), add={"xl/worksheets/_rels/sheet1.xml.rels": relationships})
    assert passages(read("a.xlsx", data)) == [('sheet "A", row 2', "| a | b |\n| 1 | 2 |")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "windows-1252"])
def test_html_is_the_text_that_a_reader_sees(read, encoding):
    page = (
        f'<meta charset="{encoding.removesuffix("-sig")}"><style>p {{color: red}}</style><script>track()</script>'
        "<p>Größe<h1>Ge&shy;b&uuml;hren</h1><p>5 € per <b>10<sup>6</sup></b><p hidden>draft</p><!-- remark -->"
        "<table><tr><th>Land<th>Satz<tr><td>DE<td><s>7</s> 19</table>"
    )
    assert passages(read("a.html", page.encode(encoding))) == [
        (None, "Größe"),
        ('section "Gebühren"', "# Gebühren\n\n5 € per 10^6"),
        ('section "Gebühren"', "| Land | Satz |\n| DE | ~~7~~ 19 |"),
    ]


def test_a_definition_that_holds_a_list_keeps_its_paragraphs(read):
    page = b"<dl><dt>Fees<dd><p>These apply:</p><dl><dt>Post<dd>5</dl><p>No others do.</p></dl>"
    assert read("a.html", page).as_text().split("\n\n") == ["Fees", "These apply:", "Post", "5", "No others do."]


def test_nothing_that_a_page_links_to_is_fetched(read, tmp_path):
    (tmp_path / "other.html").write_text("<p>private")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.png"
        page = f'<link rel=stylesheet href="{url}"><p>Text</p><img src="{url}"><iframe src="{tmp_path}/other.html">'
        assert read("a.html", page.encode()).as_text() == "Text"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("data", "row"),
    [
        ('Name,Zip,Fee\nMüller,01067,"1,50"\n'.encode(), 2),
        ("\ufeffName;Zip;Fee\r\nMüller;01067;1,50\r\n;;\r\n".encode(), 2),
        ("sep=;\r\nName;Zip;Fee\r\nMüller;01067;1,50".encode("cp1252"), 2),
        ("Name\tZip\tFee\r\nMüller\t01067\t1,50\r\n".encode("utf-16"), 2),
        ("Fees, by name\nExported;2026-03-01\n\nName;Zip;Fee\n\nMüller;01067;1,50".encode(), 6),
    ],
)
def test_a_csv_is_the_same_however_it_was_saved(read, data, row):
    assert passages(read("a.csv", data))[-1] == (f"row {row}", "| Name | Zip | Fee |\n| Müller | 01067 | 1,50 |")


def test_a_stray_quote_or_a_missing_name_loses_no_row(read):
    document = read("a.csv", b',size\n0,"5 inch\n1,6 inch\n')
    assert passages(document) == [("rows 2-3", '|  | size |\n| 0 | "5 inch |\n| 1 | 6 inch |')]
    assert document.notes == ["a quote is out of place in line 2, so some cells may be split wrongly"]


@pytest.mark.parametrize(
    ("line", "cells"),
    [('"Lamp, big" ,5', ["Lamp, big", "5"]), ('"Big" lamp,5', ['"Big" lamp', "5"]), ('"Lamp,5', ['"Lamp', "5"])],
)
def test_a_stray_quote_leaves_the_other_rows_as_they_are(read, line, cells):
    text = f'Item,Price\n"Bed,\nsoft",4\n{line}\nMat,6\n"Desk,\noak",7\n'
    (table,) = read("a.csv", text.encode()).sections
    assert table.rows == [["Bed, soft", "4"], cells, ["Mat", "6"], ["Desk, oak", "7"]]


@pytest.mark.parametrize("row", ["Bo,n/a,200", "Bo,2,200,moved"])
def test_an_odd_row_after_a_gap_is_not_taken_for_a_header(read, row):
    (table,) = read("a.csv", f"Name,Phone,Zip\nAl,1,100\n\n{row}\nCy,3,300\n".encode()).sections
    assert (table.columns[:3], table.row_numbers) == (["Name", "Phone", "Zip"], [2, 4, 5])


def test_a_second_table_may_have_years_for_names(read):
    tables = read("a.csv", b"Name,Age,Pay\nAl,1,100\n\nRegion,Shops,2026\nNorth,3,300\n").sections
    assert [table.columns for table in tables] == [["Name", "Age", "Pay"], ["Region", "Shops", "2026"]]


def test_each_passage_of_a_table_has_its_column_names(read):
    rows = [f"item{number},short" for number in range(300)]
    *short, first, second = passages(read("a.csv", "\n".join(["Item,Remark", *rows, "big," + "word " * 400]).encode()))[
        :-1
    ]
    assert len(short) > 3 and all(text.startswith("| Item | Remark |\n") and len(text) <= LONGEST for _, text in short)
    assert [line for _, text in short for line in text.split("\n")[1:]] == [f"| item{n} | short |" for n in range(300)]
    assert first == ("row 302", "Item: big") and second[0] == "row 302" and second[1].startswith("Remark: word word")


@pytest.mark.parametrize(
    ("name", "make", "why"),
    [
        ("a.pdf", lambda: pdf("Text", encrypted=True), "it is encrypted"),
        ("a.docx", lambda: COMPOUND_FILE + "EncryptedPackage".encode("utf-16-le"), "it is encrypted"),
        ("a.doc", lambda: COMPOUND_FILE, r"\.doc files are not read. Save it as \.docx"),
        ("a.XLS", lambda: COMPOUND_FILE, r"Save it as \.xlsx"),
        ("a.pdf", lambda: pdf(SCAN), "it is a scan, and has no text. Run OCR"),
        ("a.pdf", lambda: b"<html>Please log in", "it is damaged, or not what its name says"),
        ("a.docx", lambda: handbook()[:5000], "it is damaged"),
        ("a.xlsx", lambda: b"", "it is empty"),
        ("a.html", lambda: b"<script>render()</script>", "it has no text"),
        ("a.pdf", lambda: bytes(limits.MAX_FILE_BYTES + 1), "it is over 64 MiB"),
        ("a.pdf", lambda: pdf(*[""] * 5001), "it has over 5,000 pages"),
        ("a.docx", lambda: repacked(handbook(), add={"a.xml": bytes(65 * 2**20)}), "unpacks to over 64 MiB of XML"),
        (
            "a.xlsx",
            lambda: repacked(workbook(SMALL), replace=(b"</sheetData>", b'<row s="1"/>' * 10**6 + b"</sheetData>")),
            "over 500,000 cells, counting empty ones",
        ),
        ("a.csv", lambda: b"a," * 5000 + b"\n" + b"a\n" * 1000, "it has over 5,000,000 cells"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(read, name, make, why):
    with pytest.raises(UnreadableDocument, match=why):
        read(name, make())


def test_a_parser_is_stopped_when_its_time_is_up():
    with closing(DocumentReader(seconds=0)) as reader, pytest.raises(ConverterUnavailable, match="took over 0 s"):
        reader.read("pdf", pdf("Text"))


def test_the_converter_needs_no_posix_module_and_no_home_directory(monkeypatch):
    """Without `pwd`, Python finds a home as on Windows, or for a container's unnamed user: by the environment alone."""
    without = "import sys; sys.modules.update(dict.fromkeys(['pwd', 'grp', 'fcntl', 'resource', 'termios']))"
    monkeypatch.setattr(reader_module, "_START", f"{without}; {reader_module._START}")
    with closing(DocumentReader()) as reader:
        assert reader.read("html", b"<p>Text").as_text() == "Text"


def test_a_converter_that_fails_as_it_loads_is_not_blamed_on_the_file(monkeypatch, tmp_path):
    (tmp_path / "pypdfium2.py").write_text("raise OSError('no library')")
    monkeypatch.syspath_prepend(tmp_path)
    with closing(DocumentReader()) as reader, pytest.raises(ConverterUnavailable, match=r"loaded \(no library\)"):
        reader.read("pdf", pdf("Text"))


def test_a_converter_that_has_died_is_replaced():
    with closing(DocumentReader()) as reader:
        reader.read("pdf", pdf("One"))
        reader._process.kill()
        reader._process.wait()
        assert reader.read("pdf", pdf("Two")).as_text() == "[page 1]\nTwo"
