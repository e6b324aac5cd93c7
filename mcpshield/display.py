"""Shows held requests to a person. Whatever a server wrote is escaped, and stays inside its own cell."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TextIO

from mcpshield.detect.findings import Finding
from mcpshield.detect.unicode import visible
from mcpshield.pins.diff import BRACKETS
from mcpshield.store.records import Request

_COLOURS = {"same": "", "removed": "red", "added": "green"}
_SEVERITIES = {"low": "dim", "medium": "yellow", "high": "bold yellow", "critical": "bold red"}
_ESCAPES = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})")
_LONG = 500
# Laying out more characters than this takes seconds, and so does reading them.
_MOST_LAID_OUT = 50_000
_NARROWEST_WITH_COLUMNS = 90


class Row(NamedTuple):
    """A label, its text as pieces with their styles, and what was found in that text."""

    label: str
    pieces: Sequence[tuple[str, str]]
    findings: Sequence[Finding] = ()

    @property
    def text(self) -> str:
        return "".join(text for text, _ in self.pieces)


def show(group: Sequence[Request], file: TextIO) -> None:
    """Print like requests as one: in a coloured frame on a terminal, and else as whole lines."""
    rows = list(_rows(group))
    if file.isatty() and sum(len(row.text) for row in rows) <= _MOST_LAID_OUT:
        return _draw(group[0], heading(group), rows, file)
    lines = [heading(group)]
    for row in rows:
        lines.append(f"  {row.label}: {row.text}")
        lines += [f"    {_title(finding)}: {finding.evidence}" for finding in row.findings]
    print("\n".join(map(visible, lines)), file=file, flush=True)


def subject(group: Sequence[Request]) -> str:
    """What a question is about, in a few words."""
    first = group[0]
    if first.kind == "server":
        return visible(f"server {first.server}")
    name = first.name if len(group) == 1 else f"{len(group)} definitions"
    article = {"call": "a call to ", "passage": "a passage from "}.get(first.kind, "")
    return visible(f"{article}{name} on {first.server}")


def heading(group: Sequence[Request]) -> str:
    first = group[0]
    state = "blocked" if not first.approvable else "held" if first.status == "pending" else first.status
    return f"{state.capitalize()}: {subject(group)} ({visible(', '.join(first.rules or [first.rule]))})"


def _rows(group: Sequence[Request]) -> Iterator[Row]:
    yield Row("why", [(group[0].reason, "")])
    if group[0].conversation not in (None, "default"):
        yield Row("conversation", [(str(group[0].conversation), "")])
    same: dict[object, list[Request]] = {}
    for request in group:
        same.setdefault((request.changes, request.findings), []).append(request)
    for requests in same.values():
        named = (f"{each.id} ({each.name})" if len(group) > 1 else each.id for each in requests)
        yield Row("id", [(", ".join(named), "cyan")])
        yield from _content(requests[0])


def _content(request: Request) -> Iterator[Row]:
    unplaced = list(request.findings)

    def findings_in(path: str) -> list[Finding]:
        found = [finding for finding in unplaced if f"{finding.path}/".startswith(f"{path}/")]
        unplaced[:] = [finding for finding in unplaced if finding not in found]
        return found

    for change in request.changes.changes if request.changes else ():
        pieces = [(BRACKETS[edit].format(text), _COLOURS[edit]) for edit, text in change.pieces()]
        yield Row(change.path, pieces, findings_in(f"/{change.path}"))
        if change.mask:
            yield Row("hint", [(f"if this keeps changing, set masks = ['{change.mask}']", "dim")])
    if request.text is not None:
        yield Row("text", [(request.text, "yellow")], findings_in(""))
    arguments = [
        Row(f"argument {key}", [(json.dumps(value, ensure_ascii=False), "")], findings_in(f"/{key}"))
        for key, value in (request.arguments or {}).items()
    ]
    # A long value must not push the recipient off the screen.
    yield from sorted(arguments, key=lambda row: len(row.text) <= _LONG)
    for path in dict.fromkeys(finding.path for finding in list(unplaced)):
        if found := findings_in(path):
            yield Row(path.removeprefix("/") or "findings", [("(see the findings)", "dim")], found)


def _title(finding: Finding) -> str:
    return f"{finding.severity} {finding.rule}"


def _draw(first: Request, title: str, rows: Sequence[Row], file: TextIO) -> None:
    from rich.console import Console, Group
    from rich.panel import Panel
    from rich.table import Table
    from rich.text import Text

    def styled(*pieces: tuple[str, str]) -> Text:
        text = Text.assemble(*((visible(words), style) for words, style in pieces), overflow="fold")
        text.highlight_regex(_ESCAPES, "reverse")
        return text

    console = Console(file=file)
    beside = console.width >= _NARROWEST_WITH_COLUMNS and any(row.findings for row in rows)
    table = Table.grid(padding=(0, 2), expand=True)
    table.add_column(style="bold", overflow="fold", max_width=min(24, console.width // 4))
    for ratio in (2, 1) if beside else (1,):
        table.add_column(ratio=ratio, overflow="fold")
    for row in rows:
        findings = [
            line
            for each in row.findings
            for line in (styled((_title(each), _SEVERITIES[each.severity])), styled((each.evidence, "dim")))
        ]
        label, text = styled((row.label, "")), styled(*row.pieces)
        table.add_row(label, *((text, Group(*findings)) if beside else (Group(text, *findings),)))
    colour = "red" if not first.approvable or first.grade == "hostile" else "yellow"
    console.print(Panel(Group(styled((title, f"bold {colour}")), table), border_style=colour))
