"""Holds definitions with a high risk, and blocks those with a critical one."""

from collections.abc import Awaitable, Collection, Sequence
from typing import Any

import anyio
from msgspec.structs import replace

from mcpshield.detect.definitions import scan_definition
from mcpshield.detect.findings import BANDS, Finding, band
from mcpshield.detect.shadowing import scan_shadowing
from mcpshield.detect.trees import strings
from mcpshield.hookspecs import hookimpl
from mcpshield.messages import Definition, Kind
from mcpshield.server import Server
from mcpshield.verdicts import Json, Verdict

Verdicts = dict[str, tuple[Verdict, ...]]


def scan(server: Server, kind: Kind, name: str, wire: Json, siblings: Collection[str] = ()) -> list[Finding]:
    """What all detectors find in a definition, less what the policy suppresses. Call it in a thread."""
    scanned_as: Any = "prompt" if kind == "content" else kind
    findings = scan_definition(wire, kind=scanned_as, siblings=siblings)
    if find := server.finder("definition", name):
        findings += [replace(each, path=path) for path, text in strings(wire) for each in find(text)]
    return [finding for finding in findings if not server.settings_for(name).suppresses(finding.rule)]


async def ensure_scanned(definitions: Sequence[Definition]) -> None:
    """Put each definition's findings in its cache, under `scan`."""

    def work() -> None:
        siblings = {definition.name for definition in definitions}
        for each in definitions:
            if scan not in each.cache:
                each.cache[scan] = scan(each.server, each.kind, each.name, each.wire, siblings)

    if not all(scan in definition.cache for definition in definitions):
        await anyio.to_thread.run_sync(work, abandon_on_cancel=True)


def is_risky(findings: Sequence[Finding]) -> bool:
    return band(findings) in ("high", "critical")


class Scanning:
    @hookimpl(trylast=True)
    def check_listing(
        self, server: Server, kind: Kind, definitions: Sequence[Definition]
    ) -> Verdicts | Awaitable[Verdicts] | None:
        if kind == "content":  # It is a result too, so the sanitiser cuts what is wrong with it.
            return None
        if kind != "tool" or len(server.neighbours) <= 1:
            try:
                return _verdicts([(each.name, each.cache[scan]) for each in definitions if each.cache[scan]])
            except KeyError:
                pass
        return self._scan_first(server, kind, definitions)

    async def _scan_first(self, server: Server, kind: Kind, definitions: Sequence[Definition]) -> Verdicts:
        await ensure_scanned(definitions)
        found = [(each.name, each.cache[scan]) for each in definitions if each.cache[scan]]
        if kind == "tool" and len(server.neighbours) > 1:
            found += (await _shadowing(server, definitions)).items()
        return _verdicts(found)


async def _shadowing(server: Server, tools: Sequence[Definition]) -> dict[str, list[Finding]]:
    others = {name: theirs for name, theirs in server.neighbours.items() if name != server.name}
    scanned, found = server.state.get(_shadowing, (None, {}))
    if scanned != (tools, others):
        ours = {tool.name: tool.wire for tool in tools}
        wires = {name: {key: tool.wire for key, tool in theirs.items()} for name, theirs in others.items()}
        found = {
            name: [finding for finding in findings if not server.settings_for(name).suppresses(finding.rule)]
            for name, findings in (await anyio.to_thread.run_sync(scan_shadowing, ours, wires)).items()
        }
        server.state[_shadowing] = (tools, others), found
    return dict(found)


def _verdicts(found: Sequence[tuple[str, list[Finding]]]) -> Verdicts:
    """One verdict for each rule, the gravest first, so that an approval covers just the rules shown."""
    merged: dict[str, list[Finding]] = {}
    for name, findings in found:
        merged.setdefault(name, []).extend(findings)
    verdicts: Verdicts = {}
    for name, findings in merged.items():
        if is_risky(findings):
            risk = band(findings)
            findings.sort(key=lambda finding: -BANDS.index(finding.severity))
            verdicts[name] = tuple(
                Verdict(
                    "deny" if risk == "critical" else "ask",
                    f"the scan rates it {risk}",
                    rule,
                    findings=tuple(finding for finding in findings if finding.rule == rule),
                )
                for rule in dict.fromkeys(finding.rule for finding in findings)
            )
    return verdicts
