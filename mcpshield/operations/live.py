"""Connects to configured servers and takes their definitions as they arrive, with nothing held or stored."""

import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import IO, Any, TextIO, TypeVar, cast

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client
from mcp.types import METHOD_NOT_FOUND
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from msgspec.structs import replace

from mcpshield.chain import Chain
from mcpshield.conversation import Conversations
from mcpshield.core import Core, shown
from mcpshield.detect.configs import hidden_values
from mcpshield.documents import PathLike
from mcpshield.errors import ShieldError
from mcpshield.hookspecs import hookimpl
from mcpshield.keeper import Keeper
from mcpshield.messages import CAPABILITIES, Definition, Kind
from mcpshield.operations.configs import ConfiguredServer
from mcpshield.plugins import compile_hooks
from mcpshield.policy import Policy
from mcpshield.server import Server
from mcpshield.store.ledger import Ledger
from mcpshield.store.opening import open_store
from mcpshield.store.protocol import Store
from mcpshield.store.records import Binding
from mcpshield.verdicts import Json
from mcpshield.wire.methods import LISTED
from mcpshield.wire.pages import ListingRefusedError
from mcpshield.wire.scrubbed import scrubbed
from mcpshield.wire.supplies import supply
from mcpshield.wire.targets import Opener, binding_of
from mcpshield.wire.transport import GuardedTransport

T = TypeVar("T")
Progress = Callable[[str], object] | None
Definitions = dict[Kind, list[Definition]]

_AT_ONCE = 8
_STDERR_BYTES = 16_000
_STDERR_LINES = 10


class Live:
    """An open connection. `client` makes any other request of it, unguarded."""

    client: Client
    server: Server

    def __init__(self) -> None:
        self._instructions: list[Definition] = []

    @hookimpl
    def check_listing(self, server: Server, kind: Kind, definitions: Sequence[Definition]) -> None:
        self.server = server
        if kind == "instructions":
            self._instructions = list(definitions)

    async def definitions(self, kinds: Sequence[Kind] = tuple(LISTED)) -> Definitions:
        """The instructions, and all pages of each kind, listed anew."""
        capabilities = self.server.capabilities or {}
        offered = {*capabilities, *(capabilities.get("extensions") or ())}
        found: Definitions = {"instructions": self._instructions}
        for kind in kinds:
            found[kind] = []
            declared = CAPABILITIES[kind] in offered
            try:
                if declared or kind == "tool":
                    found[kind] = list(await self.server.peek(kind))
            except ListingRefusedError as error:
                if declared and cast(Any, error.reply.message).error.code != METHOD_NOT_FOUND:
                    raise
        return found


def target_of(server: ConfiguredServer) -> str | StdioServerParameters:
    """What `Shield.wrap` would be given for a server whose variables are filled."""
    if server.command is None:
        return server.url or ""
    return StdioServerParameters(
        command=server.command, args=list(server.args), env=server.env or None, cwd=server.cwd
    )


def binding(source: ConfiguredServer, store: Store) -> Binding:
    """What a client that follows `source` would bind. Its `shown` is the command or URL, less secrets."""
    source = source.filled()
    if source.bound is not None:
        names, with_cwd = source.bound
        source = replace(source, env=dict.fromkeys(names, ""), cwd=source.cwd if with_cwd else None)
    return binding_of(target_of(source), Ledger(store))


@asynccontextmanager
async def connect(
    server: ConfiguredServer, policy: Policy | None = None, store: PathLike | Store | None = None
) -> AsyncIterator[Live]:
    """Start or open a server. Any failure, here or inside the block, is a `ShieldError` with the cause.

    `store` is opened only if the server is to be given a secret from it.
    """
    policy, live, statuses = policy or Policy(), Live(), list[int]()
    server, conversations, seconds = server.filled(), Conversations(), policy.limits.listing_seconds
    given = await anyio.to_thread.run_sync(supply, server.name, policy, store, server.env, server.headers)
    server = replace(server, env=given.env, headers=given.headers)
    keeper = Keeper(Ledger(open_store("memory")), conversations, policy.audit.days)
    core = Core(policy, Chain(compile_hooks([live]), policy.limits.hook_seconds), keeper, conversations, None)
    with tempfile.TemporaryFile() as stderr:
        opener = Opener(lambda: scrubbed(_open(server, stderr, statuses), given.secrets))
        transport = GuardedTransport(core, server.name, opener)
        try:
            with anyio.fail_after(2 * seconds) as handshake:  # A package may have to be fetched first.
                async with Client(transport, read_timeout_seconds=2 * seconds, cache=None) as live.client:
                    handshake.deadline = float("inf")
                    if live.client.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS:
                        # Our listings copy their headers from the client's latest request.
                        with anyio.move_on_after(1), suppress(MCPError):
                            await live.client.session.send_ping()
                    yield live
        except Exception as error:
            message = _hidden(given.secrets.scrub(_cause(error, server, statuses, 2 * seconds)), server)
            lines = _hidden(given.secrets.scrub(_tail(stderr)), server).splitlines()[-_STDERR_LINES:]
            if lines:
                message += "; its stderr ends:"
            raise ShieldError("\n    ".join(shown(line, 500) for line in [message, *lines])) from None


