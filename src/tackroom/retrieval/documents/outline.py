"""From Docling's tree of items to sections: one run for each heading, slide or sheet.

The text is plain, and not Docling's Markdown, whose emphasis and escapes would split the words that a search looks for.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from docling_core.types.doc.common.content_layer import ContentLayer
from docling_core.types.doc.document import DoclingDocument
from docling_core.types.doc.items.group import GroupItem, InlineGroup, ListGroup
from docling_core.types.doc.items.node import NodeItem
from docling_core.types.doc.items.picture.picture import PictureItem
from docling_core.types.doc.items.table.table import TableItem
from docling_core.types.doc.items.table.table_data import RichTableCell, TableCell, TableData
from docling_core.types.doc.items.text import ListItem, SectionHeaderItem, TextItem, TitleItem
from docling_core.types.doc.labels import DocItemLabel, GroupLabel

from tackroom.retrieval.documents.content import Document, Section
from tackroom.retrieval.documents.limits import MAX_CELLS, require_at_most
from tackroom.retrieval.documents.tables import Row, sections_of

_HEADING_CHARACTERS = 100
_SLIDE_COMMENT = re.compile(r"comment-slide(\d+)")
_STRUCTURE = (TitleItem, SectionHeaderItem, TableItem)


def sections_by_heading(document: DoclingDocument) -> Document:
    writer = _SectionWriter(document, by_heading=True)
    for item in _children(document, document.body):
        if isinstance(item, GroupItem) and item.label == GroupLabel.COMMENT_SECTION:
            writer.move_to("comments")
        elif isinstance(item, GroupItem) and item.name.startswith(("page header", "page footer")):
            writer.move_to("headers and footers")
        elif any(part.label == DocItemLabel.FOOTNOTE for part in (item, *_children(document, item)[:1])):
            writer.move_to("footnotes")
        writer.add(item)
    return Document(writer.finish())


def sections_by_slide(document: DoclingDocument) -> Document:
    writer = _SectionWriter(document, by_heading=False)
    hidden = []
    for item in _children(document, document.body):
        if isinstance(item, GroupItem) and item.label == GroupLabel.CHAPTER:
            number = int(item.name.removeprefix("slide-")) + 1
            if item.content_layer == ContentLayer.INVISIBLE:
                hidden.append(str(number))
            writer.move_to(f"slide {number}")
        elif comment := _SLIDE_COMMENT.match(getattr(item, "name", "")):
            if comment[1] in hidden:
                continue
            writer.move_to(f"comments on slide {comment[1]}")
        writer.add(item)
    return Document(writer.finish(), _left_out("slides", hidden))


def sections_by_sheet(document: DoclingDocument) -> Document:
    """Docling splits a sheet at each empty row or column, which parts rows from their header. This joins them again."""
    sections: list[Section] = []
    hidden = []
    groups = [item for item in _children(document, document.body) if isinstance(item, GroupItem)]
    comments = defaultdict[str, list[str]](list)
    for group in (group for group in groups if group.label == GroupLabel.COMMENT_SECTION):
        sheet_name, _, cell = group.name.removeprefix("comment-").rpartition("-")
        comments[sheet_name].append(f"Comment on {cell} {_inline_text(document, group)}")
    for sheet in (group for group in groups if group.label == GroupLabel.SHEET):
        if sheet.content_layer == ContentLayer.INVISIBLE:
            hidden.append(sheet.name)
            continue
        rows = defaultdict[int, dict[int, str]](dict)
        for item in _children(document, sheet):
            if isinstance(item, TableItem | TextItem) and item.prov:
                top = int(item.prov[0].bbox.t) + 1
                left = int(item.prov[0].bbox.l)
                cells = _rows(item.data) if isinstance(item, TableItem) else {0: {0: _one_line(item.text)}}
                for number, row in cells.items():
                    rows[top + number] |= {left + column: text for column, text in row.items()}
        # Cells that are scattered along a diagonal are few, and still make a large table.
        require_at_most(len(rows) * len(set[int]().union(*rows.values())), 10 * MAX_CELLS, "cells in its range")
        location = f'sheet "{sheet.name}"'
        sections += sections_of(rows, location, sheet.name, numbered=True)
        if comments[sheet.name]:
            sections.append(Section(location, sheet.name, "\n".join(comments[sheet.name])))
    return Document(sections, _left_out("sheets", hidden))


class _SectionWriter:
    """Takes items in reading order, and starts a section at each heading and table."""

    def __init__(self, document: DoclingDocument, *, by_heading: bool) -> None:
        self._document = document
        self._by_heading = by_heading
        self._sections: list[Section] = []
        self._paragraphs: list[str] = []
        self._location = ""
        self._titles: dict[int, str] = {}

    def move_to(self, location: str) -> None:
        if location != self._location:
            self._flush()
            self._location = location
            self._titles = {}

    def finish(self) -> list[Section]:
        self._flush()
        return self._sections

    def add(self, item: NodeItem, depth: int = 0) -> None:
        if item.content_layer == ContentLayer.INVISIBLE:
            return
        children = _children(self._document, item)
        match item:
            case InlineGroup():
                self._write(_inline_text(self._document, item))
                return
            case TableItem():
                self._table(item)
                return
            case ListGroup():
                depth += 1
            case PictureItem(meta=meta) if meta and meta.tabular_chart:
                for caption in children:
                    self.add(caption)
                self._grid(_rows(meta.tabular_chart.chart_data))
                return
            case TextItem():
                text = _marked(item)
                # An item with mixed formatting has its text in its first child.
                if not text and children and isinstance(children[0], InlineGroup):
                    text = _inline_text(self._document, children.pop(0))
                self._text(item, text.strip(), depth)
        for child in children:
            self.add(child, depth)

    def _text(self, item: TextItem, text: str, depth: int) -> None:
        if not text:
            return
        match item:
            case TitleItem() if item.content_layer == ContentLayer.BODY:
                self._heading(1, _one_line(text))
            case SectionHeaderItem():
                self._heading(item.level + 1, _one_line(text))
            case ListItem():
                self._write(f"{'  ' * (depth - 1)}{item.marker or '-'} {text}")
            case _ if item.content_layer == ContentLayer.NOTES and not self._by_heading:
                self._write(f"Notes: {text}")
            case _:
                self._write(text)

    def _heading(self, level: int, text: str) -> None:
        # Generated manuals end each heading with this link, which shows only under the pointer.
        text = text.rstrip("\u00b6 ")
        if self._by_heading:
            self._flush()
        self._titles = {above: title for above, title in self._titles.items() if above < level}
        self._titles[level] = text[:_HEADING_CHARACTERS]
        if self._by_heading:
            self._location = f'section "{self._headings}"'
        self._write(f"{'#' * min(level, 6)} {text}")

    def _table(self, table: TableItem) -> None:
        for caption in (each for each in table.captions if each in table.children):
            self.add(caption.resolve(self._document))
        inside = (item for item, _ in self._document.iterate_items(table))
        has_structure = any(item is not table and isinstance(item, _STRUCTURE) for item in inside)
        if not has_structure and table.data.num_cols > 1:
            self._grid(_rows(table.data, self._cell_text))
            return
        # Such a table only lays out the page.
        for cell in table.data.table_cells:
            if isinstance(cell, RichTableCell):
                self.add(cell.ref.resolve(self._document))
            else:
                self._write(cell.text)

    def _cell_text(self, cell: TableCell) -> str:
        """A cell that has formatting refers to items, which tell what is struck out or raised."""
        if not isinstance(cell, RichTableCell):
            return _plain_text(cell)
        writer = _SectionWriter(self._document, by_heading=False)
        writer.add(cell.ref.resolve(self._document))
        return " ".join(section.as_text() for section in writer.finish()) or _plain_text(cell)

    def _grid(self, rows: dict[int, Row]) -> None:
        self._flush()
        self._sections += sections_of(rows, self._location, self._headings, numbered=False)

    def _write(self, text: str) -> None:
        if text.strip():
            self._paragraphs.append(text.rstrip())

    def _flush(self) -> None:
        if self._paragraphs:
            self._sections.append(Section(self._location, self._headings, "\n\n".join(self._paragraphs)))
        self._paragraphs = []

    @property
    def _headings(self) -> str:
        return " / ".join(self._titles.values())


def _children(document: DoclingDocument, item: NodeItem) -> list[Any]:
    return [child.resolve(document) for child in item.children]


def _inline_text(document: DoclingDocument, item: NodeItem) -> str:
    """The text of a paragraph's runs, which keep their own spaces."""
    return "".join(_runs(document, item))


