import atexit
import gc
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from mcpshield.cli._desk import say_json
from mcpshield.cli._options import JsonOption, PolicyOption, StoreOption
from mcpshield.cli._starting import YesOption, insist, note, note_errors

_COLOURS = {"low": "cyan", "medium": "yellow", "high": "red", "critical": "bright_red"}


def scan(
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="[PATH]...", help="Files and folders.", show_default=False)
    ] = None,
    format: Annotated[Literal["text", "json", "sarif"], typer.Option(help="What to print.")] = "text",
    json: JsonOption = False,
    fail_on: Annotated[
        Literal["low", "medium", "high", "critical"], typer.Option(help="The lowest risk that exits with 1.")
    ] = "high",
    policy: PolicyOption = None,
    allowlist: Annotated[
        Path | None, typer.Option(help="A file of the packages, URLs and commands that configs may use.")
    ] = None,
    indicators: Annotated[
        Path | None, typer.Option(help="A file of strings that no config may hold.")
    ] = None,
    connect: Annotated[
        bool, typer.Option("--connect", help="Start the servers, and scan what they offer.")
    ] = False,
    yes: YesOption = False,
    store: StoreOption = None,
    if_any: Annotated[bool, typer.Option("--if-any", help="Pass over files with nothing to scan.")] = False,
) -> None:
    """Scan saved listings, client configs and skill folders.

    With no PATH, it scans the configs and skills of the usual clients, here and in your home directory.

    Example: mcpshield scan .mcp.json .claude/skills --format sarif
    """
    # A large listing is a great many objects and no garbage, so collecting, now or at exit, is wasted.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    from mcpshield.documents import expand
    from mcpshield.operations import reports
    from mcpshield.operations.scan import scan

    # With nobody to ask, --connect is agreement for a file that was named, not for one that was found.
    named = bool(paths) and not any(expand(path).is_dir() for path in paths or ())
    report = scan(
        paths or (),
        policy=policy,
        allowlist=allowlist,
        indicators=indicators,
        fail_on=fail_on,
        connect=partial(insist, yes=yes or (named and not sys.stdin.isatty())) if connect else None,
        store=store,
        progress=note,
        if_any=if_any,
    )
    note_errors(report.errors)
    if json or format != "text":
        say_json(reports.as_sarif(report) if format == "sarif" else report)
    else:
        for severity, line in reports.as_lines(report):
            typer.secho(line, fg=_COLOURS.get(severity))
    raise typer.Exit(report.exit_code)
