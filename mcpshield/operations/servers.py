"""What is known of each server, and the switch that cuts one off. Only `probe` and `rescan` are async."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import Literal

import msgspec
from msgspec.structs import replace

from mcpshield.core import shown
from mcpshield.errors import UsageError
from mcpshield.messages import Event
from mcpshield.operations.inspection import probe, rescan
from mcpshield.operations.log import Filter, note, query
from mcpshield.store import queue
from mcpshield.store.ledger import Ledger
from mcpshield.store.protocol import Store
from mcpshield.store.records import Standing, load
from mcpshield.suggest import nearest

__all__ = ["Summary", "disable", "enable", "list_servers", "probe", "rescan"]


class Summary(msgspec.Struct, frozen=True):
    """`target` is the bound command or URL, less its secrets. Approving `quarantine` lifts that."""

    name: str
    state: Literal["enabled", "disabled", "quarantined"]
    target: str | None
    pinned: int
    pending: int
    quarantine: str | None


def list_servers(store: Store, *, known: Collection[str] = ()) -> list[Summary]:
    """Every server that has left something in the store, and those that are `known` from elsewhere."""
    requests = queue.requests(store)
    with store.transaction() as tx:
        standings = {name: load(text, Standing) for _, name, text in tx.items("standing", "")}
        slots = {(name, key.rpartition(" ")[0]) for name, key, _ in tx.items("pin")}
        sealed = {name for name, _, _ in tx.items("sealed")}
    pinned = Counter(name for name, _ in slots)
    pending = Counter(request.server for request in requests if request.status == "pending")
    quarantines = {request.server: request.id for request in requests if request.rule == queue.QUARANTINE}
    summaries = []
    for name in sorted({*known, *standings, *pinned, *sealed, *pending}):
        standing = standings.get(name, Standing())
        summaries.append(
            Summary(
                name,
                "disabled" if standing.disabled else "quarantined" if standing.quarantine else "enabled",
                standing.binding.shown if standing.binding else None,
                pinned[name],
                pending[name],
                quarantines.get(name),
            )
        )
    return summaries


def disable(
    store: Store, name: str, *, reason: str = "", by: str | None = None, known: Collection[str] = ()
) -> Summary:
    """Stop all traffic to and from a server, in every process that shares the store, within a second."""
    return _switch(store, name, True, reason, by, known)


def enable(
    store: Store, name: str, *, reason: str = "", by: str | None = None, known: Collection[str] = ()
) -> Summary:
    """Undo `disable`. Whatever is held or quarantined stays so."""
    return _switch(store, name, False, reason, by, known)


def _switch(
    store: Store, name: str, disabled: bool, reason: str, by: str | None, known: Collection[str]
) -> Summary:
    # A slip of the finger must not pass for a server switched off. Some leave nothing but events.
    names = {summary.name for summary in list_servers(store, known=known)}
    if name not in names and not any(each.event.server == name for each in query(store, Filter(server=name))):
        remedy = ". To disable it in advance, use --force" if disabled else ""
        raise UsageError(f"no server called {name!r} has used this store{nearest(name, names)}{remedy}")
    Ledger(store).amend(name, lambda standing: replace(standing, disabled=disabled))
    note(
        store,
        Event("server", name, verdict="disabled" if disabled else "enabled", reason=shown(reason)),
        by=by,
    )
    return next(summary for summary in list_servers(store) if summary.name == name)
