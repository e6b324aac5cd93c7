"""Streamable HTTP for one upstream server, in both protocol eras."""

import asyncio
from collections.abc import Callable
from functools import partial

from mcp.shared import inbound
from mcp.types import (
    HEADER_MISMATCH,
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    PARSE_ERROR,
    ErrorData,
    JSONRPCError,
    JSONRPCMessage,
    JSONRPCNotification,
    JSONRPCRequest,
    JSONRPCResponse,
)
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from mcpshield.errors import CheckError, StoppedError
from mcpshield.policy import Policy
from mcpshield.serve import frames
from mcpshield.serve.access import reaches
from mcpshield.serve.outlets import Outlet, as_json
from mcpshield.serve.sessions import Session, Sessions
from mcpshield.serve.tokens import Principal
from mcpshield.wire import replies
from mcpshield.wire.link import Exchange, meta_of
from mcpshield.wire.methods import CANCELLED, HANDSHAKES, VERSION

SESSION = "mcp-session-id"
# From a server these are a handler's own errors, which go with status 200.
_ORDINARY = (PARSE_ERROR, INVALID_REQUEST, INVALID_PARAMS)


class Endpoint:
    """No header of the client's goes upstream, so neither does its token."""

    def __init__(self, policy: Policy, sessions: Sessions, offers: Callable[[str], bool]) -> None:
        self._roles = policy.roles
        self._sessions = sessions
        self._offers = offers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        principal, server = request.user, request.path_params["server"]
        if not (self._offers(server) and reaches(self._roles[principal.role], server)):
            raise HTTPException(403, "this token's role includes no such server")
        respond: ASGIApp
        if request.method == "POST":
            respond = await self._post(request, principal, server)
        elif SESSION not in request.headers or request.method == "HEAD":
            raise HTTPException(405, "without a session there is only POST", {"allow": "POST"})
        elif request.method == "GET":
            respond = partial(_listen, self._sessions.find(request.headers[SESSION], principal, server))
        else:
            self._sessions.end(self._sessions.find(request.headers[SESSION], principal, server))
            respond = Response(status_code=204)
        await respond(scope, receive, send)

    async def _post(self, request: Request, principal: Principal, server: str) -> ASGIApp:
        headers, sessions = request.headers, self._sessions
        if not headers.get("content-type", "").lower().startswith("application/json"):
            raise HTTPException(415, "the body must be application/json")
        try:
            message = frames.decode(await request.body())
        except frames.BadFrameError as error:
            return as_json(error.reply, 400)
        version = headers.get(inbound.MCP_PROTOCOL_VERSION_HEADER)
        if VERSION in meta_of(message) or not (
            SESSION in headers or version in (None, *HANDSHAKE_PROTOCOL_VERSIONS)
        ):
            if not isinstance(message, JSONRPCRequest):  # In this era, a client cancels by hanging up.
                return Response(status_code=202)
            if problem := _envelope_problem(request, message):
                reply = JSONRPCError(jsonrpc="2.0", id=message.id, error=problem)
                return as_json(reply, inbound.ERROR_CODE_HTTP_STATUS[problem.code])
            return partial(self._exchange, sessions.shared(principal, server), message)
        if isinstance(message, JSONRPCRequest) and message.method == "initialize":
            return partial(self._exchange, sessions.start(principal, server), message)
        if SESSION not in headers:
            raise HTTPException(400, "the Mcp-Session-Id header is missing; initialize first")
        session = sessions.find(headers[SESSION], principal, server)
        if isinstance(message, JSONRPCRequest):
            return partial(self._exchange, session, message)
        with session.in_use():
            await _tell(session, message)
        return Response(status_code=202)

    async def _exchange(
        self, session: Session, request: JSONRPCRequest, scope: Scope, receive: Receive, send: Send
    ) -> None:
        relay, outlet, errand = session.relay, Outlet(), None
        with session.in_use():
            await relay.opened.wait()
            # The cause is in the log. It can say how to approve, which an agent must not learn.
            if relay.ended:
                raise HTTPException(503, "the server is held, disabled or down; the gateway's log says which")
            if request.method == "initialize":
                outlet.headers[SESSION] = session.id
            try:
                await session.access.check(request)
            except CheckError as error:
                stop = await _stop(session, request, error)
                outlet.put(replies.refusal(Exchange(request), stop, ran=False).message)
            else:
                errand = relay.request(request, partial(session.put, outlet, request))
            session.posts[outlet] = request
            try:
                await outlet.respond(scope, receive, send, partial(self._finish, session, request))
            finally:
                del session.posts[outlet]
                if errand is not None and session.shared:
                    relay.cancel(errand)
        # In a session, hanging up cancels nothing. The request counts against its token until it is over.
        if errand is not None and relay.awaits(errand):
            errand.over = (over := asyncio.Event()).set
            await over.wait()

    async def _finish(
        self, session: Session, request: JSONRPCRequest, reply: frames.Reply
    ) -> tuple[int, frames.Reply]:
        if isinstance(reply, JSONRPCResponse):
            try:
                return 200, await session.access.screen(request, reply)
            except CheckError as error:
                stop = await _stop(session, request, error)
                return 200, JSONRPCError(
                    jsonrpc="2.0", id=request.id, error=ErrorData(code=replies.STOPPED, message=str(stop))
                )
        if request.method in HANDSHAKES and session.users == 1:  # The client will try the other era, or none.
            self._sessions.end(session)
        mapped = session.shared and reply.error.code not in _ORDINARY
        return inbound.ERROR_CODE_HTTP_STATUS.get(reply.error.code, 200) if mapped else 200, reply


async def _stop(session: Session, request: JSONRPCRequest, error: CheckError) -> StoppedError:
    params = request.params or {}
    name = str(params.get("name") or params.get("uri") or request.method)
    return await session.relay.server.core.fail(error, session.server, name, session.principal.conversation)


async def _tell(session: Session, message: JSONRPCMessage) -> None:
    if isinstance(message, JSONRPCNotification) and message.method == CANCELLED:
        if errand := session.relay.withdraw(message):
            session.withdraw(errand.request.id)
    # A lenient server would run a request that has no id, and no role would have been checked.
    elif isinstance(message, frames.Reply) or message.method.startswith("notifications/"):
        await session.relay.tell(message)
    else:
        raise HTTPException(400, "a request needs an id")


async def _listen(session: Session, scope: Scope, receive: Receive, send: Send) -> None:
    """A new stream replaces the last one, whose client may have gone unnoticed."""
    outlet = Outlet()
    outlet.take_over(session.standing)
    session.standing = outlet
    try:
        with session.in_use():
            await outlet.respond(scope, receive, send)
    finally:
        if session.standing is outlet:
            session.standing = Outlet()


def _envelope_problem(request: Request, message: JSONRPCRequest) -> ErrorData | None:
    if header := inbound.find_duplicated_routing_header(request.headers.items()):
        return ErrorData(code=HEADER_MISMATCH, message=f"{header} header appears more than once")
    body = {"method": message.method, "params": message.params}
    route = inbound.classify_inbound_request(body, headers=request.headers)
    if isinstance(route, inbound.InboundLadderRejection):
        return ErrorData(code=route.code, message=route.message, data=route.data)
    return (
        ErrorData(code=METHOD_NOT_FOUND, message="Method not found")
        if message.method == "initialize"
        else None
    )