def _runs(document: DoclingDocument, item: NodeItem) -> Iterator[str]:
    for child in _children(document, item):
        if child.content_layer != ContentLayer.INVISIBLE:
            if isinstance(child, TextItem):
                yield _marked(child)
            yield from _runs(document, child)


def _marked(item: TextItem) -> str:
    """A run's text, with the formatting that changes what it means."""
    text: str = item.text
    if item.formatting and item.formatting.strikethrough and text.strip():
        return text.replace(text.strip(), f"~~{text.strip()}~~")
    if item.formatting and item.formatting.script.value == "super" and text.lstrip("-\u2212")[:1].isdigit():
        return f"^{text}"
    return text


def _plain_text(cell: TableCell) -> str:
    return str(cell.text)


def _rows(data: TableData, text_of: Callable[[TableCell], str] = _plain_text) -> dict[int, Row]:
    require_at_most(sum(cell.row_span * cell.col_span for cell in data.table_cells), 2 * MAX_CELLS, "cells")
    rows = defaultdict[int, dict[int, str]](dict)
    for cell in data.table_cells:
        if text := _one_line(text_of(cell)):
            columns = dict.fromkeys(range(cell.start_col_offset_idx, cell.end_col_offset_idx), text)
            for number in range(cell.start_row_offset_idx, cell.end_row_offset_idx):
                rows[number] |= columns
    return dict(rows)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _left_out(what: str, names: list[str]) -> list[str]:
    return [f"its hidden {what} are left out ({', '.join(names)})"] if names else []
