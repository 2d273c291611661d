"""Results as Markdown."""

import os
import platform
from statistics import median


def spread(values: list[float]) -> str:
    middle, low, high = (format(float(f"{value:.3g}"), "g") for value in (median(values), min(values), max(values)))
    return f"{middle} ({low} to {high})"


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print(f"\n{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
