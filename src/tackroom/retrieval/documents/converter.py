"""Reading Word, Excel, PowerPoint and HTML files with Docling.

Its backends are called directly, since its `DocumentConverter` also loads the pipelines that need models. With these
options they fetch nothing that a document links to.
"""

import io
import re
from pathlib import PurePath
from typing import Any

from bs4 import Comment
from docling.datamodel import backend_options as options
from docling.datamodel.base_models import InputFormat
from docling.datamodel.document import InputDocument

from tackroom.retrieval.documents.archives import with_missing_drawings
from tackroom.retrieval.documents.content import Document
from tackroom.retrieval.documents.outline import sections_by_heading, sections_by_sheet, sections_by_slide

_ZERO_PADDED = re.compile(r'0[0\\ "-]*0')
# As many as Excel shows.
_DIGITS = 15


def read_html(data: bytes) -> Document:
    from docling.backend.html_backend import HTMLDocumentBackend

    # Docling would take all that comes before the first heading for a banner.
    settings = options.HTMLBackendOptions(infer_furniture=False, enable_remote_fetch=False, enable_local_fetch=False)
    backend = _backend(HTMLDocumentBackend, InputFormat.HTML, data, settings)
    # Docling shows a comment that stands in a line of text, and drops the paragraphs of a definition that holds a list.
    for comment in backend.soup.find_all(string=lambda text: isinstance(text, Comment)):
        comment.extract()
    for definition in backend.soup(["dl", "dt", "dd"]):
        definition.name = "div"
    return sections_by_heading(backend.convert())


def read_word(data: bytes) -> Document:
    from docling.backend.msword_backend import MsWordDocumentBackend
    from docx.oxml.ns import qn

    backend = _backend(MsWordDocumentBackend, InputFormat.DOCX, data, options.MsWordBackendOptions())
    # Docling accepts a tracked insertion, but drops text that was moved from both of its places.
    for part in backend.docx_obj.part.package.iter_parts():
        if hasattr(part, "element"):
            for moved in list(part.element.iter(qn("w:moveTo"))):
                moved.tag = qn("w:ins")
    return sections_by_heading(backend.convert())


def read_slides(data: bytes) -> Document:
    from docling.backend.mspowerpoint_backend import MsPowerpointDocumentBackend

    backend = _backend(MsPowerpointDocumentBackend, InputFormat.PPTX, data, options.MsPowerpointBackendOptions())
    return sections_by_slide(backend.convert())


def read_workbook(data: bytes) -> Document:
    from docling.backend.msexcel_backend import MsExcelDocumentBackend

    # A chart would only repeat the cells that it is drawn from.
    settings = options.MsExcelBackendOptions(parse_charts=False)
    backend = _backend(MsExcelDocumentBackend, InputFormat.XLSX, with_missing_drawings(data), settings)
    for sheet in backend.workbook.worksheets:
        # The public ways to a sheet's cells create each empty one between them.
        for cell in sheet._cells.values():
            _show_as_excel_does(cell)
    return sections_by_sheet(backend.convert())


def _backend(backend: type[Any], format: InputFormat, data: bytes, settings: Any) -> Any:
    name = f"document.{format.value}"
    source = InputDocument.model_construct(file=PurePath(name), document_hash="0", format=format)
    return backend(source, io.BytesIO(data), settings)


def _show_as_excel_does(cell: Any) -> None:
    """Docling formats dates, percentages and amounts. This adds a code's leading zeros, and drops rounding errors."""
    if type(cell.value) is float:
        cell.value = float(f"{cell.value:.{_DIGITS}g}")
    elif type(cell.value) is int and cell.value >= 0 and _ZERO_PADDED.fullmatch(cell.number_format):
        pattern = re.sub(r'[\\"]', "", cell.number_format)
        digits = str(cell.value).zfill(pattern.count("0"))
        if len(digits) == pattern.count("0"):
            cell.value = pattern.replace("0", "{}").format(*digits)
