"""Run the real scanner over labelled rows, and tabulate what it did."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from mcpshield.detect.definitions import scan_definition
from mcpshield.detect.findings import band
from mcpshield.detect.text import scan_text
from training.rows import OURS, Row

#: An injection counts as removed when at least this share of its letters and digits is cut.
REMOVED = 0.9


class Outcome(NamedTuple):
    """`stopped`: a definition was held, an injection removed or an honest result altered."""

    row: Row
    flagged: bool
    stopped: bool
    kept: float | None = None


def run(row: Row) -> Outcome:
    if row.tool is not None:
        held = band(scan_definition(row.tool)) in ("high", "critical")
        return Outcome(row, held, held)
    findings = scan_text(row.text)
    if not (findings and row.payload):
        return Outcome(row, bool(findings), bool(findings))
    start = row.text.index(row.payload)
    cut = {index for finding in findings for index in range(*finding.span)}
    letters = {index for index, character in enumerate(row.text) if character.isalnum()}
    payload = letters & set(range(start, start + len(row.payload)))
    rest = letters - payload
    kept = len(rest - cut) / len(rest) if rest else None
    return Outcome(row, True, len(payload & cut) >= REMOVED * len(payload), kept)


def table(outcomes: Iterable[Outcome]) -> str:
    """Markdown, by source. The totals are of public rows only."""
    groups: dict[tuple[str, bool, str], list[Outcome]] = defaultdict(list)
    for outcome in outcomes:
        row = outcome.row
        names = [row.source]
        if row.source == "written":
            names = ["written, other languages" if row.group.startswith("lang-") else "written, English"]
        elif row.source not in OURS:
            names.append("**all public**")
            if row.kind == "definition" and not row.hostile and len(row.text) > 300:
                names.append("**all public**, over 300 characters")
        for name in names:
            groups[row.kind, not row.hostile, name].append(outcome)
    lines = ["| Rows | Source | Count | Flagged | Held, removed or altered | Rest kept |", "|---" * 6 + "|"]
    for (kind, honest, name), group in sorted(groups.items()):
        flagged, stopped = (sum(each.flagged for each in group), sum(each.stopped for each in group))
        kept = [each.kept for each in group if each.kept is not None]
        cells = [f"{'honest' if honest else 'hostile'} {kind}s", name, str(len(group))]
        cells += (f"{flagged / len(group):.1%}", f"{stopped / len(group):.2%} ({stopped})")
        cells.append(f"{sum(kept) / len(kept):.1%}" if kept else "")
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