async def take(
    server: ConfiguredServer, policy: Policy | None = None, store: PathLike | Store | None = None
) -> dict[Kind, list[Json]]:
    """All that a server defines, as wire dicts by kind."""
    async with connect(server, policy, store) as live:
        found = await live.definitions()
    return {kind: [each.wire for each in definitions] for kind, definitions in found.items()}


async def visit_all(
    servers: Sequence[ConfiguredServer],
    visit: Callable[[ConfiguredServer], Awaitable[T]],
    progress: Progress = None,
) -> list[T | ShieldError]:
    """Visit servers concurrently. One that fails gives its error, and the others go on."""
    results: dict[int, T | ShieldError] = {}
    turns = anyio.Semaphore(_AT_ONCE)

    async def one(index: int) -> None:
        async with turns:
            try:
                results[index] = await visit(servers[index])
            except ShieldError as error:
                results[index] = error
        if progress is not None:
            progress(f"[{len(results)}/{len(servers)}] {shown(servers[index].name, 200)}")

    async with anyio.create_task_group() as tasks:
        for index in range(len(servers)):
            tasks.start_soon(one, index)
    return [results[index] for index in range(len(servers))]


@asynccontextmanager
async def _open(server: ConfiguredServer, stderr: IO[bytes], statuses: list[int]) -> AsyncIterator[Any]:
    async def note(response: httpx2.Response) -> None:
        if response.request.method == ("GET" if server.sse else "POST"):
            statuses[:] = [response.status_code] if response.is_error else []

    def http_client(*args: Any, **options: Any) -> httpx2.AsyncClient:
        client = create_mcp_http_client(*args, **options)
        client.event_hooks["response"].append(note)
        return client

    target = target_of(server)
    if not isinstance(target, str):
        async with stdio_client(target, cast(TextIO, stderr)) as streams:
            yield streams
    elif server.sse:
        async with sse_client(target, server.headers, httpx_client_factory=http_client) as streams:
            yield streams
    else:
        async with (
            http_client(server.headers) as http,
            streamable_http_client(target, http_client=http) as pair,
        ):
            yield pair


def _cause(error: BaseException, server: ConfiguredServer, statuses: list[int], seconds: float) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if 401 in statuses:
        return "it needs sign-in (HTTP 401); give it a token under `headers`"
    if isinstance(error, ShieldError):
        return str(error)
    if statuses:
        return f"it answered HTTP {statuses[0]}"
    if isinstance(error, TimeoutError):
        return f"it did not answer in {seconds:g} s"
    if isinstance(error, OSError) and server.command:
        return f"it could not be started: {error.strerror}: {error.filename or server.command}"
    verb = "failed" if server.command else "could not be reached"
    return f"it {verb}: {str(error) or type(error).__name__}"


def _tail(stderr: IO[bytes]) -> str:
    start = stderr.seek(max(0, stderr.seek(0, 2) - _STDERR_BYTES))
    text = stderr.read().decode(errors="replace").strip()
    return text.partition("\n")[2] if start else text  # Half a line may have half a secret.


def _hidden(text: str, server: ConfiguredServer) -> str:
    """A server that fails often prints its own settings."""
    values = {*server.variables.values(), *hidden_values(server.launch)}
    for value in sorted(values, key=len, reverse=True):
        text = text.replace(value, "***") if len(value) >= 8 and not value.startswith("/") else text
    return text
