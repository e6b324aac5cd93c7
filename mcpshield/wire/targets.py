"""What `wrap` accepts: how each is opened, and what its name is bound to."""

import re
import shlex
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from copy import deepcopy
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import anyio
import msgspec
from mcp import StdioServerParameters, stdio_client
from mcp.client import Transport
from mcp.client._memory import InMemoryTransport
from mcp.client.streamable_http import streamable_http_client
from mcp.server import Server as LowLevelServer
from mcp.server.mcpserver import MCPServer
from mcp.shared._httpx_utils import create_mcp_http_client
from msgspec.structs import replace

from mcpshield.detect.known import REMEMBER, KnownSecrets
from mcpshield.detect.secrets import redact
from mcpshield.errors import SecretError
from mcpshield.server import Server
from mcpshield.store.ledger import Ledger
from mcpshield.store.records import Binding
from mcpshield.wire.scrubbed import scrubbed, scrubbed_stderr
from mcpshield.wire.supplies import REFERENCE, supply

_HIDDEN = "***"
_SECRET_NAME = "(?:key|token|secret|password|passwd|auth|authorization|credentials?)"
_SECRET_OPTION = re.compile(rf"(?i){_SECRET_NAME}$")
_ASSIGNED = rf"""(?i)({_SECRET_NAME}["']?\s*[=:]\s*)(?!//)(?:"[^"$`]*"|'[^']*'|"""
_SECRET_VALUE = re.compile(rf"{_ASSIGNED}.+)")
# A lock compares what is shown, so in a script only the value is hidden, and never the code after it.
_SECRET_IN_SCRIPT = re.compile(rf"""{_ASSIGNED}"?(?:(?:bearer|basic|token) )?(?:[^\s;&|`$()<>]|\$(?!\())+)""")
_SCRIPT_OPTION = re.compile(r"(?i)-[a-z]{0,3}c|-e|--eval|/[ck]|-command")
_URL = re.compile(r"\w{1,32}://[^\s\"']+")
# In a script, what is hidden ends where a shell could start another command. Hiding stops at `&` anyway.
_URL_IN_SCRIPT = re.compile(r"""\w{1,32}://(?:[^\s"';|#`$()<>]|\$(?!\())+""")
_REVISION = re.compile(r"(?:@[0-9a-f]{40})?(?:#[\w./=&:^~-]*)?\Z")
_OPAQUE = re.compile(r"(?=[\w=-]{0,64}\d)[\w=-]{24,}")


class Via(msgspec.Struct, frozen=True):
    """A command or URL, and what opens it. `open` gets the target and the headers with their secrets."""

    target: str | StdioServerParameters
    open: Callable[[Server, Any, dict[str, str]], Transport]
    headers: dict[str, str] = {}

    def __repr__(self) -> str:
        return "Via()"


Target = str | StdioServerParameters | Via | Transport | MCPServer[Any] | LowLevelServer[Any]


class Opener(msgspec.Struct, frozen=True):
    open: Callable[[], Transport] | Via
    binding: Binding | None = None
    in_process: bool = False

    async def connect(self, server: Server) -> Transport:
        """The inner transport of one connection to a server that has been admitted."""
        if not isinstance(via := self.open, Via):
            return via()
        target = via.target
        env = None if isinstance(target, str) else target.env
        given = await anyio.to_thread.run_sync(
            supply, server.name, server.policy, server.store, env, via.headers
        )
        if given.secrets:
            server.state[KnownSecrets] = given.secrets
        if given.stored and (remember := server.state.get(REMEMBER)):
            await anyio.to_thread.run_sync(remember, given.stored)
        if not isinstance(target, str):
            target = target.model_copy(update={"env": given.env})
        return scrubbed(via.open(server, target, given.headers), given.secrets)


def opener(target: Target, ledger: Ledger) -> Opener:
    if isinstance(target, str | StdioServerParameters):
        target = Via(target, _http if isinstance(target, str) else _stdio)
    if isinstance(target, Via):
        bound = deepcopy(target.target)  # What starts is what was bound.
        if any(map(REFERENCE.search, [bound] if isinstance(bound, str) else bound.args)):
            raise SecretError("${secret:NAME} works in `env` and `headers`, not in a URL or an argument")
        return Opener(replace(target, target=bound), binding_of(bound, ledger))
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


@asynccontextmanager
async def _http(_: Server, url: str, headers: dict[str, str]) -> AsyncIterator[Any]:
    client = await anyio.to_thread.run_sync(create_mcp_http_client, headers)  # It reads the CA bundle.
    async with client, streamable_http_client(url, http_client=client) as streams:
        yield streams


def _stdio(server: Server, target: StdioServerParameters, _: dict[str, str]) -> Transport:
    @asynccontextmanager
    async def with_secrets(secrets: KnownSecrets) -> AsyncIterator[Any]:
        async with scrubbed_stderr(secrets) as stderr, stdio_client(target, stderr) as streams:
            yield streams

    return with_secrets(server.state[KnownSecrets]) if KnownSecrets in server.state else stdio_client(target)


def binding_of(target: str | StdioServerParameters, ledger: Ledger) -> Binding:
    """A URL, or a command with its arguments, `cwd` and the names of its variables."""
    if isinstance(target, str):
        return Binding(ledger.digest(target), redact(_without_secrets(target)))
    cwd, names = None if target.cwd is None else str(target.cwd), sorted(target.env or ())
    words = [f"{name}={_HIDDEN}" for name in names] + [target.command]
    for before, word in zip(["", *target.args], target.args, strict=False):
        secret = before.startswith("-") and _SECRET_OPTION.search(before)
        script = _SCRIPT_OPTION.fullmatch(before)
        values, urls = (_SECRET_IN_SCRIPT, _URL_IN_SCRIPT) if script else (_SECRET_VALUE, _URL)
        words.append(_HIDDEN if secret else values.sub(rf"\1{_HIDDEN}", urls.sub(_hide_url, word)))
    shown = redact(" ".join(map(_quoted, words))) + (f" (in {cwd})" if cwd else "")
    return Binding(ledger.digest(target.command, target.args, cwd, names), shown)


def _quoted(word: str) -> str:
    return word if re.fullmatch(r"[^\s']+", word) else shlex.quote(word)


def _hide_url(match: re.Match[str]) -> str:
    """The revision of a git URL is no credential: it says which code runs."""
    url = match[0]
    git = url.startswith("git:") or match.string.endswith("git+", 0, match.start())
    revision = _REVISION.search(url) if git else None
    return _without_secrets(url[: revision.start()]) + revision[0] if revision else _without_secrets(url)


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
