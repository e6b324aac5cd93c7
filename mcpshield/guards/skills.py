"""Holds risky skills, and the tools that they own."""

import base64
from collections import Counter
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import anyio
from msgspec.structs import replace

from mcpshield import requests
from mcpshield.core import shown
from mcpshield.detect.findings import BANDS, Finding
from mcpshield.detect.skills import declared_tools, declares, frontmatter_of, in_scope, scan_skill, skill_band
from mcpshield.documents import text_in
from mcpshield.errors import CheckError
from mcpshield.hookspecs import hookimpl
from mcpshield.messages import SKILLS, Call, Definition, Kind
from mcpshield.policy import Policy
from mcpshield.server import Server
from mcpshield.store.ledger import touch
from mcpshield.store.records import dump, load
from mcpshield.verdicts import Json, Verdict, deny

_MOST_FINDINGS = 20


def guards(policy: Policy) -> list[object]:
    return [Skills()]


@dataclass
class Known:
    """The skills that one connection has met, by URI: the latest version, and the tools of every version."""

    latest: dict[str, Definition] = field(default_factory=dict)
    declared: dict[str, set[str]] = field(default_factory=dict)
    judged: Counter[str] = field(default_factory=Counter)
    held: set[str] = field(default_factory=set)
    passed: set[str] = field(default_factory=set)


def owners(server: Server, tool: str) -> list[str]:
    """The URIs of the server's skills that have the tool under `allowed-tools`."""
    known: Known | None = server.state.get(Known)
    return [uri for uri, declared in known.declared.items() if declares(declared, tool)] if known else []


def files_in(uri: str, skill: str, result: Json) -> dict[str, str]:
    """The text of a read, under its name in the skill's folder."""
    contents, texts = result.get("contents"), []
    for content in contents if isinstance(contents, list) else ():
        if isinstance(content, dict) and isinstance(content.get("text"), str):
            texts.append(content["text"])
        if isinstance(content, dict) and isinstance(content.get("blob"), str):
            texts.append(text_in(base64.b64decode(content["blob"])))
    return {uri.removeprefix(_folder(skill)): "\n".join(texts)}


class Skills:
    @hookimpl(trylast=True)
    def check_listing(
        self, server: Server, kind: Kind, definitions: Sequence[Definition]
    ) -> Awaitable[Mapping[str, Verdict | tuple[Verdict, ...]]] | None:
        if kind == "skill" and definitions:
            return _judge_skills(server, definitions)
        if kind == "tool" and _has_skills(server):
            return _judge_tools(server, [tool.name for tool in definitions])
        return None

    @hookimpl(trylast=True)
    def check_call(self, call: Call) -> Awaitable[Verdict | None] | None:
        if Known in call.server.state and call.method == "tools/call" and owners(call.server, call.name):
            return _judge_call(call)
        return None

    @hookimpl(trylast=True)
    def check_result(self, call: Call, result: Json) -> Awaitable[Verdict | None] | None:
        if call.method != "resources/read" or Known not in call.server.state:
            return None
        known: Known = call.server.state[Known]
        around = [uri for uri in known.latest if call.name.startswith(_folder(uri))]
        return _judge_file(call, known.latest[max(around, key=len)], result) if around else None


def _has_skills(server: Server) -> bool:
    if Known in server.state or server.baseline("skill").fingerprints.get("skill"):
        return True
    return SKILLS in ((server.capabilities or {}).get("extensions") or ())


def _folder(uri: str) -> str:
    return uri.rpartition("/")[0] + "/"


async def _judge_skills(server: Server, skills: Sequence[Definition]) -> dict[str, tuple[Verdict, ...]]:
    known: Known = server.state.setdefault(Known, Known())

    def scan() -> dict[str, list[Finding]]:
        for skill in skills:
            if Skills not in skill.cache:
                skill.cache[Skills] = _scan(skill, {})
        return _remember(server, {skill.name: skill.cache[Skills] for skill in skills})

    for skill in skills:
        pins = server.baseline("skill").pins.get(("skill", skill.name), [])
        known.latest[skill.name] = skill
        known.judged[skill.name] += 1
        for version in (skill.wire, *(pin.definition for pin in pins)):
            known.declared.setdefault(skill.name, set()).update(declared_tools(frontmatter_of(version)) or ())
    found = await anyio.to_thread.run_sync(scan)
    return {
        uri: verdicts for uri, findings in found.items() if (verdicts := _verdicts(server, uri, findings))
    }


