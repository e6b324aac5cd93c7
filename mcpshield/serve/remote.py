"""A server behind a URL. A raw message brings no HTTP headers, so they are made here."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from typing import Any

import anyio
import httpx2
from mcp.client.streamable_http import streamable_http_client
from mcp.shared import inbound
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp.types import JSONRPCError

from mcpshield.core import logger
from mcpshield.serve import frames
from mcpshield.server import Server
from mcpshield.wire.link import meta_of
from mcpshield.wire.methods import VERSION

_HTTP_FAILURES = (frames.NEEDS_SIGN_IN, frames.SESSION_LOST, frames.UNREACHABLE)
# Reading the certificate authorities takes 40 ms and a megabyte, so all sessions share them.
_authorities = cache(httpx2.create_ssl_context)


@asynccontextmanager
async def open_remote(server: Server, url: str, headers: dict[str, str]) -> AsyncIterator[Any]:
    most = 2 * server.policy.limits.message_bytes
    async with (
        _Client(server.name, headers, await anyio.to_thread.run_sync(_authorities)) as client,
        streamable_http_client(url, http_client=client, max_sse_event_size=most) as (read, write),
    ):
        streams = _Streams(server, read, write)
        yield streams, streams


class _Client(httpx2.AsyncClient):
    """Turns HTTP failures into errors that name their cause, and that fail one request alone."""

    def __init__(self, name: str, headers: dict[str, str], verify: ssl.SSLContext) -> None:
        # The client decides how long a call may take, and how many run at once.
        unlimited = httpx2.Limits(max_connections=None, keepalive_expiry=2)
        super().__init__(
            headers=headers, timeout=httpx2.Timeout(30, read=None), limits=unlimited, verify=verify
        )
        self._name = name

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            response = await super().send(request, **options)
            if response.headers.get("content-type", "").lower().startswith("application/json"):
                await response.aread()
        except httpx2.RequestError as error:  # Its text can quote a header or the URL.
            return self._failure(request, frames.UNREACHABLE, f"cannot be reached ({type(error).__name__})")
        if response.status_code == 401:
            code, problem = frames.NEEDS_SIGN_IN, "needs sign-in (HTTP 401); give it a valid credential"
        elif response.status_code == 404 and request.method == "POST" and "mcp-session-id" in request.headers:
            code, problem = frames.SESSION_LOST, "has forgotten the session (HTTP 404); connect again"
        else:
            return response
        await response.aclose()
        return self._failure(request, code, problem)

    def _failure(self, request: httpx2.Request, code: int, problem: str) -> httpx2.Response:
        logger.warning("Server %r %s.", self._name, problem)
        body = frames.failure(None, code, f"server {self._name!r} {problem}").model_dump(exclude_unset=True)
        return httpx2.Response(502, json=body, request=request)


class _Streams:
    """Both streams. Writing adds the headers that mirror a message in the 2026-07-28 era."""

    def __init__(self, server: Server, read: Any, write: Any) -> None:
        self._server = server
        self._read = read
        self._write = write
        self.aclose = write.aclose

    async def receive(self) -> SessionMessage | Exception:
        item: SessionMessage | Exception = await self._read.receive()
        match item:
            case SessionMessage(message=JSONRPCError(error=error)) if error.code in _HTTP_FAILURES:
                # Marked as the transport's own, it reaches the client even if the shield's listing met it.
                item.metadata = ClientMessageMetadata()
        return item

    async def send(self, item: SessionMessage) -> None:
        message: Any = item.message
        if isinstance(version := meta_of(message).get(VERSION), str):
            mirrored = {
                inbound.MCP_PROTOCOL_VERSION_HEADER: version,
                inbound.MCP_METHOD_HEADER: message.method,
            }
            name = message.params.get(inbound.NAME_BEARING_METHODS.get(message.method, "taskId"))
            if isinstance(name, str):
                mirrored[inbound.MCP_NAME_HEADER] = name
            headers = {key: inbound.encode_header_value(value) for key, value in mirrored.items()}
            if message.method == "tools/call":
                headers |= self._mirrored_arguments(str(name), message.params.get("arguments") or {})
            item = SessionMessage(message, ClientMessageMetadata(headers=headers))
        await self._write.send(item)

    def _mirrored_arguments(self, name: str, arguments: dict[str, Any]) -> dict[str, str]:
        if (tool := self._server.neighbours.get(self._server.name, {}).get(name)) is None:
            return {}
        if _Streams not in tool.cache:
            schema = tool.wire.get("inputSchema")
            invalid = inbound.find_invalid_x_mcp_header(schema)
            tool.cache[_Streams] = {} if invalid else inbound.x_mcp_header_map(schema)
        return inbound.mcp_param_headers(tool.cache[_Streams], arguments)
