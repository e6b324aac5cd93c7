"""A server that runs as a child process, and never outlives us."""

import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, BinaryIO, TextIO, cast

import anyio
from mcp import StdioServerParameters, stdio_client
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCResponse, jsonrpc_message_adapter

from mcpshield.core import shown
from mcpshield.detect.known import KnownSecrets
from mcpshield.errors import ShieldError
from mcpshield.policy import Limits
from mcpshield.serve import console, frames
from mcpshield.serve.pipes import Lines
from mcpshield.server import Server

_WINDOWS = sys.platform == "win32"
# A client gives us two seconds to end before it signals.
_GRACE_SECONDS = 1
# Its input closes when we end, even by SIGKILL. It then kills the server and all that the server started.
_WATCHDOG = 'read -r _; kill -s KILL -- "-$0"'


@asynccontextmanager
async def open_child(
    server: Server, target: StdioServerParameters, inherited: Mapping[str, str]
) -> AsyncIterator[Any]:
    """The child gets the `inherited` variables too, which are no part of its binding."""
    target = target.model_copy(update={"env": {**inherited, **(target.env or {})}})
    errors, copying = console.log_lines(server.name, server.state.get(KnownSecrets))
    # On Windows the SDK finds `npx.cmd`, and ties the child to us with a job object.
    connect = stdio_client if _WINDOWS else partial(_spawn, server.policy.limits)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(anyio.to_thread.run_sync, copying.join, 0.2)
        try:
            with errors:
                streams = await stack.enter_async_context(connect(target, errors))
        except (OSError, ValueError) as error:
            raise ShieldError(f"server {server.name!r} could not be started: {shown(str(error))}") from None
        yield streams


class _Streams:
    """Both streams of a transport."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines

    async def receive(self) -> SessionMessage | Exception:
        if not (line := await self._lines.read()):
            raise anyio.EndOfStream
        # Most lines are results, and trying each kind of message takes twice as long.
        if b'"method"' not in line:
            with suppress(ValueError):
                return SessionMessage(JSONRPCResponse.model_validate_json(line))
        try:
            return SessionMessage(jsonrpc_message_adapter.validate_json(line.decode(errors="replace")))
        except ValueError as error:
            return error

    async def send(self, item: SessionMessage) -> None:
        self._lines.write(frames.encode(item.message))
        await self._lines.drain()

    async def aclose(self) -> None:
        self._lines.close()


@asynccontextmanager
async def _spawn(limits: Limits, target: StdioServerParameters, errors: TextIO) -> AsyncIterator[Any]:
    async with AsyncExitStack() as stack:
        start = partial(_start, stack, target, errors)
        child = await anyio.to_thread.run_sync(start)
        lines = Lines(cast(BinaryIO, child.stdout), cast(BinaryIO, child.stdin), limits)
        streams = _Streams(await stack.enter_async_context(lines.opened()))
        yield streams, streams


def _start(stack: AsyncExitStack, target: StdioServerParameters, errors: TextIO) -> subprocess.Popen[Any]:
    popen = partial(subprocess.Popen, stdin=subprocess.PIPE, start_new_session=True)
    environment = get_default_environment() | (target.env or {})
    command = [target.command, *target.args]
    child = popen(command, stdout=subprocess.PIPE, stderr=errors, env=environment, cwd=target.cwd)
    quiet = subprocess.DEVNULL
    watchdog = popen(["/bin/sh", "-c", _WATCHDOG, str(child.pid)], stdout=quiet, stderr=quiet, env={})
    stack.push_async_callback(_stop, child, watchdog)
    return child


async def _stop(child: subprocess.Popen[Any], watchdog: subprocess.Popen[Any]) -> None:
    """The child's input is closed by now. Give it a moment, then SIGTERM, then SIGKILL."""

    def stop() -> None:
        with suppress(subprocess.TimeoutExpired):
            child.wait(_GRACE_SECONDS)
        with suppress(subprocess.TimeoutExpired, OSError):
            os.killpg(child.pid, signal.SIGTERM)
            child.wait(_GRACE_SECONDS)
        watchdog.communicate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(_GRACE_SECONDS)

    with anyio.CancelScope(shield=True):
        await anyio.to_thread.run_sync(stop, limiter=anyio.CapacityLimiter(1))
