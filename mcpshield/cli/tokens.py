from typing import Annotated

import typer

from mcpshield.cli._desk import existing_store, say_json
from mcpshield.cli._options import JsonOption, PolicyOption, StoreOption

app = typer.Typer(
    help="Manage the gateway's bearer tokens.\n\nExample: mcpshield tokens create ada --role agent",
    no_args_is_help=True,
)
Name = Annotated[str, typer.Argument(help="The principal: a person or an agent.")]


@app.command()
def create(
    name: Name,
    role: Annotated[str, typer.Option(help="A role of the gateway's policy.")],
    days: Annotated[float | None, typer.Option(help="How long it lasts, if not until it is revoked.")] = None,
    policy: PolicyOption = None,
    store: StoreOption = None,
) -> None:
    """Print a new token, once. With --policy, the role is checked against it.

    Example: mcpshield tokens create ada --role agent --policy team.toml
    """
    from mcpshield.serve.tokens import create_token
    from mcpshield.store.opening import open_store

    typer.echo(create_token(open_store(store), name, role, days=days, policy=policy))


@app.command("list")
def list_(store: StoreOption = None, json: JsonOption = False) -> None:
    """List who has a token.

    Example: mcpshield tokens list
    """
    import time

    from mcpshield.serve.tokens import principals

    holders = sorted(principals(existing_store(store)).values(), key=lambda principal: principal.name)
    if json:
        return say_json(holders)
    for each in holders:
        until = time.strftime("  until %Y-%m-%d %H:%M", time.localtime(each.expires)) if each.expires else ""
        typer.echo(f"{each.name:20}  {each.role:12}  conversation {each.conversation}{until}")
    if not holders:
        typer.echo("Nobody has a token.")


@app.command()
def revoke(name: Name, store: StoreOption = None) -> None:
    """Withdraw a token. Its sessions end within a second.

    Example: mcpshield tokens revoke ada
    """
    from mcpshield.serve.tokens import revoke_token

    revoke_token(existing_store(store), name)
    typer.echo(f"Revoked the token of {name}.")


@app.command()
def reset(name: Name, store: StoreOption = None) -> None:
    """Start a new conversation for a principal, once its agent has started afresh too.

    Example: mcpshield tokens reset ada
    """
    from mcpshield.serve.tokens import reset_conversation

    reset_conversation(existing_store(store), name)
    typer.echo(f"{name} has a new conversation.")
