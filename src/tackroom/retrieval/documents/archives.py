"""Checking an Office file's ZIP archive before a parser sees it, so that a refusal is quick."""

import io
import posixpath
import re
import zipfile

from tackroom.retrieval.documents.content import UnreadableDocument
from tackroom.retrieval.documents.limits import (
    MAX_CELLS,
    MAX_PAGES,
    MAX_UNPACKED_BYTES,
    MAX_XML_BYTES,
    require_at_most,
)

_SHEET = re.compile(r"xl/worksheets/[^/]+\.xml")
_SLIDE = re.compile(r"ppt/slides/[^/]+\.xml")
_CELL_OR_ROW = re.compile(rb"<(?:\w+:)?(?:c[ >/]|row\b[^<>]*/>)")
# A cell with a formula and no value. A formula whose result is an empty string has the type `str`.
_UNCOMPUTED = re.compile(rb'<c (?![^<>]*t="str")[^<>]*><f\b[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>')
_DRAWING = re.compile(r'Target="\.\./(drawings/drawing\d+\.xml)"')
_EMPTY_DRAWING = '<wsDr xmlns="http://schemas.openxmlformats.org/drawingml/2006/spreadsheetDrawing"/>'


def check_archive(data: bytes) -> list[str]:
    """Refuse an archive that is past a limit, and give the notes on one that is not."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    # `zipfile` never reads more of a member than its stated size, so a false size gains nothing.
    members = archive.infolist()
    xml = [member for member in members if member.filename.endswith((".xml", ".rels"))]
    for counted, most, what in ((members, MAX_UNPACKED_BYTES, ""), (xml, MAX_XML_BYTES, " of XML")):
        if sum(member.file_size for member in counted) > most:
            raise UnreadableDocument(f"it unpacks to over {most // 2**20} MiB{what}. Split it")
    require_at_most(sum(bool(_SLIDE.fullmatch(member.filename)) for member in xml), MAX_PAGES, "slides")
    cells = 0
    uncomputed = False
    for sheet in (archive.read(member) for member in xml if _SHEET.fullmatch(member.filename)):
        cells += sum(1 for _ in _CELL_OR_ROW.finditer(sheet))
        if cells > MAX_CELLS:
            raise UnreadableDocument(
                f"it has over {MAX_CELLS:,} cells, counting empty ones that are formatted. Delete its unused rows and "
                "columns, or split it"
            )
        uncomputed = uncomputed or bool(_UNCOMPUTED.search(sheet))
    if uncomputed:
        return ["formulas that have no saved result are left out. Open it in a spreadsheet, and save it again"]
    return []


def with_missing_drawings(data: bytes) -> bytes:
    """Add each drawing that a sheet names and the workbook lacks. Excel opens such a file, and openpyxl does not."""
    file = io.BytesIO(data)
    with zipfile.ZipFile(file, "a") as archive:
        names = set(archive.namelist())
        for name in [name for name in names if name.startswith("xl/worksheets/_rels/")]:
            for target in _DRAWING.findall(archive.read(name).decode(errors="replace")):
                if (path := posixpath.join("xl", target)) not in names:
                    archive.writestr(path, _EMPTY_DRAWING)
                    names.add(path)
    return file.getvalue()
