"""200 clients at once for a minute, through `mcpshield gateway` and straight to its HTTP upstream.

Each client has its own token. Half of them hold a session, and half are stateless. Any error ends the run.
"""

import asyncio
import json
import re
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import h11
import psutil

from benchmarks import servers
from benchmarks.harness import Options, Row, row
from mcpshield.serve.tokens import create_token
from mcpshield.store.opening import open_store

CLIENTS = 200
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


class Caller:
    """A bare HTTP client, since the SDK's would take most of the machine."""

    def __init__(self, url: str, token: str, stateless: bool) -> None:
        self._url, self._stateless, self._ids = urlsplit(url), stateless, count(1)
        self._headers = {
            "host": self._url.netloc,
            "authorization": f"Bearer {token}",
            "accept": "application/json, text/event-stream",
            "content-type": "application/json",
            "mcp-protocol-version": "2026-07-28" if stateless else "2025-11-25",
        }
        if stateless:
            self._headers |= {"mcp-method": "tools/call", "mcp-name": "read_note"}

    async def run(self, ready: asyncio.Semaphore, calls: list[float]) -> None:
        """Call until cancelled, noting how long each call takes."""
        self._reader, self._writer = await asyncio.open_connection(self._url.hostname, self._url.port)
        self._http = h11.Connection(h11.CLIENT)
        try:
            if not self._stateless:
                hello = {"capabilities": {}, "clientInfo": {"name": "load", "version": "1"}}
                await self._post("initialize", {"protocolVersion": "2025-11-25", **hello}, id=0)
                await self._post("notifications/initialized", {})
            for id in self._ids:
                params = {"name": "read_note", "arguments": {"path": f"notes/{id}.md"}}
                started = time.perf_counter()
                body = await self._post(
                    "tools/call", params | ({"_meta": ENVELOPE} if self._stateless else {}), id=id
                )
                reply = json.loads((b"\n" + body).rpartition(b"\ndata: ")[2])
                if reply["id"] != id or reply.get("result", {"isError": True}).get("isError"):
                    raise RuntimeError(f"a call failed: {reply}")
                calls.append(time.perf_counter() - started)
                if id == 12:  # Past the first ten, each of which lists the tools again.
                    ready.release()
        finally:
            self._writer.close()

    async def _post(self, method: str, params: dict[str, Any], **id: int) -> bytes:
        data = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **id}).encode()
        headers = [*self._headers.items(), ("content-length", str(len(data)))]
        events = (
            h11.Request(method="POST", target=self._url.path, headers=headers),
            h11.Data(data),
            h11.EndOfMessage(),
        )
        self._writer.write(b"".join(self._http.send(event) or b"" for event in events))
        body = b""
        while not isinstance(event := self._http.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                self._http.receive_data(await self._reader.read(2**16))
            elif isinstance(event, h11.Data):
                body += event.data
            elif not isinstance(event, h11.Response) or event.status_code > 202:
                raise RuntimeError(f"a request failed: {event}")
            elif session := dict(event.headers).get(b"mcp-session-id"):
                self._headers["mcp-session-id"] = session.decode()
        self._http.start_next_cycle()
        return body


async def load(
    url: str, tokens: list[str], seconds: int, process: psutil.Process
) -> tuple[float, float, list[int]]:
    """Calls a second, the median call's time, and the process's memory at each second."""
    ready, calls, memory = asyncio.Semaphore(0), list[float](), []
    async with asyncio.TaskGroup() as group:
        tasks = [
            group.create_task(Caller(url, token, bool(n % 2)).run(ready, calls))
            for n, token in enumerate(tokens)
        ]
        for _ in tokens:
            await ready.acquire()
        calls.clear()
        started = time.perf_counter()
        for _ in range(seconds):
            await asyncio.sleep(1)
            memory.append(process.memory_info().rss)
        for task in tasks:
            task.cancel()
        return len(calls) / (time.perf_counter() - started), statistics.median(calls), memory


@asynccontextmanager
async def gateway(upstream: str, state: Path, limits: str) -> AsyncIterator[tuple[str, psutil.Process]]:
    (policy := state / "team.toml").write_text(
        f'servers.notes.url = "{upstream}"\nroles.agent.tools = ["*"]\n{limits}'
    )
    words = ["-m", "mcpshield", "gateway", "--policy", str(policy), "--store", str(state), "--port", "0"]
    process = await asyncio.create_subprocess_exec(sys.executable, *words, stderr=asyncio.subprocess.PIPE)
    try:
        assert process.stderr is not None
        [url] = re.findall(r"http://\S+", (await process.stderr.readline()).decode())
        yield url, psutil.Process(process.pid)
    finally:
        process.terminate()
        await process.communicate()


async def rows(options: Options) -> AsyncIterator[Row]:
    # Each conversation indexes what it reads, up to a bound. One that is soon reached shows any other growth.
    cases = {"": "", ", 8 KB indexes": "limits.conversation_bytes = 8192"}
    for case in options.pick([""], cases):
        async for each in _rows(options, f"gateway{case}", cases[case]):
            yield each


async def _rows(options: Options, name: str, limits: str) -> AsyncIterator[Row]:
    clients, seconds = options.pick((20, 4), (CLIENTS, 60))
    quarter, alone = seconds // 4, "the upstream alone"
    async with servers.target("http", [servers.READ], options.corpus) as upstream:
        with tempfile.TemporaryDirectory() as state:
            store = open_store(state)
            tokens = [create_token(store, f"client{n}", "agent") for n in range(clients)]
            async with gateway(upstream, Path(state), limits) as (url, process):
                own_rate, own_time, _ = await load(upstream, ["none"] * clients, quarter, process)
                rate, median, memory = await load(url, tokens, seconds, process)
    yield row(
        f"{name}, {clients} clients for {seconds} s, no errors", [rate], [own_rate], alone, unit="calls/s"
    )
    yield row(f"{name}, median call under that load", [median], [own_time], alone)
    last, second = (statistics.mean(part) for part in (memory[-quarter:], memory[quarter : 2 * quarter]))
    yield row(
        f"{name}, memory in the last quarter", [last], [second], "the second quarter", unit="B", most=1.05
    )
