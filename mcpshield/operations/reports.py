"""What a scan found, as text, JSON or SARIF."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
from blake3 import blake3

from mcpshield.detect.findings import BANDS, Severity
from mcpshield.detect.unicode import visible

_SCORES = {"low": "2.0", "medium": "5.0", "high": "8.0", "critical": "9.5"}


class Result(msgspec.Struct, frozen=True):
    """One finding. `risk` is the band of the definition or skill it is in, and `path` its place there."""

    rule: str
    severity: Severity
    risk: Severity
    file: str
    line: int
    server: str
    kind: str
    name: str
    path: str
    evidence: str

    @property
    def subject(self) -> str:
        if self.kind == "server":
            return f"server {self.server}"
        return f"{self.kind} {self.name}" + (f" of {self.server}" if self.server else "")


class Report(msgspec.Struct):
    """`scanned` counts by kind, and `errors` say what could not be checked."""

    fail_on: Severity
    findings: list[Result] = []
    errors: list[str] = []
    scanned: Counter[str] = msgspec.field(default_factory=Counter)
    searched: list[str] = []

    def fails(self, result: Result) -> bool:
        return BANDS.index(result.risk) >= BANDS.index(self.fail_on)

    @property
    def exit_code(self) -> int:
        return 2 if self.errors else int(any(map(self.fails, self.findings)))


def counted(counts: Counter[str]) -> str:
    """Such as "2 tools, 1 prompt"."""
    words = [f"{n:,} {kind}{'s' * (n != 1 and not kind.endswith('s'))}" for kind, n in counts.items()]
    return ", ".join(words) or "nothing"


def as_lines(report: Report) -> Iterator[tuple[str, str]]:
    """Each line of the text report, after a severity or "" for its colour."""
    for (file, subject), results in groupby(report.findings, lambda each: (each.file, each.subject)):
        yield "", f"{visible(file)}: {subject}"
        for each in results:
            where = f"line {each.line}" + (f", {each.path}" if each.path.startswith("/") else "")
            yield each.severity, f"  {each.severity:<8}  {each.rule}  ({where})  {each.evidence}"
    failing = {(each.server, each.subject) for each in report.findings if report.fails(each)}
    notes = sum(not report.fails(each) for each in report.findings)
    outcome = [f"{len(failing)} at {report.fail_on} risk or more"] if failing else []
    outcome += [counted(Counter(note=notes))] if notes else []
    outcome += [f"{len(report.errors)} not checked"] if report.errors else []
    yield "", f"Scanned {counted(report.scanned)}: {', '.join(outcome) or 'clean'}."


def as_sarif(report: Report) -> dict[str, Any]:
    """SARIF 2.1.0. What fails the scan is an error, and what could not be checked is a notification."""
    from importlib.metadata import version

    worst = {
        each.rule: each.severity for each in sorted(report.findings, key=lambda f: BANDS.index(f.severity))
    }
    rules = [
        {
            "id": rule,
            "shortDescription": {"text": _meaning(rule)},
            "properties": {"tags": ["security"], "security-severity": _SCORES[severity]},
        }
        for rule, severity in sorted(worst.items())
    ]
    invocation = {
        "executionSuccessful": not report.errors,
        "toolExecutionNotifications": [
            {"level": "error", "message": _message(each)} for each in report.errors
        ],
    }
    run = {
        "tool": {"driver": {"name": "mcpshield", "version": version("mcpshield-sdk"), "rules": rules}},
        "invocations": [invocation],
        "results": [_result(each, report, sorted(worst).index(each.rule)) for each in report.findings],
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def _meaning(rule: str) -> str:
    from mcpshield.operations.remedies import MEANINGS

    return MEANINGS.get(rule, rule).removesuffix(".")


def _message(text: str) -> dict[str, str]:
    """In SARIF, brackets make a link and braces a placeholder."""
    return {"text": text.translate({ord(c): f"\\{c}" for c in "\\[]"} | {ord(c): c * 2 for c in "{}"})}


def _result(result: Result, report: Report, index: int) -> dict[str, Any]:
    file = Path(result.file).absolute()
    inside = file.is_relative_to(Path.cwd())
    uri = (
        quote(file.relative_to(Path.cwd()).as_posix(), errors="surrogateescape") if inside else file.as_uri()
    )
    identity = json.dumps([result.rule, result.subject, result.path, result.evidence])
    failing = report.fails(result) and (result.severity != "low" or report.fail_on == "low")
    return {
        "ruleId": result.rule,
        "ruleIndex": index,
        "level": "error" if failing else "note" if result.severity == "low" else "warning",
        "message": _message(f"{_meaning(result.rule)} ({result.subject}): {result.evidence}"),
        "locations": [
            {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": result.line}}}
        ],
        "partialFingerprints": {"mcpshield/v1": blake3(identity.encode()).hexdigest(16)},
        "properties": {"severity": result.severity, "risk": result.risk, "path": result.path},
    }
