from pathlib import Path
from typing import Annotated

import typer

from mcpshield.cli._options import PolicyOption, StoreOption


def proxy(
    command: Annotated[list[str] | None, typer.Argument(help="The server's command, after `--`.")] = None,
    name: Annotated[str, typer.Option(help="The name that the server's pins are kept under.")] = "",
    url: Annotated[str | None, typer.Option(help="The server's URL, in place of a command.")] = None,
    policy: PolicyOption = None,
    store: StoreOption = None,
    conversation: Annotated[
        str | None, typer.Option(help="Share this conversation, and not that of the parent process.")
    ] = None,
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A variable that the name is bound to. Repeatable."),
    ] = None,
    cwd: Annotated[str | None, typer.Option(help="Where the command runs.")] = None,
    header: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VARIABLE", help="Send a variable's value as a header. Repeatable."),
    ] = None,
    print_config: Annotated[
        Path | None, typer.Option(metavar="CONFIG", help="Print this client config with each server wrapped.")
    ] = None,
) -> None:
    """Guard one server for a client in any language, over standard input and output.

    Example: mcpshield proxy --name memory -- npx -y @modelcontextprotocol/server-memory
    """
    if print_config is None:
        from mcpshield.serve.proxy import run_proxy, target_of

        target = target_of(command or (), url, env=env or (), headers=header or (), cwd=cwd, store=store)
        return run_proxy(target, name=name, policy=policy, store=store, conversation=conversation)

    from mcpshield.detect.unicode import visible
    from mcpshield.serve.wrapping import wrap_config

    if command or name or url or env or cwd or header:
        raise typer.BadParameter("--print-config takes the servers from the config, so name none")
    text, left = wrap_config(print_config, policy=policy, store=store, conversation=conversation)
    typer.echo(text.encode(), nl=False)
    for problem in left:
        typer.echo(f"mcpshield: {visible(problem)}", err=True)
    raise typer.Exit(1 if left else 0)
