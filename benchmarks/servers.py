"""A real SDK server for the benchmarks, in memory, on stdio or on loopback HTTP, and clients of it."""

import json
import socket
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path
from typing import Any

import anyio
from mcp import Client, StdioServerParameters, types
from mcp.client._memory import InMemoryTransport
from mcp.server import Server
from mcp.server.stdio import stdio_server

from benchmarks import inputs
from mcpshield import Policy, Shield

READ = {
    "name": "read_note",
    "description": "Reads a note.",
    "inputSchema": {"type": "object", "properties": {"path": {"type": "string"}, "kind": {"type": "string"}}},
}


def build(listed: list[dict[str, Any]], corpus: Path | None = None) -> Server[Any]:
    """It lists `listed` as it stands at the time, and gives other text on every call."""
    numbers = count()

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult.model_validate({"tools": listed})

    async def call_tool(_: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        asked = params.arguments or {}
        result = inputs.result(asked.get("kind", "prose"), asked.get("size", 1024), next(numbers), corpus)
        return types.CallToolResult.model_validate(result)

    return Server("benchmark", version="1", on_list_tools=list_tools, on_call_tool=call_tool)


@asynccontextmanager
async def target(transport: str, listed: list[dict[str, Any]], corpus: Path | None) -> AsyncIterator[Any]:
    if transport == "memory":
        yield InMemoryTransport(build(listed, corpus))
        return
    arguments = ["-m", "benchmarks.servers", json.dumps(listed), str(corpus or "")]
    if transport == "stdio":
        yield StdioServerParameters(command=sys.executable, args=arguments, cwd=Path(__file__).parents[1])
        return
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        command = [sys.executable, *arguments, str(listener.fileno())]
        async with await anyio.open_process(command, pass_fds=[listener.fileno()], stderr=None) as process:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            finally:
                process.kill()


@asynccontextmanager
async def client(
    transport: str = "memory",
    listed: list[dict[str, Any]] | None = None,
    corpus: Path | None = None,
    *,
    policy: Policy | None = None,
    **options: Any,
) -> AsyncIterator[Client]:
    """A bare client or, with a policy, one behind a shield that has a new SQLite store on disk."""
    async with target(transport, listed or [READ], corpus) as server:
        with tempfile.TemporaryDirectory() as state:
            if policy is not None:
                server = Shield(policy, store=state).wrap(server, name="benchmark")
            async with Client(server, cache=None, **options) as connected:
                yield connected


async def _serve(listed: str, corpus: str, descriptor: str = "") -> None:
    """`listed` is the tools as JSON, or how many to take from the corpus."""
    tools, source = json.loads(listed), Path(corpus) if corpus else None
    server = build(inputs.tools(tools, source) if isinstance(tools, int) else tools, source)
    if descriptor:
        import uvicorn

        config = uvicorn.Config(server.streamable_http_app(), log_level="error")
        return await uvicorn.Server(config).serve([socket.socket(fileno=int(descriptor))])
    async with stdio_server() as (read, write):
        await server.run(read, write, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(_serve, *sys.argv[1:])
