"""What is read from a document: sections of text or of rows, each with its place."""

from collections.abc import Iterable, Sequence

from tackroom.core.frozen import frozen


class UnreadableDocument(Exception):
    """A document cannot be read. The message says why and what to do, as in "it is encrypted. Save a copy ..."."""


class ConverterUnavailable(UnreadableDocument):
    """The cause may lie with this machine and not with the file, so another try may succeed."""


class TooMuchText(UnreadableDocument):
    """It has more text than the caller has room for."""


@frozen
class Section:
    """A run of prose, or one table."""

    # Where a person finds it, such as `page 3` or `sheet "Prices"`. Empty where the file has no such places.
    location: str = ""
    # The headings that it stands under, which often name what its own text does not.
    headings: str = ""
    text: str = ""
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    # Each row's number, as a spreadsheet shows it. A table within prose has none.
    row_numbers: Sequence[int] = ()

    def as_text(self) -> str:
        if self.columns:
            return "\n".join(map(table_line, [self.columns, *self.rows]))
        return self.text


@frozen
class Document:
    """A document's text, in reading order."""

    sections: Sequence[Section]
    # What was left out or guessed, for the person who supplied the file.
    notes: Sequence[str] = ()

    def as_text(self) -> str:
        """The whole text, with a line such as `[page 3]` wherever the location changes."""
        blocks = []
        location = ""
        for section in self.sections:
            if section.location and section.location != location:
                blocks.append(f"[{section.location}]\n{section.as_text()}")
            else:
                blocks.append(section.as_text())
            location = section.location
        return "\n\n".join(blocks)


def table_line(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
