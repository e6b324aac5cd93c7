"""The gateway's upstream connections. Each belongs to one principal, so nothing can cross to another."""

import asyncio
import secrets
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager

from mcp.types import INVALID_REQUEST, JSONRPCMessage, JSONRPCRequest, RequestId
from starlette.exceptions import HTTPException

from mcpshield.core import logger, shown
from mcpshield.errors import ShieldError
from mcpshield.serve import frames
from mcpshield.serve.access import Access
from mcpshield.serve.outlets import Outlet
from mcpshield.serve.relay import LISTEN, Relay
from mcpshield.serve.tokens import Principal
from mcpshield.shield import Shield
from mcpshield.wire.link import meta_of
from mcpshield.wire.targets import Target

_LOG_LEVEL = "io.modelcontextprotocol/logLevel"


class Session:
    """One client since its `initialize` or, if `shared`, all of a principal's stateless requests."""

    def __init__(self, id: str, principal: Principal, server: str, access: Access, *, shared: bool) -> None:
        self.id = id
        self.principal = principal
        self.server = server
        self.access = access
        self.shared = shared
        self.relay = Relay(self._loose, shared=shared)
        # The open responses of requests, oldest first, and the stream that a GET reads or is yet to.
        self.posts: dict[Outlet, JSONRPCRequest] = {}
        self.standing = Outlet()
        self.users = 0
        self.used = time.monotonic()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self.users += 1
        try:
            yield
        finally:
            self.users -= 1
            self.used = time.monotonic()

    def withdraw(self, id: RequestId | None) -> None:
        """End the response of a request that the client has cancelled."""
        for outlet, request in self.posts.items():
            if request.id == id:
                outlet.close()

    def put(self, outlet: Outlet, request: JSONRPCRequest, message: JSONRPCMessage) -> None:
        """Take the reply to a request, or a message that belongs to it."""
        self.access.note(request, message)
        if self.access.may_hear(message):
            outlet.put(message)

    def _loose(self, message: JSONRPCMessage) -> None:
        """A message that names no request goes with the latest one, so that it arrives before the result."""
        if not self.access.may_hear(message):
            return
        posts = [(outlet, request) for outlet, request in self.posts.items() if not outlet.closed]
        if not self.shared:
            (posts[-1][0] if posts else self.standing).put(message)
        elif isinstance(message, JSONRPCRequest):
            problem = "a client of the 2026-07-28 protocol takes no requests"
            self.relay.post(frames.failure(message.id, INVALID_REQUEST, problem))
        elif listening := [o for o, r in posts if r.method != LISTEN and _LOG_LEVEL in meta_of(r)]:
            listening[-1].put(message)


class Sessions:
    def __init__(self, shield: Shield, targets: dict[str, Target], most: int, idle_seconds: float) -> None:
        self.open: dict[str, Session] = {}
        self._shield = shield
        self._targets = targets
        self._most = most
        self._idle_seconds = idle_seconds
        self._shared: dict[tuple[Principal, str], Session] = {}
        self._running: set[asyncio.Task[None]] = set()

    def find(self, id: str, principal: Principal, server: str) -> Session:
        session = self.open.get(id)
        if session is None or session.shared or (session.principal, session.server) != (principal, server):
            raise HTTPException(404, "there is no such session; initialize a new one")
        return session

    def shared(self, principal: Principal, server: str) -> Session:
        if (session := self._shared.get((principal, server))) is None or session.relay.ended:
            session = self._shared[principal, server] = self.start(principal, server, shared=True)
        return session

    def start(self, principal: Principal, server: str, *, shared: bool = False) -> Session:
        own = [session for session in self.open.values() if session.principal == principal]
        if len(own) >= self._most:
            # Many clients never say goodbye.
            if not (idle := [session for session in own if not session.users]):
                raise HTTPException(429, f"this token has {self._most} sessions in use, which is the limit")
            self.end(min(idle, key=lambda session: session.used))
        access = Access(self._shield.store, principal, self._shield.policy.roles[principal.role], server)
        session = Session(secrets.token_urlsafe(24), principal, server, access, shared=shared)
        self.open[session.id] = session
        self._running.add(task := asyncio.create_task(self._run(session)))
        task.add_done_callback(self._running.discard)
        return session

    def end(self, session: Session) -> None:
        self.open.pop(session.id, None)
        if self._shared.get(key := (session.principal, session.server)) is session:
            del self._shared[key]
        session.standing.close()
        session.relay.end()

    def sweep(self, principals: Container[Principal]) -> None:
        """End the sessions that are idle, and those of anyone who is not among `principals`."""
        cutoff = time.monotonic() - self._idle_seconds
        for session in list(self.open.values()):
            if session.principal not in principals or (not session.users and session.used < cutoff):
                self.end(session)

    async def close(self) -> None:
        while self._running:
            self.sweep(())
            await asyncio.wait(self._running)

    async def _run(self, session: Session) -> None:
        try:
            with self._shield.conversation(session.principal.conversation, shared=True):
                await session.relay.run(self._shield, self._targets[session.server], session.server)
        except Exception as error:
            cause = str(error) if isinstance(error, ShieldError) else repr(error)
            logger.error(
                "The connection of %s to %s failed: %s", session.principal.name, session.server, shown(cause)
            )
        finally:
            self.end(session)
