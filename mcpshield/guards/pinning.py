"""Pins definitions at first contact, and afterwards holds whatever is new or has changed."""

from collections import Counter
from collections.abc import Awaitable, Sequence
from operator import attrgetter

import anyio
from msgspec.structs import replace

from mcpshield.detect.unicode import visible
from mcpshield.errors import CheckError
from mcpshield.guards.scanning import ensure_scanned, is_risky, scan
from mcpshield.hookspecs import hookimpl
from mcpshield.messages import CAPABILITIES, Definition, Event, Kind
from mcpshield.pins.canonical import identity
from mcpshield.pins.diff import diff
from mcpshield.requests import identity_of, pin_of
from mcpshield.server import Server
from mcpshield.store.records import Pin
from mcpshield.verdicts import Verdict, ask, deny

_NEW = ask("it was not there at first contact", rule="definition-new")
_UNREVIEWED = ask("the strict preset trusts nothing until it is approved or locked", rule="definition-new")
_UNLOCKED = deny("the lock does not list this version; review it and run `mcpshield lock`", rule="not-locked")
_REPEATED = deny("the listing has this name twice, with different content", rule="definition-repeated")
_fingerprint = attrgetter("fingerprint")
_NAMELESS = deny("it has no name", rule="malformed")


class Pinning:
    @hookimpl(trylast=True)
    def check_listing(
        self, server: Server, kind: Kind, definitions: Sequence[Definition]
    ) -> dict[str, Verdict] | Awaitable[dict[str, Verdict]] | None:
        if kind == "resource":
            definitions = [each for each in definitions if server.settings.pins_resource(each.name)]
        verdicts = _ambiguous(definitions)
        if not server.settings.pin and server.locked is None:
            return verdicts
        pinned = server.baseline(kind).fingerprints.get(kind, set())
        if kind in server.baseline(kind).sealed and pinned.issuperset(map(_fingerprint, definitions)):
            return verdicts
        return self._compare(server, kind, definitions, verdicts)

    async def _compare(
        self, server: Server, kind: Kind, definitions: Sequence[Definition], ambiguous: dict[str, Verdict]
    ) -> dict[str, Verdict]:
        await ensure_scanned(definitions)
        if kind != "content" and kind not in server.baseline(kind).sealed:
            await _take_baseline(server, kind, definitions)
        pinned = server.baseline(kind).fingerprints.get(kind, ())
        unmatched = [each for each in definitions if each.fingerprint not in pinned]
        if welcome := [each for each in unmatched if each.name not in ambiguous and _is_welcome(each)]:
            await server.update(lambda: server.pin_ledger.pin_new(server.name, map(pin_of, welcome)))
            await _record(server, welcome, "pinned")
        if not unmatched:
            return ambiguous
        held = await server.offload_once(_judge_all, unmatched, lambda: _judge_all(unmatched))
        for definition, verdict in held.items():
            if verdict.diff and verdict.diff.grade == "hostile" and not definition.cache.get(Pinning):
                reason = f"a change to {definition.name} brought in a finding"
                await server.quarantine(reason, cause=definition.fingerprint)
                definition.cache[Pinning] = True
        await _record(server, list(held), "held")
        verdicts = {definition.name: verdict for definition, verdict in held.items()}
        if server.locked is not None and kind != "content":  # Only a new lock can admit these.
            verdicts = {name: replace(_UNLOCKED, diff=verdict.diff) for name, verdict in verdicts.items()}
        return verdicts | ambiguous


def _ambiguous(definitions: Sequence[Definition]) -> dict[str, Verdict]:
    names = {definition.name for definition in definitions}
    verdicts = {"": _NAMELESS} if "" in names else {}
    if len(names) < len(definitions):
        counts = Counter(definition.name for definition in definitions)
        copies = {(each.name, identity_of(each)) for each in definitions if counts[each.name] > 1}
        verdicts |= {
            name: _REPEATED for name, count in Counter(name for name, _ in copies).items() if count > 1
        }
    return verdicts


