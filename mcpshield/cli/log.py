from __future__ import annotations

import time
from typing import TYPE_CHECKING, Annotated

import typer

from mcpshield.cli._desk import existing_store, say, say_json
from mcpshield.cli._options import StoreOption
from mcpshield.errors import UsageError

if TYPE_CHECKING:
    from mcpshield.operations.log import Exposure
    from mcpshield.store.trail import Entry, Verification


def log(
    server: Annotated[str | None, typer.Option(help="Only this server. Texts may be globs.")] = None,
    name: Annotated[str | None, typer.Option("--name", "--tool", help="Only this tool or prompt.")] = None,
    kind: Annotated[str | None, typer.Option(help="Such as call, result, listed, approval, server.")] = None,
    verdict: Annotated[str | None, typer.Option(help="Such as allow, ask, deny, sanitize, approved.")] = None,
    rule: Annotated[str | None, typer.Option(help="Only this rule.")] = None,
    conversation: Annotated[str | None, typer.Option(help="Only this conversation.")] = None,
    request: Annotated[str | None, typer.Option(help="Only this request.")] = None,
    since: Annotated[str | None, typer.Option(help="From 90m, 2h or 7d ago, or an ISO 8601 time.")] = None,
    until: Annotated[str | None, typer.Option(help="Up to such a time.")] = None,
    after: Annotated[
        int, typer.Option(min=0, max=2**62, metavar="N", help="Only entries past this number.")
    ] = 0,
    last: Annotated[
        int | None, typer.Option("--last", "-n", min=0, max=2**62, metavar="N", help="Only the last N.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on as events arrive.")] = False,
    before_change: Annotated[
        bool,
        typer.Option(
            "--before-change", help="The calls between a --server's last good listing and its change."
        ),
    ] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Check the whole hash chain; 1 if it is broken.")
    ] = False,
    anchor: Annotated[
        str | None, typer.Option(help="Verify, against the head of an earlier check too.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON Lines.")] = False,
    store: StoreOption = None,
) -> None:
    """Query, follow, export or verify the audit trail.

    Example: mcpshield log --server github --since 2h
    """
    from mcpshield.operations import log as trail

    opened = existing_store(store)
    if verify or anchor is not None:
        return _verified(trail.verify(opened, anchor), json)
    if before_change:
        if server is None:
            raise UsageError("--before-change needs a --server")
        if (exposure := trail.exposure(opened, server, name)) is None:
            raise UsageError(f"the trail has no change to {name or 'a definition'} on {server!r}")
        return _exposed(exposure, json)
    where = trail.Filter(
        server=server,
        name=name,
        kind=kind,
        verdict=verdict,
        rule=rule,
        conversation=conversation,
        request=request,
        since=None if since is None else trail.moment(since),
        until=None if until is None else trail.moment(until),
    )
    entry = None
    for entry in (trail.follow if follow else trail.query)(opened, where, after=after, last=last):
        _say(entry, json)
    if entry is None and not json:
        typer.echo("No events match.", err=True)


def _when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def _say(entry: Entry, json: bool) -> None:
    if json:
        return say_json(entry.flat(), indent=None)
    event = entry.event
    about = event.server if event.name in ("", event.server) else f"{event.server}.{event.name}"
    by = (event.detail or {}).get("by")
    notes = (event.rule, event.request, by and f"by {by}", event.reason and f"({event.reason})")
    line = f"{entry.number:>5}  {_when(event.time)}  {event.kind:10}  {event.verdict:9}  {about}"
    say("  ".join([line, *filter(None, notes)]))


def _verified(result: Verification, json: bool) -> None:
    if json:
        say_json(result, indent=None)
    elif result.intact:
        say(f"The trail is intact: {result.entries} entries, after {result.pruned} that were pruned.")
        say(f"Keep its head elsewhere, for --anchor: {result.head}")
    else:
        for line in ("The trail is broken:", *(f"  {problem}" for problem in result.problems)):
            say(line)
    raise typer.Exit(0 if result.intact else 1)


def _exposed(exposure: Exposure, json: bool) -> None:
    if not json:
        good = _when(exposure.last_good) if exposure.last_good else "before the trail begins"
        say(f"Last good listing: {good}. Calls from then until the change was seen: {len(exposure.calls)}.")
    for entry in (*exposure.calls, exposure.change):
        _say(entry, json)
