from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from mcpshield.cli._desk import existing_store, say, say_json, say_table, show_all
from mcpshield.cli._options import JsonOption, PolicyOption, StoreOption
from mcpshield.cli._starting import YesOption, insist
from mcpshield.errors import UsageError

app = typer.Typer()
Name = Annotated[str, typer.Argument(help="The name that the server was wrapped under.")]
Config = Annotated[Path | None, typer.Option(help="A client config that says how to reach the server.")]
Reason = Annotated[str, typer.Option(help="Why, for the audit trail.")]


@app.callback(invoke_without_command=True)
def servers(
    context: typer.Context, json: JsonOption = False, policy: PolicyOption = None, store: StoreOption = None
) -> None:
    """List, probe, rescan, disable and enable servers.

    Example: mcpshield servers disable github
    """
    if context.invoked_subcommand is None:
        list_(json, policy, store)
    elif json or policy or store:  # Ignoring them would disable a server in the wrong store.
        raise UsageError(f"put the options after `{context.invoked_subcommand}`")


@app.command("list")
def list_(json: JsonOption = False, policy: PolicyOption = None, store: StoreOption = None) -> None:
    """Show each server's state, pins and held requests.

    Example: mcpshield servers list --json
    """
    from mcpshield.operations.servers import list_servers
    from mcpshield.policy_file import load_policy

    found = list_servers(existing_store(store), known=load_policy(policy).servers)
    if json:
        return say_json(found)
    if not found:
        return say("No server has used this store.")
    rows = [(each.name, each.state, each.pinned, each.pending, each.target or "-") for each in found]
    say_table([("NAME", "STATE", "PINNED", "HELD", "BOUND TO"), *rows])
    for each in found:
        if each.quarantine:
            say(f"{each.name} is quarantined; see `mcpshield explain {each.quarantine}`.")


_PROBE = """Connect to a server and show what would be held.

It calls no tool, and pins and queues nothing. A disabled server is reached without its stored secrets.
It needs --config, or a --policy with the server's `command` or `url`.

Example: mcpshield servers probe github --config .mcp.json
"""
_RESCAN = """Judge a server's definitions again, and queue what is held.

They are taken live if --config or --policy says how to reach it. Otherwise its pins are scanned.

Example: mcpshield servers rescan github --config .mcp.json --policy policy.toml
"""


@app.command("rescan", help=_RESCAN)
@app.command("probe", help=_PROBE)
def inspect(
    context: typer.Context,
    name: Name,
    config: Config = None,
    yes: YesOption = False,
    json: JsonOption = False,
    policy: PolicyOption = None,
    store: StoreOption = None,
) -> None:
    import logging

    import anyio

    from mcpshield import Shield
    from mcpshield.operations import inspection

    rescan = context.command.name == "rescan"
    logging.getLogger("mcpshield").setLevel(logging.ERROR)  # The report says all that the warnings would.
    shield = Shield(policy, store=existing_store(store))
    if (source := inspection.locate(shield.policy, name, config)) is not None:
        insist([source], yes=yes)
    report = anyio.run(inspection.rescan if rescan else inspection.probe, shield, name, source)
    if json:
        say_json(report.public())
    else:
        show_all(report.held)
        if report.absent:
            say(f"Pinned but no longer offered: {', '.join(report.absent)}.")
        if report.withheld:
            say(f"It is disabled, so it went without {', '.join(report.withheld)}.")
        checked = f"{report.checked} {'live' if report.live else 'pinned'} definitions"
        queued = "; see `mcpshield review`" if rescan else "; `rescan` would queue them"
        say(f"{name}: {checked} checked, {len(report.held)} not trusted{queued if report.held else ''}.")
    raise typer.Exit(1 if report.held or report.absent else 0)


@app.command()
def disable(
    name: Name,
    reason: Reason = "",
    force: Annotated[bool, typer.Option("--force", help="Even if no agent has used that name yet.")] = False,
    policy: PolicyOption = None,
    store: StoreOption = None,
) -> None:
    """Cut a server off, in running agents too, within a second.

    Example: mcpshield servers disable github --reason "INC-204"
    """
    from mcpshield.operations.servers import disable
    from mcpshield.policy_file import load_policy

    disable(
        existing_store(store), name, reason=reason, known=[name] if force else load_policy(policy).servers
    )
    say(f"{name} is disabled.")


@app.command()
def enable(name: Name, reason: Reason = "", policy: PolicyOption = None, store: StoreOption = None) -> None:
    """Undo `disable`. What is held or quarantined stays so.

    Example: mcpshield servers enable github
    """
    from mcpshield.operations.servers import enable
    from mcpshield.policy_file import load_policy

    summary = enable(existing_store(store), name, reason=reason, known=load_policy(policy).servers)
    still = (
        f", but still quarantined; see `mcpshield explain {summary.quarantine}`" if summary.quarantine else ""
    )
    say(f"{name} is enabled{still}.")
