"""The gateway: every server of a policy behind one HTTP address, for a team."""

import asyncio
import ipaddress
import socket
import ssl
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import uvicorn
from mcp.server.transport_security import (
    RequestBodyLimitMiddleware,
    TransportSecurityMiddleware,
    TransportSecuritySettings,
)
from mcp.types import INVALID_REQUEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from mcpshield.core import logger, shown
from mcpshield.documents import PathLike, expand
from mcpshield.errors import PolicyError, ShieldError, StoreError
from mcpshield.operations.inspection import locate
from mcpshield.operations.live import target_of
from mcpshield.policy import Policy
from mcpshield.serve import console, frames, tokens, upstream
from mcpshield.serve.admin import Admin
from mcpshield.serve.endpoint import Endpoint
from mcpshield.serve.outlets import as_json
from mcpshield.serve.relay import Introductions
from mcpshield.serve.sessions import Sessions
from mcpshield.shield import Shield
from mcpshield.store.protocol import Store
from mcpshield.wire.targets import Target

LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_POLL_SECONDS = 0.4
_FRESH_SECONDS = 1
# A token's open requests may hold this much beyond two of the largest messages, each with an overhead.
_ROOM, _OVERHEAD = 2**26, 2**16


class Gateway:
    """An ASGI app, which works inside `async with gateway.running()`.

    It has no approver: a question put to a client could be answered by its agent, so all go to the queue.
    """

    def __init__(
        self,
        policy: PathLike | Policy,
        *,
        store: PathLike | Store | None = None,
        hosts: Sequence[str] = (),
        origins: Sequence[str] = (),
        max_sessions: int = 256,
        idle_seconds: float = 900,
    ) -> None:
        self.shield = shield = Shield(policy, plugins=[Introductions()], store=store)
        self.targets = _targets(shield.policy)
        self.sessions = Sessions(shield, self.targets, max_sessions, idle_seconds)
        names = [form for host in (*LOOPBACK, *hosts) for form in (host, f"{host}:*")]
        settings = TransportSecuritySettings(allowed_hosts=names, allowed_origins=list(origins))
        self._security = TransportSecurityMiddleware(settings)
        endpoint = Endpoint(shield.policy, self.sessions, self.targets.__contains__)
        routes = [
            Route("/mcp/{server:path}", endpoint, methods=["GET", "POST", "DELETE"]),
            *Admin(shield, self.sessions).routes(),
        ]
        handlers = dict.fromkeys([HTTPException, ShieldError, ClientDisconnect], _refusal)
        app = Starlette(routes=routes, exception_handlers=handlers)
        self._app = RequestBodyLimitMiddleware(app, shield.policy.limits.message_bytes)
        self._principals: dict[str, tokens.Principal] = {}
        self._held = Counter[str]()
        self._read_at = 0.0
        self._reading = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request = Request(scope)
        if (response := await self._security.validate_request(request)) is None:
            try:
                scope["user"] = await self._authenticate(request)
                return await self._metered(scope, receive, send)
            except (HTTPException, StoreError) as error:
                response = await _refusal(request, error)
        await response(scope, receive, send)

    async def _metered(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Count a request's body against its token. The app reads all of it before it responds."""
        name, taken, held = scope["user"].name, 0, self._held
        room = _ROOM + 2 * self.shield.policy.limits.message_bytes

        async def metered() -> Message:
            nonlocal taken
            message = await receive()
            if body := message.get("body"):
                cost = len(body) + (0 if taken else _OVERHEAD)
                if held[name] + cost > room:
                    raise HTTPException(
                        429, "this token has too many requests open; end some, or their session"
                    )
                held[name] += cost
                taken += cost
            return message

        try:
            await self._app(scope, metered, send)
        finally:
            held[name] -= taken
            if not held[name]:
                del held[name]

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        sweeping = asyncio.create_task(self._sweep())
        try:
            yield
        finally:
            sweeping.cancel()
            with anyio.CancelScope(shield=True):
                await self.sessions.close()

    async def _authenticate(self, request: Request) -> tokens.Principal:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        principal = None
        if scheme.lower() == "bearer":
            key = tokens.hashed(token.strip())
            await self._refresh(_FRESH_SECONDS if key in self._principals else 0)
            principal = self._principals.get(key)
        if principal is None:
            problem = "the gateway needs sign-in: send a valid token as `Authorization: Bearer TOKEN`"
            raise HTTPException(401, problem, {"www-authenticate": 'Bearer realm="mcpshield"'})
        if principal.role not in self.shield.policy.roles:
            raise HTTPException(403, f"this token's role, {principal.role!r}, is not in the gateway's policy")
        return principal

    async def _refresh(self, age: float) -> None:
        """Read the tokens if they are older than this. Callers share a read, so a flood costs little."""
        if self._read_at <= (since := time.monotonic() - age):
            async with self._reading:
                if self._read_at <= since:
                    started = time.monotonic()
                    self._principals = await anyio.to_thread.run_sync(tokens.principals, self.shield.store)
                    self._read_at = started

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            with suppress(StoreError):  # Until the store is back, every request is refused.
                await self._refresh(0)
            self.sessions.sweep(set(self._principals.values()))


def _targets(policy: Policy) -> dict[str, Target]:
    for name, role in policy.roles.items():
        if role.admin and role.tools:
            raise PolicyError(
                f"`roles.{name}` has both `admin` and `tools`, so an agent could approve its own calls"
            )
    reachable = {name: target_of(server) for name in policy.servers if (server := locate(policy, name))}
    if not reachable:
        raise PolicyError(
            "the gateway needs a [servers.NAME] table with a `command` or a `url` in its policy"
        )
    if not policy.roles:
        raise PolicyError('the gateway needs a role in its policy, such as [roles.agent] with tools = ["*"]')
    return {
        name: upstream.url(target) if isinstance(target, str) else upstream.command(target)
        for name, target in reachable.items()
    }


async def _refusal(_: Request, error: Any) -> Response:
    if isinstance(error, StoreError):
        logger.error("A request was refused: %s", shown(str(error)))
        error = HTTPException(503, error.cause)
    elif not isinstance(error, HTTPException):
        error = HTTPException(400, shown(str(error)))
    return as_json(frames.failure(None, INVALID_REQUEST, error.detail), error.status_code, error.headers)


class _Server(uvicorn.Server):
    gateway: Gateway

    async def main_loop(self) -> None:
        """Sessions end first, or their streams would keep the server from stopping."""
        async with self.gateway.running():
            await super().main_loop()
            for server in self.servers:
                server.close()


def http_server(gateway: Gateway, **options: Any) -> uvicorn.Server:
    """`options` are uvicorn's."""
    options |= {"lifespan": "off", "ws": "none", "access_log": False, "proxy_headers": False}
    # A client must be the one to drop an idle connection, or its next request can cross with our goodbye.
    config = uvicorn.Config(
        gateway, log_config=None, timeout_keep_alive=120, timeout_graceful_shutdown=2, **options
    )
    server = _Server(config)
    server.gateway = gateway
    return server


def run_gateway(
    gateway: Gateway,
    host: str,
    port: int,
    *,
    certificate: PathLike | None = None,
    key: PathLike | None = None,
) -> None:
    """Serve until a signal arrives. Port 0 takes a free one, which the log names."""
    if key and not certificate:
        raise ShieldError("--tls-key needs --tls-cert")
    server = http_server(
        gateway, ssl_certfile=certificate and expand(certificate), ssl_keyfile=key and expand(key)
    )
    try:
        server.config.load()
    except (ssl.SSLError, OSError) as error:
        raise ShieldError(f"the TLS certificate {certificate} or its key cannot be loaded: {error}") from None
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with console.logging_to_stderr(), socket.create_server((host, port), family=family) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address, port = listener.getsockname()[:2]
        if not (certificate or ipaddress.ip_address(address).is_loopback):
            logger.warning("Tokens cross the network in the clear, unless something in front adds TLS.")
        base = f"{'https' if certificate else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
        for name in gateway.targets:
            logger.info("Serving %s at %s/mcp/%s", name, base, name)
        server.run([listener])
