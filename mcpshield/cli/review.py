from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from mcpshield.cli._desk import existing_store, in_terminal, say, say_json, settle, show_all
from mcpshield.cli._options import JsonOption, PolicyOption, StoreOption

if TYPE_CHECKING:
    from pathlib import Path

    from mcpshield.store.protocol import Store
    from mcpshield.store.records import Request

_OTHERS = "[r] reject, [e] explain, [S] skip, [q] quit"


def review(
    server: Annotated[str | None, typer.Option(help="Only this server's requests.")] = None,
    only_list: Annotated[bool, typer.Option("--list", help="List them, and ask nothing.")] = False,
    rejected: Annotated[bool, typer.Option("--rejected", help="List what was rejected too.")] = False,
    json: JsonOption = False,
    policy: PolicyOption = None,
    store: StoreOption = None,
) -> None:
    """Go through what is held, with diffs and findings.

    In a terminal it asks about each request, and about like changes together. Elsewhere it lists them.

    Example: mcpshield review --server github
    """
    from mcpshield.operations.review import public, waiting

    opened = existing_store(store)
    requests = waiting(opened, server=server, rejected=rejected)
    if json:
        say_json([public(request) for request in requests])
    elif not requests:
        say(f"Nothing is waiting for review{f' on {server}' if server else ''}.")
    elif only_list or rejected or not in_terminal():
        show_all(requests)
        say("Decide with `mcpshield approve ID` or `mcpshield reject ID`; `mcpshield explain ID` says more.")
    else:
        _go_through(opened, requests, policy)
        say(f"{len(waiting(opened, server=server))} left in the queue.")


def _go_through(store: Store, requests: list[Request], policy: Path | None) -> None:
    import sys

    from mcpshield.cli.explain import say_explanation
    from mcpshield.display import show, subject
    from mcpshield.errors import ApprovalError
    from mcpshield.operations.explain import explain
    from mcpshield.operations.review import grouped
    from mcpshield.store import queue
    from mcpshield.terminal import choices, scope_of

    groups = grouped(requests)
    for number, group in enumerate(groups, 1):
        # An earlier answer, or someone else, may have settled it.
        current = queue.requests(store, *(request.id for request in group))
        if not (group := [request for request in current if request.status == "pending"]):
            continue
        first = group[0]
        show(group, sys.stdout)
        verb = "Release" if first.kind == "passage" or first.rule == "quarantine" else "Approve"
        question = f"{verb} {subject(group)}?" if first.approvable else "This cannot be approved."
        keys = f"{choices(first)}, {_OTHERS}" if first.approvable else _OTHERS
        while True:
            answer = typer.prompt(f"{number}/{len(groups)} {question}\n{keys}", "s", show_default=False)
            scope, answer = scope_of(answer) if first.approvable else None, answer.strip().lower()
            if answer in ("e", "explain"):
                say_explanation(explain(store, first.id))
            elif scope or answer in ("r", "reject", "n", "no", "s", "skip", "q", "quit"):
                break
        if answer in ("q", "quit"):
            return
        if answer not in ("s", "skip"):
            try:
                settle(store, [request.id for request in group], scope, policy)
            except ApprovalError as error:
                say(f"Not done: {error}.")
        say()
