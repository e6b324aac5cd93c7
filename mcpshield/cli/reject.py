from typing import Annotated

import typer

from mcpshield.cli._desk import Ids, existing_store, settle
from mcpshield.cli._options import PolicyOption, StoreOption


def reject(
    ids: Ids,
    _yes: Annotated[bool, typer.Option("--yes", "-y", hidden=True)] = False,
    policy: PolicyOption = None,
    store: StoreOption = None,
) -> None:
    """Keep a request held, and take it off the list.

    `mcpshield review --rejected` still shows it, and it can still be approved.

    Example: mcpshield reject 3f9c2a71b0de
    """
    settle(existing_store(store), ids, None, policy)
