"""The `mcpshield` command. Each module here is one command: a function of its own name, or a group `app`.

A command imports what it needs when it runs, so that `--help` is quick.
"""

import io
import pkgutil
import sys
from importlib import import_module
from typing import Annotated

import typer

from mcpshield.cli._starting import note_errors
from mcpshield.errors import ShieldError

app = typer.Typer(
    add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)


def _say_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"mcpshield {version('mcpshield-sdk')}")
        raise typer.Exit


@app.callback()
def _root(
    _version: Annotated[
        bool, typer.Option("--version", callback=_say_version, help="Print the version.")
    ] = False,
) -> None:
    """Makes third-party MCP servers safe to use.

    Exit codes: 0 clean, 1 findings or drift, 2 could not check.
    """


for _name in (found.name for found in pkgutil.iter_modules(__path__) if not found.name.startswith("_")):
    _module = import_module(f"{__name__}.{_name}")
    if hasattr(_module, "app"):
        app.add_typer(_module.app, name=_name)
    else:
        app.command(_name)(getattr(_module, _name))


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A pipe on Windows cannot take every name.
            stream.reconfigure(errors="backslashreplace")
    try:
        app()
    except (ShieldError, OSError) as error:
        note_errors([str(error).removeprefix("mcpshield: ")])
        sys.exit(2)
    except Exception:  # Python's own exit code, 1, would mean findings.
        sys.excepthook(*sys.exc_info())
        sys.exit(2)
