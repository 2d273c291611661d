"""A verdict's proof, in a terminal."""

from tackroom.cli.output import Printer
from tackroom.core.proof import Proof
from tackroom.record.proof import proof_lines

_STYLES = {"good": "green", "bad": "red", "warn": "yellow", "info": "cyan", "quiet": "dim"}


def print_proof(printer: Printer, proof: Proof | None) -> None:
    for line in proof_lines(proof):
        printer.line((f"  {line.topic:<16} ", _STYLES[line.tone]), line.statement)
