"""A model's reasoning as it streams, set apart from its words."""

from tackroom.cli.output import Printer

_LABEL = "  thinks   "
_INDENT = " " * len(_LABEL)


class ReasoningStream:
    """Whole lines are printed. The `unfinished` one is for a live display to show."""

    def __init__(self, printer: Printer) -> None:
        self._printer = printer
        self._margin = _LABEL
        self._line = ""

    @property
    def unfinished(self) -> str:
        if not self._line.strip():
            return ""
        return self._margin + self._line

    def add(self, text: str) -> None:
        *lines, self._line = (self._line + text).split("\n")
        for line in lines:
            self._print(line)

    def end(self) -> None:
        line = self._line
        self._line = ""
        self._print(line)
        self._margin = _LABEL

    def _print(self, line: str) -> None:
        if line.strip():
            self._printer.line((self._margin + line.rstrip(), "dim"))
            self._margin = _INDENT
