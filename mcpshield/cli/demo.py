import typer

_STYLES = {"heading": "bold", "good": "green", "bad": "red", "diff": "yellow", "plain": ""}


def demo() -> None:
    """Watch a server turn hostile after three calls, without and with the shield.

    It needs no model, key or network, and keeps no state.

    Example: mcpshield demo
    """
    import anyio
    from rich.console import Console

    from mcpshield.demo import run

    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)

    def say(style: str, line: str) -> None:
        console.print(f"\n{line}" if style == "heading" else f"  {line}", style=_STYLES[style])

    if not anyio.run(run, say):
        raise typer.Exit(1)
