from pathlib import Path
from typing import Annotated

import typer

from mcpshield.cli._options import StoreOption


def gateway(
    policy: Annotated[Path, typer.Option(help="The policy file, with the servers and the roles.")],
    store: StoreOption = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8750,
    allow_host: Annotated[
        list[str] | None, typer.Option(help="A name by which clients reach the gateway. Repeatable.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, typer.Option(help="An Origin header to accept. Repeatable.")
    ] = None,
    tls_cert: Annotated[Path | None, typer.Option(help="A PEM certificate chain, to serve HTTPS.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its private key.")] = None,
    max_sessions: Annotated[int, typer.Option(min=1, help="Upstream connections for each token.")] = 256,
    idle_seconds: Annotated[int, typer.Option(min=1, help="An unused session ends after this long.")] = 900,
) -> None:
    """Serve every server of a policy over HTTP, each at /mcp/NAME, to holders of a token.

    Example: mcpshield gateway --policy team.toml
    """
    from mcpshield.serve.gateway import Gateway, run_gateway

    app = Gateway(
        policy,
        store=store,
        hosts=[f"[{host}]" if ":" in host else host, *(allow_host or ())],
        origins=allow_origin or (),
        max_sessions=max_sessions,
        idle_seconds=idle_seconds,
    )
    run_gateway(app, host, port, certificate=tls_cert, key=tls_key)
