"""Which files are documents, and of what format."""

import io
import os
import zipfile
from typing import Literal

from tackroom.retrieval.documents.content import UnreadableDocument

Format = Literal["pdf", "docx", "xlsx", "pptx", "html", "csv"]

_BY_SUFFIX: dict[str, Format] = {
    ".pdf": "pdf",
    ".docx": "docx",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".xltx": "xlsx",
    ".pptx": "pptx",
    ".pptm": "pptx",
    ".html": "html",
    ".htm": "html",
    ".xhtml": "html",
    ".csv": "csv",
    ".tsv": "csv",
}
# Office formats that are not read, and what their programs can save them as.
_SAVE_AS = {
    **dict.fromkeys((".doc", ".docm", ".dotx", ".odt"), ".docx"),
    **dict.fromkeys((".xls", ".xlsb", ".ods"), ".xlsx"),
    **dict.fromkeys((".ppt", ".ppsx", ".potx", ".odp"), ".pptx"),
}
_BY_FOLDER: dict[str, Format] = {"word": "docx", "xl": "xlsx", "ppt": "pptx"}
_ZIP = b"PK\x03\x04"
# Office's container before 2007, in which it still wraps a file that has a password.
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_ENCRYPTED_STREAM = "EncryptedPackage".encode("utf-16-le")

ENCRYPTED = "it is encrypted. Save a copy without the password"


def _suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def format_by_name(name: str) -> Format | None:
    return _BY_SUFFIX.get(_suffix_of(name))


def is_document_name(name: str) -> bool:
    return _suffix_of(name) in _BY_SUFFIX or _suffix_of(name) in _SAVE_AS


def format_of(name: str, data: bytes) -> Format | None:
    """A file's format, by its content and else by its name. Raises for an Office file that cannot be read."""
    suffix = _suffix_of(name)
    if data.startswith(b"%PDF-"):
        return "pdf"
    if data.startswith(_COMPOUND_FILE) and _ENCRYPTED_STREAM in data:
        raise UnreadableDocument(ENCRYPTED)
    # Text in a file such as `readme.doc` is only text.
    if suffix in _SAVE_AS and b"\0" in data:
        raise UnreadableDocument(f"{suffix} files are not read. Save it as {_SAVE_AS[suffix]}")
    if data.startswith(_ZIP) and (found := _office_format(data)):
        return found
    return _BY_SUFFIX.get(suffix)


def _office_format(data: bytes) -> Format | None:
    try:
        names = zipfile.ZipFile(io.BytesIO(data)).namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return None
    if "[Content_Types].xml" not in names:
        return None
    folders = (name.partition("/")[0] for name in names)
    return next((_BY_FOLDER[folder] for folder in folders if folder in _BY_FOLDER), None)
