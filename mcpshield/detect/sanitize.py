"""Cut what the detectors find out of a JSON tree, and leave everything else as it is."""

import os
from collections.abc import Callable, Iterable
from typing import Any, Literal

from msgspec.structs import replace as amend

from mcpshield.detect import trees
from mcpshield.detect.findings import Finding
from mcpshield.detect.personal import find_personal
from mcpshield.detect.rules import MARKER
from mcpshield.detect.text import MAX_NESTING, SCANNERS, Scanner

Replace = Callable[[Finding, str], str | None]
Find = Callable[[str], Iterable[Finding]]

# A cut brings new sentences together, so a string is scanned again until it is stable.
_PASSES = 6


def sanitize(
    value: Any,
    replace: Replace,
    *,
    context: Literal["result", "prompt"] = "result",
    find: Find | None = None,
    personal: bool = False,
    carries: Callable[[str], bool] | None = None,
) -> Any:
    """A copy of a JSON tree with markers in place of what was found; the same object if nothing was.

    `replace(finding, passage)` gives the marker, or `None` to leave the passage. `find` is one more
    detector for every string, and `carries(url)` tells whether an image's address holds private data.
    """
    scanner = Scanner(context, carries) if carries else SCANNERS[context]
    found = scanner.tree(value)
    if not (found or find or personal):
        return value
    extras = [extra for extra in (find, find_personal if personal else None) if extra]

    def clean(text: str, path: str) -> str:
        findings = found.get(text, [])
        for _ in range(_PASSES):
            findings = findings + [each for extra in extras for each in _extra_findings(text, extra)]
            if not findings:
                break
            text, again = _cut(text, findings, path, replace)
            if not again:
                break
            findings = scanner.text(text)
        return text

    return trees.rewrite(value, clean)


def _extra_findings(text: str, find: Find, nesting: int = 0) -> list[Finding]:
    """A detector's findings, outside our markers and kept within the strings of any JSON."""
    if nesting >= MAX_NESTING or not trees.is_json(text.encode("utf-8", "surrogatepass")):
        return _outside_markers(text, find)
    # The whole text shows a value beside its key, and a decoded string shows what its escapes stand for.
    findings = _outside_markers(trees.blank_escapes(text), find)
    findings = [amend(each, span=span) for each, span in trees.within_strings(text, findings)]
    for start, literal, string in trees.escaped_strings(text):
        if inner := _extra_findings(string, find, nesting + 1):
            offset = trees.escaped_offsets(literal)
            findings += (
                amend(each, span=(start + offset(each.span[0]), start + offset(each.span[1])))
                for each in inner
            )
    return list({(each.rule, each.span): each for each in findings}.values())


def _outside_markers(text: str, find: Find) -> list[Finding]:
    findings = [
        finding if finding.span[0] < finding.span[1] else amend(finding, span=(0, len(text)))
        for finding in find(text)
        if finding.severity in ("high", "critical") and text
    ]
    if not findings:
        return findings
    ends = {at: match.end() for match in MARKER.finditer(text) for at in range(*match.span())}
    return [amend(each, span=(ends.get(each.span[0], each.span[0]), each.span[1])) for each in findings]


def _cut(text: str, findings: list[Finding], path: str, replace: Replace) -> tuple[str, bool]:
    """The text with markers in it, and whether to scan it again.

    A finding inside a passage that is left still gets its turn. No passage is asked about twice.
    """
    parts: list[str] = []
    position, left = 0, False
    for finding in sorted(findings, key=lambda finding: (finding.span[0], -finding.span[1])):
        start, end = max(finding.span[0], position), finding.span[1]
        if start >= end:
            continue
        marker = replace(amend(finding, path=path), text[start:end])
        if marker is None:
            left = True
        else:
            parts += text[position:start], marker
            position = end
    return ("".join(parts) + text[position:], not left) if parts else (text, False)


def fence(text: str) -> str:
    """Text between two lines that mark it as data. They hold a random id, so it cannot forge the second."""
    nonce = os.urandom(6).hex()
    return f"[mcpshield: untrusted data {nonce} begins]\n{text}\n[mcpshield: untrusted data {nonce} ends]"
