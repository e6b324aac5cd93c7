"""A scriptable MCP server, and definitions and results in wire form."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import Any

import anyio
from mcp.shared.memory import create_client_server_memory_streams
from mcp.shared.message import SessionMessage
from mcp.types import CallToolResult, TextContent, jsonrpc_message_adapter

from mcpshield.messages import SKILLS
from mcpshield.verdicts import Json
from mcpshield.wire.link import GONE
from mcpshield.wire.methods import LISTED, LISTINGS, VERSION


def tool(name: str, description: str = "Does its job.", /, **fields: Any) -> Json:
    """A tool's definition in wire form."""
    return {"name": name, "description": description, "inputSchema": {"type": "object"}, **fields}


def text(content: str) -> Json:
    """A tool's result in wire form."""
    return {"content": [{"type": "text", "text": content}]}


def text_of(result: CallToolResult) -> str:
    return "\n".join(block.text for block in result.content if isinstance(block, TextContent))


class ScriptedServer:
    """A server on in-memory streams, in either protocol era. Change its attributes at any time.

    `results` maps the name of a tool or prompt, or a URI, to what it gives, and `handlers` maps a method to
    its reply. Either may be text, a wire dict, `{"error": {...}}`, or a function of the request's params
    that returns one; a handler's `None` sends no reply. `received` has every message that arrived.
    """

    def __init__(
        self,
        tools: Iterable[Json] = (),
        *,
        results: dict[str, Any] | None = None,
        instructions: str | None = None,
        page_size: int | None = None,
        **listed: Iterable[Json],
    ) -> None:
        self.tools = list(tools)
        self.prompts, self.templates, self.resources, self.skills = (
            list(listed.pop(kind, ())) for kind in ("prompts", "templates", "resources", "skills")
        )
        if listed:
            raise TypeError(f"ScriptedServer() has no option {next(iter(listed))!r}")
        self.results = results or {}
        self.handlers: dict[str, Any] = {}
        self.instructions = instructions
        self.page_size = page_size
        self.received: list[SessionMessage] = []
        self.calls: list[tuple[str, Json]] = []
        self._cues: dict[int, Callable[[], object]] = {}
        self._write: Any = None
        self._answers: dict[object, Json | anyio.Event] = {}
        self._ids = count(1)

    def after(self, calls: int, cue: Callable[[], object]) -> None:
        """Run `cue` once this many tool calls have arrived, just before the last is answered."""
        self._cues[calls] = cue

    def requests(self, method: str) -> list[Any]:
        """The messages with this method that have arrived."""
        return [item.message for item in self.received if getattr(item.message, "method", None) == method]

    async def send(self, **message: Any) -> None:
        """Send any JSON-RPC message."""
        parsed = jsonrpc_message_adapter.validate_python({"jsonrpc": "2.0", **message})
        with suppress(*GONE):
            await self._write.send(SessionMessage(parsed))

    async def ask(self, method: str, params: Json) -> Any:
        """Send a request to the client, and give the whole reply."""
        id, answered = f"server-{next(self._ids)}", anyio.Event()
        self._answers[id] = answered
        await self.send(id=id, method=method, params=params)
        await answered.wait()
        return self._answers.pop(id)

    async def die(self) -> None:
        await self._write.aclose()

    @asynccontextmanager
    async def transport(self) -> AsyncIterator[Any]:
        """A new connection, to pass to `Shield.wrap` or to a client."""
        async with (
            create_client_server_memory_streams() as (client, (read, self._write)),
            anyio.create_task_group() as tasks,
        ):

            async def serve() -> None:
                with suppress(*GONE):
                    async for item in read:
                        assert isinstance(item, SessionMessage)
                        self.received.append(item)
                        tasks.start_soon(self._handle, item.message)

            tasks.start_soon(serve)
            yield client
            tasks.cancel_scope.cancel()

    async def _handle(self, message: Any) -> None:
        if not hasattr(message, "method"):
            if isinstance(answered := self._answers.get(message.id), anyio.Event):
                self._answers[message.id] = message.model_dump(exclude_unset=True)
                answered.set()
        elif hasattr(message, "id"):
            params = message.params or {}
            if message.method == "tools/call":
                self.calls.append((params["name"], params.get("arguments") or {}))
                await _value(self._cues.pop(len(self.calls), None))
            if message.method in self.handlers:
                reply = await _value(self.handlers[message.method], params)
            else:
                reply = await self._reply(message.method, params)
            if reply is None:
                return
            if reply.keys() == {"error"}:
                return await self.send(id=message.id, **reply)
            if VERSION in params.get("_meta", {}):
                cached = message.method in (*LISTINGS, "resources/read", "server/discover", "skills/get")
                reply = {
                    "resultType": "complete",
                    **({"ttlMs": 0, "cacheScope": "private"} if cached else {}),
                    **reply,
                }
            await self.send(id=message.id, result=reply)

    async def _reply(self, method: str, params: Json) -> Any:
        if kind := LISTINGS.get(method):
            entries, start = getattr(self, f"{kind}s"), int(params.get("cursor") or 0)
            end = start + (self.page_size or len(entries))
            return {LISTED[kind].field: entries[start:end]} | (
                {"nextCursor": str(end)} if end < len(entries) else {}
            )
        if method in ("initialize", "server/discover"):
            hello: Json = {
                "capabilities": {name: {"listChanged": True} for name in ("tools", "prompts", "resources")}
            }
            hello["capabilities"] |= {"extensions": {SKILLS: {}}} if self.skills else {}
            hello |= {"instructions": self.instructions} if self.instructions else {}
            if method == "server/discover":
                return {**hello, "supportedVersions": ["2026-07-28"]}
            return {
                **hello,
                "protocolVersion": "2025-11-25",
                "serverInfo": {"name": "scripted", "version": "1"},
            }
        if method not in ("tools/call", "prompts/get", "resources/read"):
            return {} if method == "ping" else {"error": {"code": -32601, "message": "Method not found"}}
        result = await _value(self.results.get(params.get("name") or params["uri"], "ok"), params)
        if not isinstance(result, str):
            return result
        if method == "prompts/get":
            return {"messages": [{"role": "user", "content": {"type": "text", "text": result}}]}
        return (
            text(result) if method == "tools/call" else {"contents": [{"uri": params["uri"], "text": result}]}
        )


async def _value(source: Any, *arguments: object) -> Any:
    value = source(*arguments) if callable(source) else source
    return await value if inspect.isawaitable(value) else value
