"""Results as Markdown."""

import os
import platform
from statistics import median


def rounded(value: float) -> str:
    return format(float(f"{value:.3g}"), ",g")


def spread(values: list[float]) -> str:
    middle = rounded(median(values))
    return f"{middle} ({rounded(min(values))} to {rounded(max(values))})" if len(values) > 1 else middle


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print(f"\n{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