async def _take_baseline(server: Server, kind: Kind, definitions: Sequence[Definition]) -> None:
    """Seal every kind at once. Instructions come with the handshake, before anything can be listed."""
    found = {kind: definitions}
    capabilities = server.capabilities

    async def peek(other: Kind) -> None:
        # A kind that fails, or never answers, is sealed empty.
        with anyio.move_on_after(server.policy.limits.hook_seconds * 0.8):
            try:
                found[other] = await server.peek(other)
            except CheckError as error:
                if error.rule == "connection-closed":
                    lost.append(error)

    lost: list[CheckError] = []
    async with anyio.create_task_group() as tasks:
        for other in CAPABILITIES.keys() - {kind} if kind in CAPABILITIES else ():
            found[other] = ()
            offered = capabilities is None or CAPABILITIES[other] in {
                *capabilities,
                *(capabilities.get("extensions") or ()),
            }
            if other == "tool" or (offered and (other != "resource" or server.settings.pin_resources)):
                tasks.start_soon(peek, other)
    if lost:  # The server did not refuse; it went away, and first contact is still to come.
        raise lost[0]
    if "resource" in found:
        found["resource"] = [each for each in found["resource"] if server.settings.pins_resource(each.name)]
    clean: list[Definition] = []
    flagged: list[str] = []
    for listed in found.values() if server.policy.preset != "strict" else ():
        await ensure_scanned(listed)
        ambiguous = _ambiguous(listed)
        clean += [each for each in listed if each.name not in ambiguous and not is_risky(each.cache[scan])]
        flagged += [each.fingerprint for each in listed if is_risky(each.cache[scan])]
    await server.update(lambda: server.pin_ledger.seal(server.name, found, map(pin_of, clean), flagged))
    await _record(server, [each for each in clean if _matches(each)], "pinned")


def _pins(definition: Definition) -> list[Pin]:
    return definition.server.baseline(definition.kind).pins.get(
        (definition.kind, pin_of(definition).name), []
    )


def _matches(definition: Definition) -> bool:
    return definition.fingerprint in definition.server.baseline(definition.kind).fingerprints.get(
        definition.kind, ()
    )


def _is_welcome(definition: Definition) -> bool:
    """Whether a name with no pin gets one without a question."""
    server, kind = definition.server, definition.kind
    if kind == "content":
        invited = server.policy.preset != "strict"
    else:
        invited = server.settings.new_tools == "scan" and kind == "tool" and server.locked is None
        invited |= definition.fingerprint in server.baseline(kind).sealed
        invited &= not is_risky(definition.cache[scan])
    return invited and not _pins(definition)


def _judge_all(definitions: Sequence[Definition]) -> dict[Definition, Verdict]:
    verdicts = {each: verdict for each in definitions if (verdict := _judge(each))}
    groups = Counter(
        verdict.diff for verdict in verdicts.values() if verdict.diff and verdict.diff.grade == "cosmetic"
    )
    for definition, verdict in verdicts.items():
        if verdict.diff and (others := groups[verdict.diff] - 1) > 0:
            verdicts[definition] = replace(
                verdict, reason=f"{verdict.reason}, like {others} more that one answer covers"
            )
    return verdicts


def _judge(definition: Definition) -> Verdict | None:
    server, pins = definition.server, _pins(definition)
    if _matches(definition):
        return None
    if not pins:
        if (
            definition.fingerprint in server.baseline(definition.kind).sealed
        ):  # The scanner holds it, and says why.
            return None
        return _UNREVIEWED if server.policy.preset == "strict" else _NEW
    key = _judge, len(pins)
    if key not in definition.cache:
        definition.cache[key] = _change(definition, pins)
    return definition.cache[key]  # type: ignore[no-any-return]


def _change(definition: Definition, pins: list[Pin]) -> Verdict | None:
    """The slow path: compare with each pinned version, and grade the difference from the latest."""
    server, kind, name = definition.server, definition.kind, definition.name
    masks = server.settings_for(name).masks
    new = pin_of(definition)
    masked, redacted = identity(definition.wire, masks), identity(new.definition, masks)
    for pin in pins:
        was = identity(pin.definition, masks)
        if was == masked or (was == redacted and pin.identity == new.identity):
            return None
    changes = diff(pins[-1].definition, new.definition, masks)
    if findings := definition.cache[scan]:
        old = {(finding.rule, finding.severity) for finding in scan(server, kind, name, pins[-1].definition)}
        if is_risky([finding for finding in findings if (finding.rule, finding.severity) not in old]):
            changes = replace(changes, grade="hostile")
    what = f"the change is {changes.grade}" if changes.changes else "a credential in it is another"
    return Verdict(
        "ask", f"it has changed since it was pinned, and {what}", "definition-changed", diff=changes
    )


async def _record(server: Server, definitions: Sequence[Definition], status: str) -> None:
    """Keep each version in the audit trail as it arrived, less any secret."""
    if fresh := [definition for definition in definitions if not definition.cache.get(_record)]:
        await server.core.record(_event(server, pin_of(definition), status) for definition in fresh)
        for definition in fresh:
            definition.cache[_record] = True


def _event(server: Server, pin: Pin, status: str) -> Event:
    detail = {"kind": pin.kind, "definition": pin.definition}
    return Event(
        "listed", server.name, visible(pin.name[:200]), status, fingerprint=pin.fingerprint, detail=detail
    )
