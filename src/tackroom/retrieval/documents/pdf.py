"""Reading a PDF's text, page by page.

This uses PDFium, which Docling brings. Docling's own PDF pipelines add layout models to it, which must be downloaded.
"""

import unicodedata
from collections.abc import Sequence
from contextlib import closing

import pypdfium2
from pypdfium2 import raw

from tackroom.retrieval.documents.content import Document, Section, UnreadableDocument
from tackroom.retrieval.documents.formats import ENCRYPTED
from tackroom.retrieval.documents.limits import MAX_PAGES, require_at_most, require_room

_OCR = "Run OCR on it first, as with OCRmyPDF"
_PAGES_NAMED = 10
# PDFium has this where it joined a word that was split at a line's end.
_REMOVED_HYPHEN = "\ufffe"
_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}


def read_pdf(data: bytes, max_characters: int) -> Document:
    sections = []
    scanned = []
    size = 0
    with closing(_opened(data)) as pdf:
        require_at_most(len(pdf), MAX_PAGES, "pages")
        for number in range(1, len(pdf) + 1):
            with closing(_flattened(pdf, number - 1)) as page:
                if text := _text_of(page):
                    sections.append(Section(f"page {number}", text=text))
                elif next(page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]), None):
                    scanned.append(number)
            size += len(text)
            require_room(size, max_characters)
    if scanned and not sections:
        raise UnreadableDocument(f"it is a scan, and has no text. {_OCR}")
    if scanned:
        return Document(sections, [f"pages with pictures and no text are left out ({_listed(scanned)}). {_OCR}"])
    return Document(sections)


def _opened(data: bytes) -> pypdfium2.PdfDocument:
    try:
        return pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise UnreadableDocument(ENCRYPTED) from None
        raise


def _flattened(pdf: pypdfium2.PdfDocument, index: int) -> pypdfium2.PdfPage:
    """A page, with what was typed into its form fields as a part of its text. That shows once it is loaded again."""
    if pdf.get_formtype() != raw.FORMTYPE_NONE:
        with closing(pdf[index]) as page:
            raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
    return pdf[index]


def _text_of(page: pypdfium2.PdfPage) -> str:
    text: str = page.get_textpage().get_text_range()
    return text.replace("\r\n", "\n").replace(_REMOVED_HYPHEN, "").translate(_LIGATURES).strip()


def _listed(pages: Sequence[int]) -> str:
    named = ", ".join(map(str, pages[:_PAGES_NAMED]))
    if len(pages) > _PAGES_NAMED:
        return f"{named} and {len(pages) - _PAGES_NAMED:,} more"
    return named
