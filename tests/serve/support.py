"""Raw clients of the proxy and the gateway, and the server that stands behind them."""

import asyncio
import json
import os
import socket
import sys
import tomllib
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path
from typing import Annotated

import anyio
import psutil
import uvicorn
from mcp.server.mcpserver import MCPServer
from pydantic import Field
from starlette.responses import Response

from mcpshield.policy import Limits, Policy
from mcpshield.policy_file import convert
from mcpshield.serve.pipes import Lines
from mcpshield.serve.proxy import Proxy, target_of

MCPSHIELD = [sys.executable, "-m", "mcpshield"]
ELICITS = {"elicitation": {}}
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"


class Upstream:
    def __init__(self, folder: Path):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.command = [sys.executable, "-S", str(Path(__file__).with_name("upstream.py")), str(folder)]

    def received(self, method=None):
        log = self.folder / "received"
        messages = [json.loads(line) for line in log.read_text().split("\n")[:-1]] if log.exists() else []
        return [message for message in messages if method in (None, message.get("method"))]

    def called(self):
        return [message["params"]["name"] for message in self.received("tools/call")]

    def describe(self, description):
        (self.folder / "description").write_text(description)

    def is_running(self):
        try:
            return psutil.Process(int((self.folder / "pid").read_text())).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False


class Site:
    """A real HTTP server that notes each request's headers, and answers with `status` if that is set."""

    def __init__(self):
        server = MCPServer("site", log_level="WARNING")

        @server.tool(structured_output=False)
        def get_text(
            region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})], times: int = 1
        ) -> str:
            return region * times

        self.app = server.streamable_http_app()
        self.headers = []
        self.status = None

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            self.headers.append({key.decode(): value.decode() for key, value in scope["headers"]})
        app = Response(status_code=self.status) if self.status and scope["type"] == "http" else self.app
        await app(scope, receive, send)


def envelope(capabilities=None, **more):
    prefix = "io.modelcontextprotocol/"
    return {
        f"{prefix}protocolVersion": "2026-07-28",
        f"{prefix}clientCapabilities": capabilities or {},
        **more,
    }


def hello(capabilities=None):
    info = {"name": "raw", "version": "1"}
    return {"protocolVersion": "2025-11-25", "capabilities": capabilities or {}, "clientInfo": info}


def text_in(reply):
    return reply["result"]["content"][0]["text"]


def names_in(reply):
    return [tool["name"] for tool in reply["result"]["tools"]]


def policy_of(text):
    return convert(tomllib.loads(text), Policy, "policy")


async def until(condition):
    with anyio.fail_after(30):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.02)


class RawClient:
    def __init__(self, lines):
        self.lines = lines
        self._ids = count(1)

    def send(self, **message):
        self.lines.write(json.dumps({"jsonrpc": "2.0", **message}).encode())

    async def next(self):
        with anyio.fail_after(60):
            return json.loads(await self.lines.read())

    def start(self, method, **params):
        self.send(id=(id := next(self._ids)), method=method, params=params)
        return id

    async def request(self, method, **params):
        """The next message, which is the reply unless something comes first."""
        self.start(method, **params)
        return await self.next()

    async def call(self, name="get_note", **arguments):
        return await self.request("tools/call", name=name, arguments=arguments)

    async def initialize(self, capabilities=None):
        assert "result" in await self.request("initialize", **hello(capabilities))
        self.send(method="notifications/initialized")


@asynccontextmanager
async def proxied(target, *, policy="", name="notes", conversation="test"):
    """A proxy in this process, on real pipes. The client's `running` ends when the proxy does."""
    ends = [
        os.fdopen(end, mode)
        for pipe in (os.pipe(), os.pipe())
        for end, mode in zip(pipe, ("rb", "wb"), strict=True)
    ]
    proxy = Proxy(ends[0], ends[3], policy_of(policy), None)
    target = target_of(target.command) if isinstance(target, Upstream) else target
    async with Lines(ends[2], ends[1], Limits()).opened() as lines:
        client = RawClient(lines)
        client.shield = proxy.shield
        client.running = asyncio.create_task(proxy.run(target, name, conversation))
        try:
            yield client
        finally:
            if not client.running.done():
                proxy.end()
                await client.running


@asynccontextmanager
async def listening(server: uvicorn.Server):
    """Gives the address of a server that runs on a free loopback port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        running = asyncio.create_task(server.serve([listener]))
        await until(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await running


def serving(app):
    return listening(
        uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
    )
