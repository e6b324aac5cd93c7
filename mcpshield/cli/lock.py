import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from mcpshield.cli._options import JsonOption, PolicyOption, StoreOption
from mcpshield.cli._starting import ConfigArgument, LockOption, OnlyOption, YesOption, insist, note, show


def lock(
    config: ConfigArgument = None,
    path: LockOption = None,
    yes: YesOption = False,
    policy: PolicyOption = None,
    only: OnlyOption = None,
    skills: Annotated[
        list[Path] | None, typer.Option(help="Lock this folder of skills too. Repeatable.")
    ] = None,
    key: Annotated[
        Path | None,
        typer.Option(help="Sign with this Ed25519 private key, or the one in $MCPSHIELD_SIGNING_KEY."),
    ] = None,
    serial: Annotated[int | None, typer.Option(min=1, help="The lock's serial, if not the next one.")] = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Write the lock: every definition that a config's servers offer, to review and commit.

    Risky definitions are left out, and the exit code is then 1. With --key and no CONFIG, the lock is signed
    as it stands.

    Example: mcpshield lock .mcp.json --lock mcpshield.lock
    """
    from mcpshield.documents import expand
    from mcpshield.operations.lock import write_lock
    from mcpshield.operations.reports import counted

    # Taken out of the environment, so that no config can name it as a variable.
    signing = os.environ.pop("MCPSHIELD_SIGNING_KEY", "").encode() or None
    outcome = write_lock(
        config,
        path,
        consent=partial(insist, yes=yes),
        policy=policy,
        only=only or (),
        skills=skills or (),
        key=expand(key).read_bytes() if key else signing,
        serial=serial,
        store=store,
        progress=note,
    )
    summary = "Nothing was written."
    if outcome.serial:
        state = f"serial {outcome.serial}, {'signed' if outcome.signed else 'unsigned'}"
        summary = f"{outcome.lock} {'is written' if outcome.written else 'is unchanged'} ({state})"
        summary += f": {counted(outcome.checked)}." if outcome.checked else "."
        summary += f'\nFor the policy: lock_key = "{outcome.lock_key}"' if outcome.lock_key else ""
    show(outcome, "is left out", summary, json=json)
    raise typer.Exit(2 if outcome.errors else int(bool(outcome.risky)))
