from enum import StrEnum
from typing import Annotated

import typer

from mcpshield.cli._desk import Ids, existing_store, in_terminal, settle, show_all
from mcpshield.cli._options import PolicyOption, StoreOption
from mcpshield.errors import UsageError


class Scope(StrEnum):
    once = "once"
    conversation = "conversation"
    always = "always"


def approve(
    ids: Ids,
    scope: Annotated[Scope, typer.Option(help="How long the approval of a call lasts.")] = Scope.once,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not show it and ask first.")] = False,
    policy: PolicyOption = None,
    store: StoreOption = None,
) -> None:
    """Let a held call, definition, server or passage pass.

    It needs a terminal or --yes, and takes effect in running agents within a second. A definition is
    approved as the version shown. Calls are approved one at a time.

    Example: mcpshield approve 3f9c2a71b0de
    """
    from mcpshield.operations.review import find

    opened = existing_store(store)
    requests = find(opened, ids)
    if not yes and all(request.approvable for request in requests):
        if not in_terminal():
            raise UsageError("approving needs a terminal or --yes")
        show_all(requests)
        if not typer.confirm("Approve?"):
            raise typer.Exit(1)
    settle(opened, ids, scope.value, policy)