async def _judge_file(call: Call, skill: Definition, result: Json) -> Verdict | None:
    """A skill's files are met one at a time, and what each shows counts against the whole skill."""
    server = call.server
    findings = await anyio.to_thread.run_sync(lambda: _scan(skill, files_in(call.name, skill.name, result)))
    found = await server.update(partial(_remember, server, {skill.name: findings}))
    verdicts = _verdicts(server, skill.name, found[skill.name])
    if not (left := requests.unsettled(server, requests.identity_of(skill), verdicts)):
        return None
    server.state[Known].held.add(skill.name)
    await _held(server)  # This puts the skill in the queue, where one answer covers its files and tools.
    first = next(iter(left.values()))
    return replace(first, action="deny", reason=f"its skill is held: {first.reason}", subject="")


async def _judge_call(call: Call) -> Verdict | None:
    return (await _judge_tools(call.server, [call.name])).get(call.name)


async def _judge_tools(server: Server, tools: Sequence[str]) -> dict[str, Verdict]:
    held = await _held(server)
    return {
        tool: deny(f"the skill {uri} owns it, and is held; decide on the skill", rule="skill-held")
        for tool in (tools if held else ())
        for uri in held.intersection(owners(server, tool))
    }


async def _held(server: Server) -> set[str]:
    """The skills that any guard holds. One that is no longer listed stays as it was."""
    known: Known = server.state.setdefault(Known, Known())
    before = known.judged.copy()
    try:
        known.passed = {skill.name for skill in await server.relist("skill")}
    except CheckError as error:
        if error.rule != "listing-failed":
            raise
        return known.held | (known.latest.keys() - known.passed)
    known.held = known.held.union(known.judged - before) - known.passed
    return known.held


def _scan(skill: Definition, files: Mapping[str, str]) -> list[Finding]:
    server = skill.server
    tools = {name for kind, name in server.baseline("tool").pins if kind == "tool"}
    tools.update(server.neighbours.get(server.name, ()))
    return scan_skill(frontmatter_of(skill.wire), files, hosts=server.policy.skills.hosts, tools=tools)


def _remember(server: Server, found: Mapping[str, list[Finding]]) -> dict[str, list[Finding]]:
    """Add to all that was ever found in each skill, so that no rescan and no new version loosens it."""
    everything = {}
    with server.pin_ledger.store.transaction(write=any(found.values())) as tx:
        for uri, findings in found.items():
            key = server.ledger.digest(uri)
            old = load(tx.get("skill", server.name, key) or "[]", list[Finding])
            fresh = [replace(each, path=shown(each.path, 200), span=(0, 0)) for each in findings]
            everything[uri] = _gravest(server, [*old, *fresh])
            if findings and everything[uri] != old:
                tx.put("skill", server.name, {key: dump(everything[uri])})
                touch(tx, "state", server.name)
    return everything


def _gravest(server: Server, findings: list[Finding]) -> list[Finding]:
    """A bounded number for each rule, so that a flood of one kind pushes out no other."""
    hosts, by_rule = server.policy.skills.hosts, dict[str, list[Finding]]()
    for finding in sorted(
        dict.fromkeys(findings), key=lambda f: (in_scope(f, hosts), -BANDS.index(f.severity))
    ):
        by_rule.setdefault(finding.rule, []).append(finding)
    return [finding for same in by_rule.values() for finding in same[:_MOST_FINDINGS]]


def _verdicts(server: Server, uri: str, findings: list[Finding]) -> tuple[Verdict, ...]:
    """One for each rule. An approval covers the findings that were shown, and no later one."""
    settings, hosts = server.settings_for(uri), server.policy.skills.hosts
    findings = [each for each in findings if not settings.suppresses(each.rule) and not in_scope(each, hosts)]
    if (risk := skill_band(findings)) not in ("high", "critical"):
        return ()
    verdicts = []
    for rule in dict.fromkeys(finding.rule for finding in findings if finding.severity != "low"):
        own = tuple(finding for finding in findings if finding.rule == rule and finding.severity != "low")
        subject = server.ledger.digest(sorted(finding.evidence for finding in own))
        reason = f"the scan rates the skill {risk}"
        verdicts.append(Verdict("deny" if risk == "critical" else "ask", reason, rule, subject, own))
    return tuple(verdicts)
