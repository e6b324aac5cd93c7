"""Guards a fastmcp transport. pydantic-ai and LangChain take the same one."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast
from weakref import WeakSet, ref

from fastmcp.client.transports import (
    ClientTransport,
    FastMCPTransport,
    SSETransport,
    StdioTransport,
    StreamableHttpTransport,
    infer_transport,
)
from fastmcp.client.transports.base import TransportOptions
from fastmcp.client.transports.config import MCPConfigTransport
from mcp import ClientSession, StdioServerParameters
from mcp.shared.memory import create_client_server_memory_streams

from mcpshield.errors import ShieldError
from mcpshield.shield import Shield
from mcpshield.wire.targets import Opener, Via
from mcpshield.wire.transport import GuardedTransport

_HTTP = (StreamableHttpTransport, SSETransport)


def guard(shield: Shield, transport: Any, *, name: str) -> ClientTransport:
    """A guarded copy of `transport`, which is whatever `fastmcp.Client` takes, for one server.

    The copy is an instance of the same class, so frameworks treat it as they would the original.
    """
    shield.wrap(nullcontext(), name=name)  # type: ignore[arg-type]  # A bad name fails now.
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
    guarded._gate = _Gate(shield, name, WeakSet())
    return cast(ClientTransport, guarded)


def _guard_config(shield: Shield, original: MCPConfigTransport, name: str) -> ClientTransport:
    """fastmcp puts its own proxy before several servers, or one with transforms, and that would hide them."""
    if len(original.config.mcpServers) > 1:
        raise ShieldError("this config has several servers; guard each one under a name of its own")
    if not isinstance(original.transport, (StdioTransport, *_HTTP)):
        raise ShieldError(f"the config of {name!r} transforms its tools; guard the plain server instead")
    guarded: Any = copy(original)
    guarded.transport = guard(shield, original.transport, name=name)
    guarded._transports = [guarded.transport]
    return cast(ClientTransport, guarded)


class _Gate(NamedTuple):
    """What a guarded transport and its clones share."""

    shield: Shield
    name: str
    sessions: WeakSet[ClientSession]


@dataclass(frozen=True)
class _Sessions:
    """Stands in for a session class. fastmcp keeps a process alive only while this compares equal."""

    # Weak, because fastmcp ends a kept process when its transport is collected.
    transport: "ref[_Guarded]"
    session_class: type[ClientSession]

    @asynccontextmanager
    async def __call__(self, read_stream: Any, write_stream: Any, **options: Any) -> AsyncIterator[Any]:
        if (transport := self.transport()) is None:
            raise ShieldError("the transport is gone")
        guarded, sessions = transport._wrap((read_stream, write_stream)), transport._gate.sessions
        del transport
        async with guarded as (read, write), self.session_class(read, write, **options) as session:
            sessions.add(session)
            yield session


class _Guarded(ClientTransport):
    _gate: _Gate
    # The variables or headers as the user gave them, and as the shield last filled them in.
    _given: tuple[Mapping[str, str], Mapping[str, str]] = {}, {}

    @asynccontextmanager
    async def connect_session(
        self, *, transport_options: TransportOptions | None = None, **options: Any
    ) -> AsyncIterator[ClientSession]:
        guarded = await self._admit(transport_options)
        connect: Any = super().connect_session
        async with connect(transport_options=guarded, **options) as session:
            if session not in self._gate.sessions:
                raise ShieldError(f"{self!r} ignores TransportOptions.session_class, so it cannot be guarded")
            yield session

    async def _admit(self, options: TransportOptions | None) -> TransportOptions:
        """fastmcp starts a process before it makes a session, so first check the server on idle streams."""
        options = options or TransportOptions()
        if getattr(options.session_class, "transport", None) == ref(self):
            return options
        async with create_client_server_memory_streams() as (idle, _), self._wrap(idle):
            sessions: Any = _Sessions(ref(self), options.session_class)
            return replace(options, session_class=sessions)

    def _wrap(self, streams: Any) -> GuardedTransport:
        shield, name, _ = self._gate
        if not isinstance(self, (StdioTransport, *_HTTP)):
            # A proxy runs in this process too, but its tools are another server's.
            if isinstance(self, FastMCPTransport) and not hasattr(self.server, "client_factory"):
                return GuardedTransport(
                    shield._core, name, Opener(lambda: nullcontext(streams), in_process=True)
                )
            return shield.wrap(nullcontext(streams), name=name)
        weak = ref(self)

        def fill(_: object, target: Any, headers: dict[str, str]) -> Any:
            if (transport := weak()) is not None:
                transport._fill(own, headers if isinstance(target, str) else target.env)
            return nullcontext(streams)

        if isinstance(self, StdioTransport):
            own = self._own(self.env or {})
            params = StdioServerParameters(command=self.command, args=self.args, env=own, cwd=self.cwd)
            return shield.wrap(Via(params, fill), name=name)
        own = self._own(self.headers)
        return shield.wrap(Via(self.url, fill, own), name=name)

    def _fill(self, own: Mapping[str, str], filled: dict[str, str]) -> None:
        self._given = own, dict(filled)
        setattr(self, "env" if isinstance(self, StdioTransport) else "headers", dict(filled))

    def _own(self, table: Mapping[str, str]) -> dict[str, str]:
        """`table` without what the shield filled in, and with what the user has changed since."""
        own, filled = self._given
        changed = {key: value for key, value in table.items() if filled.get(key) != value}
        return {key: value for key, value in own.items() if key in table or key not in filled} | changed

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._gate.name!r})"


class _GuardedStdio(_Guarded):
    async def connect(self, *, transport_options: TransportOptions | None = None, **options: Any) -> Any:
        """This is public, and gives a session too."""
        guarded = await self._admit(transport_options)
        return await super().connect(transport_options=guarded, **options)  # type: ignore[misc]
