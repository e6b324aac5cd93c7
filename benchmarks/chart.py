"""Draws the headline rows as pairs of bars. Each pair has its own scale."""

from html import escape

from benchmarks.harness import Row, amount

HEADLINES = (
    "call, 1 KB result, stdio, adaptive",
    "call, 1 KB result, memory, adaptive",
    "time added to a call, 1 KB result",
    "verify an unchanged listing of 100 tools",
    "fingerprint",
    "5 no-op plugins, def",
)
_WIDTH, _LONGEST, _PITCH = 720, 440, 62


def chart(rows: list[Row]) -> str:
    by_name = {row.name: row for row in rows}
    chosen = [by_name[name] for name in HEADLINES if name in by_name]
    height = len(chosen) * _PITCH + 12
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#24292f">',
        f'<rect width="{_WIDTH}" height="{height}" fill="#fff"/>',
    ]
    for index, row in enumerate(chosen):
        top = index * _PITCH + 22
        parts.append(f'<text x="12" y="{top}" font-weight="bold">{escape(row.name)}</text>')
        bars = (("mcpshield", row.ours, "#0969da", top + 6), (row.against, row.theirs, "#afb8c1", top + 24))
        for label, value, colour, y in bars:
            length = max(1.0, _LONGEST * value / max(row.ours, row.theirs))
            parts.append(f'<rect x="12" y="{y}" width="{length:.0f}" height="14" fill="{colour}"/>')
            text = escape(f"{amount(value, row.unit)}, {label}")
            parts.append(f'<text x="{length + 18:.0f}" y="{y + 12}">{text}</text>')
    return "\n".join([*parts, "</svg>\n"])
