"""What the commands of someone who operates a shield share: the store, the terminal and the output."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from mcpshield.errors import UsageError

if TYPE_CHECKING:
    from pathlib import Path

    from mcpshield.store.protocol import Store
    from mcpshield.store.records import Request
    from mcpshield.verdicts import Scope

Ids = Annotated[
    list[str], typer.Argument(metavar="ID...", help="Requests, as `mcpshield review` lists them.")
]


def existing_store(store: str | None) -> Store:
    """A mistyped path must not pass for a store in which all is well."""
    from mcpshield.documents import expand
    from mcpshield.store.opening import open_store

    if store and store != "memory" and "://" not in store:
        path = expand(store)
        if not (path / "state.db" if path.is_dir() else path).exists():
            raise UsageError(f"there is no store at {store}")
    return open_store(store)


def in_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def say(line: str = "") -> None:
    from mcpshield.detect.unicode import visible

    print(visible(line), flush=True)


def say_json(value: object, *, indent: int | None = 2) -> None:
    """In ASCII, so that no character of a server's can act on a terminal or split a line."""
    import json

    import msgspec

    print(json.dumps(msgspec.to_builtins(value, enc_hook=dict), indent=indent), flush=True)


def say_table(rows: Sequence[Sequence[object]]) -> None:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(str(cell).ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def show_all(requests: Sequence[Request]) -> None:
    from mcpshield.display import show
    from mcpshield.operations.review import grouped

    for group in grouped(requests):
        show(group, sys.stdout)
        say()


def settle(store: Store, ids: Sequence[str], scope: Scope | None, policy: Path | None) -> list[Request]:
    """Decide requests, and say what came of it."""
    from mcpshield.display import subject
    from mcpshield.operations.review import decide
    from mcpshield.policy_file import load_policy

    decided = decide(store, ids, scope, limits=load_policy(policy).limits)
    lasting = {"conversation": " for its conversation", "always": " for good"}.get(scope or "", " once")
    for request in decided:
        effect = {"call": f"{lasting}; the agent must call again", "passage": "; it passes when next read"}
        outcome = effect.get(request.kind, "") if scope else ""
        say(f"{request.status.capitalize()} {subject([request])} ({request.id}){outcome}.")
    return decided
