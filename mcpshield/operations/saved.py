"""Reads definitions out of saved listings, and scans a server's definitions wherever they came from."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mcpshield.detect.definitions import scan_definition
from mcpshield.detect.findings import BANDS, Finding, Severity, band
from mcpshield.detect.trees import encode
from mcpshield.errors import UsageError
from mcpshield.policy import Policy, ServerPolicy
from mcpshield.wire.limits import check_nesting

Json = dict[str, Any]
#: Wire dicts by kind.
Offer = dict[str, list[Json]]

_FIELDS = {
    "tools": "tool",
    "prompts": "prompt",
    "resourceTemplates": "template",
    "resources": "resource",
    "skills": "skill",
}
_KEYS = {"tool": "name", "prompt": "name", "template": "uriTemplate", "resource": "uri", "skill": "uri"}
_TOOL_KEYS = ("description", "input_schema", "parameters")


def name_of(kind: str, definition: Json) -> str:
    return str(definition.get(_KEYS[kind], "")) if kind in _KEYS else kind


def offers_in(document: Any, name: str, origin: object) -> dict[str, Offer]:
    """The definitions by server: of a listing, a JSON-RPC reply, an array of either or of tools, or a lock.

    They belong to the server `name`, unless the document is a table of listings by server.
    """
    if isinstance(document, dict) and {"format", "serial", "servers"} <= document.keys():
        from mcpshield.pins.lock import decode

        return {
            server: {
                kind: [e.definition for e in named.values()] for kind, named in locked.definitions.items()
            }
            for server, locked in decode(document, origin).servers.items()
        }
    if offer := _offer(document, origin):
        return {name: offer}
    servers = document if isinstance(document, dict) else {}
    offers = {server: offer for server, value in servers.items() if (offer := _offer(value, origin))}
    for server, value in servers.items() if offers else ():
        if server not in offers and isinstance(value, dict) and value.get("error"):
            raise UsageError(f"{origin}: {server!r} has an error in place of its listing")
    return offers


def scan_offer(
    server: str, offer: Offer, policy: Policy, skill_files: Mapping[str, Mapping[str, str]] | None = None
) -> Iterator[tuple[str, Json, list[Finding]]]:
    """Each definition with findings that the policy does not suppress, after its kind."""
    settings = policy.servers.get(server, ServerPolicy())
    for kind, definitions in offer.items():
        siblings = {name_of(kind, each) for each in definitions}
        for definition in definitions:
            check_nesting(definition, encode(definition), policy.limits)
            findings = scan_definition(definition, kind=kind, siblings=siblings)
            if kind == "skill":
                files = (skill_files or {}).get(name_of(kind, definition), {})
                findings = _as_skill(definition, findings, files, policy, offer.get("tool", ()))
            if findings:
                suppresses = settings.tool(name_of(kind, definition)).suppresses
                if findings := [finding for finding in findings if not suppresses(finding.rule)]:
                    yield kind, definition, findings


def risk_of(kind: str, findings: Sequence[Finding]) -> Severity | None:
    """The band that a shield would give a definition."""
    if kind != "skill":
        return band(findings)
    from mcpshield.detect.skills import RULES, skill_band

    own = [finding for finding in findings if finding.rule in RULES]
    bands = skill_band(own), band(finding for finding in findings if finding.rule not in RULES)
    return max(filter(None, bands), key=BANDS.index, default=None)


def _as_skill(
    skill: Json, found: list[Finding], files: Mapping[str, str], policy: Policy, tools: Sequence[Json]
) -> list[Finding]:
    from mcpshield.detect.skills import frontmatter_of, scan_skill

    names = {name_of("tool", tool) for tool in tools}
    return scan_skill(frontmatter_of(skill), files, hosts=policy.skills.hosts, tools=names) + found


def _offer(document: Any, origin: object) -> Offer:
    offer: Offer = {}
    parts = document if isinstance(document, list) else [document]
    strangers = []
    for index, part in enumerate(parts):
        if isinstance(part, dict):
            part = next((part[key] for key in ("result", "tool") if isinstance(part.get(key), dict)), part)
        if not isinstance(part, dict) or (
            not _add(offer, part, origin) and ("jsonrpc" not in part or "error" in part)
        ):
            strangers.append(index)
    if offer and strangers:
        raise UsageError(f"{origin}: item {strangers[0] + 1} is neither a tool nor a listing")
    return offer


def _add(offer: Offer, part: Json, origin: object) -> bool:
    """Add a tool, a page or a handshake. False if it is none of them."""
    fields = [field for field in _FIELDS if isinstance(part.get(field), list)]
    if isinstance(part.get("name"), str) and (
        "inputSchema" in part or (not fields and not part.keys().isdisjoint(_TOOL_KEYS))
    ):
        offer.setdefault("tool", []).append(part)
        return True
    for field in _FIELDS if fields or isinstance(part.get("instructions"), str) else ():
        if part.get(field) is not None and field not in fields:
            raise UsageError(f"{origin}: `{field}` is not an array")
    for field in fields:
        kind = _FIELDS[field]
        for index, entry in enumerate(part[field]):
            if not isinstance(entry, dict) or not isinstance(entry.get(_KEYS[kind]), str):
                raise UsageError(f"{origin}: item {index + 1} of `{field}` has no `{_KEYS[kind]}`")
        offer.setdefault(kind, []).extend(part[field])
    if isinstance(part.get("instructions"), str):
        offer.setdefault("instructions", []).append({"instructions": part["instructions"]})
    return bool(fields) or "instructions" in offer or "capabilities" in part
