"""How the proxy and the gateway reach a server."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from mcp import StdioServerParameters
from mcp.client import Transport

from mcpshield.errors import UsageError
from mcpshield.serve.child import open_child
from mcpshield.serve.remote import open_remote
from mcpshield.server import Server
from mcpshield.wire.targets import Via


def command(target: StdioServerParameters, inherited: Mapping[str, str] | None = None) -> Via:
    def open(server: Server, filled: Any, _: dict[str, str]) -> Transport:
        return open_child(server, filled, inherited or {})

    return Via(target, open)


def url(address: str, headers: Mapping[str, str] | None = None) -> Via:
    try:
        parts = urlsplit(address)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise UsageError("a server's URL has the form https://HOST[:PORT]/PATH, or the same with http")
    return Via(address, open_remote, dict(headers or {}))
