"""Reads, checks and adds to the audit trail. Every function blocks."""

import getpass
import re
import time
from collections import deque
from collections.abc import Iterator
from datetime import datetime
from fnmatch import fnmatchcase

import msgspec
from msgspec.structs import replace

from mcpshield.errors import UsageError
from mcpshield.messages import Event
from mcpshield.store import trail
from mcpshield.store.protocol import Store
from mcpshield.store.trail import Entry, Link, Verification

_POLL_SECONDS = 0.2
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_GLOBS = ("server", "name", "kind", "verdict", "conversation")


class Filter(msgspec.Struct, frozen=True, kw_only=True):
    """What an event must match. Texts are exact or globs, and times are seconds since the epoch."""

    server: str | None = None
    name: str | None = None
    kind: str | None = None
    verdict: str | None = None
    rule: str | None = None
    conversation: str | None = None
    request: str | None = None
    since: float | None = None
    until: float | None = None

    def matches(self, event: Event) -> bool:
        detail = event.detail or {}
        return (
            all(_like(getattr(event, field), getattr(self, field)) for field in _GLOBS)
            and any(_like(rule, self.rule) for rule in (event.rule, *detail.get("rules", ())))
            and self.request in (None, event.request, *detail.get("withheld", ()))
            and (self.since is None or event.time >= self.since)
            and (self.until is None or event.time <= self.until)
        )

    def words(self) -> list[str]:
        """What the stored text of every match must hold."""
        texts = (value for value in msgspec.structs.astuple(self) if isinstance(value, str))
        return [text for text in texts if re.fullmatch(r"[\w./-]+", text, re.ASCII)]


class Exposure(msgspec.Struct, frozen=True):
    """A change, and the calls to its server since the last listing known to be good, if there was one."""

    change: Entry
    last_good: float | None
    calls: list[Entry]


def query(
    store: Store, where: Filter | None = None, *, after: int = 0, last: int | None = None
) -> Iterator[Entry]:
    """The matching entries past a number, oldest first: all of them, or the `last` few."""
    where = where or Filter()
    entries = (each for each in trail.read(store, after, holding=where.words()) if where.matches(each.event))
    return entries if last is None else iter(deque(entries, last))


def follow(
    store: Store, where: Filter | None = None, *, after: int = 0, last: int | None = None
) -> Iterator[Entry]:
    """As `query`, and then each new match, for ever."""
    while True:
        with store.transaction() as tx:
            head = trail.link(tx, "head").number
        for entry in query(store, where, after=after, last=last):
            after = entry.number
            yield entry
        after, last = max(after, head), None
        time.sleep(_POLL_SECONDS)


def verify(store: Store, anchor: str | None = None) -> Verification:
    """Check the chain, and that it still holds `anchor`, the `head` of an earlier check."""
    if anchor is None:
        return trail.verify(store)
    if not (match := re.fullmatch(r"(\d{1,18}):([0-9a-f]{64}|)", anchor.strip())):
        raise UsageError(f"an anchor is NUMBER:HASH, as an earlier check printed it, not {anchor!r}")
    return trail.verify(store, Link(int(match[1]), match[2]))


def exposure(store: Store, server: str, name: str | None = None) -> Exposure | None:
    """Which calls ran between the last good listing and a server's latest change, or that of one definition.

    A server can turn right after it is listed, so these calls may have met the changed server.
    """
    good: dict[str, float] = {}
    # A version is recorded again by each new connection that meets it, and that is not a new change.
    met: set[str] = set()
    found = None
    for entry in query(store, Filter(server=server)):
        event, detail = entry.event, entry.event.detail or {}
        kind = detail.get("kind", "")
        if event.kind == "call" and "listed" in detail:
            good[kind] = max(good.get(kind, 0), detail["listed"])
        elif event.kind == "listed" and event.verdict == "pinned":
            good.setdefault(kind, event.time)
        elif event.kind == "listed" and event.fingerprint not in met and _like(event.name, name):
            met.add(event.fingerprint)
            found = entry, good.get(kind)
    if found is None:
        return None
    change, since = found
    ran = Filter(server=server, kind="call", since=since, until=change.event.time)
    calls = [each for each in query(store, ran) if each.event.verdict == "allow"]
    return Exposure(change, since, calls)


def moment(text: str) -> float:
    """The time that `90m`, `2h` or `7d` ago was, or that of an ISO 8601 text, local unless it has a zone."""
    if match := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", text.strip()):
        return time.time() - float(match[1]) * _UNITS[match[2]]
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(f"{text!r} is not a time; write 90m, 2h, 7d or 2026-03-14T09:30") from None


def note(store: Store, *events: Event, by: str | None = None) -> None:
    """Record what a person did, and who: by default, the user that this process runs as."""
    by = by or _user()
    trail.append(store, [replace(event, detail={**(event.detail or {}), "by": by}) for event in events])


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "unknown"


def _like(text: str, pattern: str | None) -> bool:
    return pattern is None or text == pattern or fnmatchcase(text, pattern)
