"""Guards a fastmcp transport. pydantic-ai and LangChain take the same one."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from copy import copy
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakSet, ref

from fastmcp.client.transports import (
    ClientTransport,
    FastMCPTransport,
    MCPConfigTransport,
    SSETransport,
    StdioTransport,
    StreamableHttpTransport,
    infer_transport,
)
from fastmcp.client.transports.base import TransportOptions
from mcp import ClientSession, StdioServerParameters
from mcp.shared.memory import create_client_server_memory_streams

from mcpshield.errors import ShieldError
from mcpshield.integrations._streams import check_name, wrap_as
from mcpshield.shield import Shield
from mcpshield.wire.transport import GuardedTransport

_HTTP = (StreamableHttpTransport, SSETransport)


def guard(shield: Shield, transport: Any, *, name: str) -> ClientTransport:
    """A guarded copy of `transport`, which is whatever `fastmcp.Client` takes, for one server.

    The copy is an instance of the same class, so frameworks treat it as they would the original.
    """
    check_name(shield, name)
    original: ClientTransport = infer_transport(transport)
    if isinstance(original, _Guarded):
        raise ShieldError(f"the transport for {name!r} is guarded already")
    if isinstance(original, MCPConfigTransport):
        return _guard_config(shield, original, name)
    guarded: Any = copy(original)
    if isinstance(old := original, StdioTransport):  # It must not share the original's process.
        StdioTransport.__init__(
            guarded, old.command, old.args, old.env, old.cwd, old.keep_alive, old.log_file
        )
    mixin = _GuardedStdio if isinstance(original, StdioTransport) else _Guarded
    guarded.__class__ = type(f"Guarded{type(original).__name__}", (mixin, type(original)), {})
    guarded._gate = _Gate(shield, name)
    return guarded  # type: ignore[no-any-return]


def _guard_config(shield: Shield, original: MCPConfigTransport, name: str) -> ClientTransport:
    """fastmcp puts its own proxy before several servers, or one with transforms, and that would hide them."""
    if len(original.config.mcpServers) > 1:
        raise ShieldError("this config has several servers; guard each one under a name of its own")
    if not isinstance(original.transport, (StdioTransport, *_HTTP)):
        raise ShieldError(f"the config of {name!r} transforms its tools; guard the plain server instead")
    guarded = copy(original)
    guarded.transport = guard(shield, original.transport, name=name)
    guarded._transports = [guarded.transport]
    return guarded


class _Gate:
    """What a guarded transport and its clones share."""

    def __init__(self, shield: Shield, name: str) -> None:
        self.shield = shield
        self.name = name
        self.sessions: WeakSet[ClientSession] = WeakSet()

    def wrap(self, transport: object, streams: Any) -> GuardedTransport:
        target: str | StdioServerParameters | None = None
        if isinstance(it := transport, StdioTransport):
            target = StdioServerParameters(command=it.command, args=it.args, env=it.env, cwd=it.cwd)
        elif isinstance(it, _HTTP):
            target = it.url
        # A proxy runs in this process too, but its tools are another server's.
        own = isinstance(it, FastMCPTransport) and not hasattr(it.server, "client_factory")
        return wrap_as(self.shield, nullcontext(streams), target, name=self.name, in_process=own)

    async def admit(self, transport: object) -> None:
        """fastmcp starts a process before it makes a session, so the server is checked once before that."""
        async with create_client_server_memory_streams() as (idle, _), self.wrap(transport, idle):
            pass

    def options(self, transport: object, options: TransportOptions | None) -> TransportOptions:
        options = options or TransportOptions()
        sessions: Any = _Sessions(self, ref(transport), options.session_class)
        return replace(options, session_class=sessions)


@dataclass(frozen=True)
class _Sessions:
    """Stands in for a session class. fastmcp keeps a process alive only while this compares equal."""

    gate: _Gate
    # Weak, because fastmcp ends a kept process when its transport is collected.
    transport: Callable[[], object]
    session_class: type[ClientSession]

    @asynccontextmanager
    async def __call__(self, read_stream: Any, write_stream: Any, **options: Any) -> AsyncIterator[Any]:
        async with (
            self.gate.wrap(self.transport(), (read_stream, write_stream)) as (read, write),
            self.session_class(read, write, **options) as session,
        ):
            self.gate.sessions.add(session)
            yield session


class _Guarded(ClientTransport):
    _gate: _Gate

    @asynccontextmanager
    async def connect_session(
        self, *, transport_options: TransportOptions | None = None, **options: Any
    ) -> AsyncIterator[ClientSession]:
        guarded = await self._guard(transport_options)
        connect: Any = super().connect_session  # type: ignore[safe-super]
        async with connect(transport_options=guarded, **options) as session:
            if session not in self._gate.sessions:
                raise ShieldError(f"{self!r} ignores TransportOptions.session_class, so it cannot be guarded")
            yield session

    async def _guard(self, options: TransportOptions | None) -> TransportOptions:
        if options is not None and getattr(options.session_class, "gate", None) is self._gate:
            return options
        await self._gate.admit(self)
        return self._gate.options(self, options)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._gate.name!r})"


class _GuardedStdio(_Guarded):
    async def connect(self, *, transport_options: TransportOptions | None = None, **options: Any) -> Any:
        """This is public, and gives a session too."""
        guarded = await self._guard(transport_options)
        return await super().connect(transport_options=guarded, **options)  # type: ignore[misc]
