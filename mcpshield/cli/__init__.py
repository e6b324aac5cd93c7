"""The `mcpshield` command. A command imports what it needs when it runs, so that `--help` is quick."""

import typer

from mcpshield.cli import demo

app = typer.Typer(
    add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)


@app.callback()
def _root() -> None:
    """Makes third-party MCP servers safe to use.

    Exit codes: 0 clean, 1 findings or drift, 2 could not check.
    """


app.command()(demo.demo)


def main() -> None:
    app()
