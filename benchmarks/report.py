"""Results as Markdown."""

import os
import platform
from statistics import median


def spread(values: list[float]) -> str:
    return f"{median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print(f"\n{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
