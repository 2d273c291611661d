"""Reading a file for a collection, as a document or as plain text, into its chunks."""

from collections.abc import Iterable
from contextlib import suppress

from tackroom.core.frozen import frozen
from tackroom.core.util.ids import digest
from tackroom.retrieval.documents.content import ConverterUnavailable, Document, Section, UnreadableDocument
from tackroom.retrieval.documents.formats import format_by_name, format_of, is_document_name
from tackroom.retrieval.documents.limits import require_at_most
from tackroom.retrieval.documents.reader import NEEDS_EXTRA, DocumentReader, has_converter
from tackroom.retrieval.knowledge.chunking import Chunk, cut
from tackroom.retrieval.knowledge.document_chunking import cut_document
from tackroom.retrieval.knowledge.sources import SourceFile, UnreadableSource, read_bytes, text_of
from tackroom.retrieval.knowledge.storage import PLACE_BITS

# A document's stamp ends with how it was read. Raise the number to have each document read again.
_CONVERTED = " document-1"
_UNCONVERTED = " no-converter"


@frozen
class Reading:
    """What came of reading a file. With a problem, it has no digest and no chunks."""

    stamp: str
    digest: str | None = None
    chunks: Iterable[Chunk] = ()
    problem: str | None = None
    note: str | None = None


def is_current(stamp: str | None, source: SourceFile) -> bool:
    """Whether reading the file again would give nothing better than what was stored with this stamp."""
    if source.problem or not is_document_name(source.path):
        return stamp == source.stamp
    if stamp == source.stamp + _UNCONVERTED:
        return not has_converter()
    return stamp == source.stamp + _CONVERTED


class SourceReader:
    """Reads the files of one update."""

    def __init__(self) -> None:
        self._documents = DocumentReader()

    def close(self) -> None:
        self._documents.close()

    def read(self, source: SourceFile) -> Reading:
        if source.problem:
            return Reading(source.stamp, problem=source.problem)
        is_document = is_document_name(source.path)
        stamp = source.stamp + _CONVERTED if is_document else source.stamp
        try:
            data = read_bytes(source.path)
            format = format_of(source.path, data) if is_document else None
            if format is None:
                return _as_text(source.path, data, stamp)
            if format != "csv" and not has_converter():
                return _without_converter(source, data)
            return _as_document(self._documents.read(format, data), stamp)
        except ConverterUnavailable as error:
            # No file has this stamp, so the next update tries again.
            return Reading("failed", problem=str(error))
        except (UnreadableSource, UnreadableDocument) as error:
            return Reading(stamp, problem=str(error))


def _as_text(path: str, data: bytes, stamp: str) -> Reading:
    text = text_of(data)
    return Reading(stamp, digest(text), cut(path, text))


def _as_document(document: Document, stamp: str) -> Reading:
    chunks = [*cut_document(document)]
    require_at_most(len(chunks), 1 << PLACE_BITS, "passages")
    return Reading(stamp, digest(repr(chunks)), chunks, note="; ".join(document.notes) or None)


def _without_converter(source: SourceFile, data: bytes) -> Reading:
    """HTML needs no extra to be found by its words, but only to be cited by its headings."""
    stamp = source.stamp + _UNCONVERTED
    if format_by_name(source.path) == "html":
        from markdownify import markdownify

        with suppress(RecursionError):
            text = markdownify(data, heading_style="ATX", strip=["a", "img"], escape_underscores=False)  # type: ignore[arg-type]
            return _as_document(
                Document([Section(text=text)], [f"it is cited by no heading, since {NEEDS_EXTRA}"]), stamp
            )
    return Reading(stamp, problem=NEEDS_EXTRA)
