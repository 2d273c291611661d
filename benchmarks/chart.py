"""Results as an SVG picture: a panel for each measure, with a bar for each median and a line for its spread."""

from html import escape
from statistics import median

from report import rounded

PANEL_WIDTH, COLUMNS, ROW, MARGIN = 420, 2, 22, 16
LABEL_WIDTH, BAR_WIDTH = 104, 240


def bar_chart(results: dict[str, dict[str, list[float]]], *, highlighted: str) -> str:
    panel_height = ROW * (max(map(len, results.values())) + 2)
    width, height = COLUMNS * PANEL_WIDTH + MARGIN, -(-len(results) // COLUMNS) * panel_height + MARGIN
    panels = (
        f'<g transform="translate({MARGIN + n % COLUMNS * PANEL_WIDTH} {MARGIN + n // COLUMNS * panel_height})">\n'
        f"{_panel(title, samples, highlighted)}</g>\n"
        for n, (title, samples) in enumerate(results.items())
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">\n'
        f'<rect width="100%" height="100%" fill="#fff"/>\n{"".join(panels)}</svg>\n'
    )


def _panel(title: str, samples: dict[str, list[float]], highlighted: str) -> str:
    scale = BAR_WIDTH / max(map(max, samples.values()))
    lines = [f'<text y="12" font-weight="bold">{escape(title)}</text>']
    for row, (name, values) in enumerate(samples.items(), start=1):
        y, colour = row * ROW, "#0b6bcb" if name == highlighted else "#b4bcc6"
        low, high = (LABEL_WIDTH + value * scale for value in (min(values), max(values)))
        lines += [
            f'<text y="{y + 13}">{escape(name)}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{y}" width="{median(values) * scale:.1f}" height="16" fill="{colour}"/>',
            f'<path d="M{low:.1f} {y + 8}H{high:.1f}" stroke="#1f2328"/>',
            f'<text x="{high + 6:.1f}" y="{y + 13}">{rounded(median(values))}</text>',
        ]
    return "\n".join(lines) + "\n"
