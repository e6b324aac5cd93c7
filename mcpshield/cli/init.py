from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from mcpshield.cli._options import StoreOption
from mcpshield.cli._starting import YesOption, agrees, note, note_errors


def init(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="An MCP client's config.")],
    output: Annotated[
        str, typer.Option("--output", "-o", help="Where to write; - prints it.")
    ] = "mcpshield.toml",
    yes: YesOption = False,
    store: StoreOption = None,
) -> None:
    """Write a starter policy, with each tool's inferred labels, to edit.

    The servers are started to list their tools, if you agree. No file of yours is overwritten.

    Example: mcpshield init .mcp.json --output mcpshield.toml
    """
    from mcpshield.operations.init import starter_policy

    file = None if output == "-" else output
    starter = starter_policy(config, file, consent=partial(agrees, yes=yes), store=store, progress=note)
    note_errors(starter.errors)
    if file is None:
        typer.echo(starter.text, nl=False)
    else:
        typer.echo(f"{file} is written, with the labels of {starter.tools} tool{'s' * (starter.tools != 1)}.")
    if not starter.tools and not starter.errors and not yes:
        note("To start the servers and list their tools, run this again with --yes.")
    raise typer.Exit(2 if starter.errors else 0)
