"""What the commands that start a config's servers share: their options, the question, and the report."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mcpshield.cli._desk import say_json
from mcpshield.errors import UsageError

if TYPE_CHECKING:
    from mcpshield.operations.configs import ConfiguredServer
    from mcpshield.operations.lock import Outcome

ConfigArgument = Annotated[Path | None, typer.Argument(metavar="CONFIG", help="An MCP client's config.")]
LockOption = Annotated[Path | None, typer.Option("--lock", help="The lock, if not the policy's.")]
OnlyOption = Annotated[list[str] | None, typer.Option("--server", help="Only this server. Repeatable.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Agree to starting the commands shown.")]


def note(text: str) -> None:
    from mcpshield.detect.unicode import visible

    typer.echo(visible(text, keep_newlines=True), err=True)


def note_errors(errors: Sequence[str]) -> None:
    for error in errors:
        note(f"mcpshield: {error}")


def agrees(servers: Sequence[ConfiguredServer], *, yes: bool) -> bool:
    """Show what would be started or opened, and ask if there is someone to ask."""
    from mcpshield.detect.configs import describe
    from mcpshield.detect.unicode import visible

    note("Servers to start or open:")
    for server in servers:
        note(f"  {visible(server.name)}: {describe(server.launch, settings=True)}")
    return yes or (sys.stdin.isatty() and typer.confirm("Go on?", err=True))


def insist(servers: Sequence[ConfiguredServer], *, yes: bool) -> None:
    if not agrees(servers, yes=yes):
        raise UsageError("nothing was started; --yes agrees to the commands shown")


def show(outcome: Outcome, risky: str, summary: str, *, json: bool) -> None:
    from mcpshield.detect.unicode import visible

    note_errors(outcome.errors)
    if json:
        return say_json(outcome)
    for drift in outcome.drift:
        what = "the server" if drift.kind == "server" else f"{drift.kind} {drift.name}"
        after = f" after {drift.calls} call{'s' * (drift.calls > 1)}" if drift.calls else ""
        typer.secho(visible(f"{drift.server}: {what} was {drift.change}{after}"), fg="yellow")
        for line in str(drift.diff or "").splitlines():
            typer.echo(f"  {line}")
    for each in outcome.risky:
        typer.secho(visible(f"{each.server}: {each.kind} {each.name} {risky}"), fg="red")
        for reason in each.reasons:
            typer.echo(f"  {reason}")
    typer.echo(visible(summary, keep_newlines=True))
