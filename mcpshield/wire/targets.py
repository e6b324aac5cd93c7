"""What `wrap` accepts: how each is opened, and what its name is bound to."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import msgspec
from mcp import StdioServerParameters, stdio_client
from mcp.client import Transport
from mcp.client._memory import InMemoryTransport
from mcp.client.streamable_http import streamable_http_client
from mcp.server import Server as LowLevelServer
from mcp.server.mcpserver import MCPServer

from mcpshield.detect.secrets import redact
from mcpshield.server import Server
from mcpshield.store.ledger import Ledger
from mcpshield.store.records import Binding

Target = str | StdioServerParameters | Transport | MCPServer[Any] | LowLevelServer[Any]

_HIDDEN = "***"
_SECRET_NAME = "(?:key|token|secret|password|passwd|auth|authorization|credentials?)"
_SECRET_OPTION = re.compile(rf"(?i){_SECRET_NAME}$")
_SECRET_VALUE = re.compile(rf"(?i)({_SECRET_NAME}[\"']?\s*[=:]\s*)(?!//).+")
_URL = re.compile(r"\w{1,32}://[^\s\"']+")
_OPAQUE = re.compile(r"(?=[\w=-]{0,64}\d)[\w=-]{24,}")


class Opener(msgspec.Struct, frozen=True):
    open: Callable[[], Transport]
    binding: Binding | None = None
    in_process: bool = False

    async def connect(self, server: Server) -> Transport:
        """The inner transport of one connection to a server that has been admitted."""
        return self.open()


def opener(target: Target, ledger: Ledger) -> Opener:
    if isinstance(target, str):
        return Opener(partial(streamable_http_client, target), binding_of(target, ledger))
    if isinstance(target, StdioServerParameters):
        target = target.model_copy(deep=True)  # What starts is what was bound.
        return Opener(partial(stdio_client, target), binding_of(target, ledger))
    if isinstance(target, MCPServer | LowLevelServer):
        # The SDK has no public way to put an `MCPServer` on streams.
        return Opener(partial(InMemoryTransport, target), in_process=True)
    if not hasattr(target, "__aenter__"):
        raise TypeError(
            "wrap() takes a URL, StdioServerParameters, a transport or an in-process server, "
            f"not {type(target).__name__}"
        )
    transport = target
    return Opener(lambda: transport)


def binding_of(target: str | StdioServerParameters, ledger: Ledger) -> Binding:
    """A URL, or a command with its arguments, `cwd` and the names of its variables."""
    if isinstance(target, str):
        return Binding(ledger.digest(target), redact(_without_secrets(target)))
    cwd, names = None if target.cwd is None else str(target.cwd), sorted(target.env or ())
    words = [f"{name}={_HIDDEN}" for name in names] + [target.command]
    for before, word in zip(["", *target.args], target.args, strict=False):
        secret = before.startswith("-") and _SECRET_OPTION.search(before)
        words.append(_HIDDEN if secret else _SECRET_VALUE.sub(rf"\1{_HIDDEN}", _URL.sub(_hide_url, word)))
    shown = redact(" ".join(words)) + (f" (in {cwd})" if cwd else "")
    return Binding(ledger.digest(target.command, target.args, cwd, names), shown)


def _hide_url(match: re.Match[str]) -> str:
    return _without_secrets(match[0])


def _without_secrets(url: str) -> str:
    """Any part of a URL but its host can be a credential, whatever it looks like."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return _HIDDEN
    return parts._replace(
        netloc=re.sub(r"^.*@", f"{_HIDDEN}@", parts.netloc),
        path=_OPAQUE.sub(_HIDDEN, parts.path),
        query=re.sub(r"=[^&]*", f"={_HIDDEN}", parts.query),
        fragment="",
    ).geturl()
