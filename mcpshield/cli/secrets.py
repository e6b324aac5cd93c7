import sys
import time
from typing import Annotated

import typer

from mcpshield.cli._desk import existing_store, say, say_json, say_table
from mcpshield.cli._options import JsonOption, StoreOption
from mcpshield.errors import UsageError

app = typer.Typer(
    help="Keep servers' credentials, encrypted under $MCPSHIELD_KEY.\n\n"
    "Refer to one as ${secret:NAME} in a server's `env` or `headers`.\n\n"
    "Example: mcpshield secrets set github-token --server github",
    no_args_is_help=True,
)
Name = Annotated[str, typer.Argument(help="The secret's name.")]


@app.command()
def keygen() -> None:
    """Print a new workspace key.

    Example: export MCPSHIELD_KEY="$(mcpshield secrets keygen)"
    """
    from mcpshield.operations.secrets import generate_key

    say(generate_key())


@app.command("set", context_settings={"allow_extra_args": True})
def set_(
    context: typer.Context,
    name: Name,
    server: Annotated[
        list[str] | None, typer.Option(help="A server that may have it. By default, the first to use it.")
    ] = None,
    store: StoreOption = None,
) -> None:
    """Store a secret, read from a hidden prompt or from standard input.

    Example: mcpshield secrets set github-token --server github < token.txt
    """
    from mcpshield.operations.secrets import set_secret
    from mcpshield.store.opening import open_store

    if context.args:  # The parser's own error would repeat the value.
        raise UsageError("a value is never an argument, which the shell's history would keep; pipe it in")
    try:
        typed = (
            typer.prompt("Value", hide_input=True)
            if sys.stdin.isatty()
            else sys.stdin.buffer.read().decode("utf-8-sig")
        )
    except UnicodeDecodeError:
        raise UsageError("the value is not UTF-8 text") from None
    set_secret(open_store(store), name, typed.strip().replace("\r\n", "\n"), servers=server or ())
    say(f"Stored. Refer to it as ${{secret:{name}}}; a server gets it when it next connects.")


@app.command("list")
def list_(json: JsonOption = False, store: StoreOption = None) -> None:
    """List the secrets' names. No command prints a value.

    Example: mcpshield secrets list
    """
    from mcpshield.operations.secrets import list_secrets

    found = list_secrets(existing_store(store))
    if json:
        return say_json(found)
    if not found:
        return say("No secrets are stored.")
    rows = [
        (
            each.name,
            time.strftime("%Y-%m-%d %H:%M", time.localtime(each.time)),
            ", ".join(each.servers) or "-",
        )
        for each in found
    ]
    say_table([("NAME", "SET", "SERVERS"), *rows])


@app.command()
def remove(name: Name, store: StoreOption = None) -> None:
    """Forget a secret. A server that is connected still has it.

    Example: mcpshield secrets remove github-token
    """
    from mcpshield.operations.secrets import remove_secret

    remove_secret(existing_store(store), name)
    say(f"Removed {name}.")


@app.command()
def rotate(store: StoreOption = None) -> None:
    """Encrypt every secret under $MCPSHIELD_NEW_KEY instead.

    Example: MCPSHIELD_NEW_KEY="$(cat new.key)" mcpshield secrets rotate
    """
    from mcpshield.operations.secrets import rotate_key

    say(f"{rotate_key(existing_store(store))} secrets are under the new key. Put it in MCPSHIELD_KEY.")
