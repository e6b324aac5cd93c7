"""The stdio proxy: one client on standard input and output, and one guarded server."""

import asyncio
import os
import re
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import BinaryIO

import anyio
import psutil
from mcp import StdioServerParameters
from mcp.types import JSONRPCMessage, JSONRPCNotification, JSONRPCRequest

from mcpshield.documents import PathLike
from mcpshield.errors import ShieldError, UsageError
from mcpshield.operations.configs import ConfiguredServer
from mcpshield.policy import Policy
from mcpshield.serve import console, frames, upstream
from mcpshield.serve.pipes import Lines, claim_stdio
from mcpshield.serve.questions import Forgeries, Questions
from mcpshield.serve.relay import LISTEN, Introductions, Relay, Wait
from mcpshield.shield import Shield
from mcpshield.wire.link import GONE
from mcpshield.wire.methods import CANCELLED, LISTINGS
from mcpshield.wire.targets import Target

# How long a message waits for the checks on the one before it.
_ORDER_SECONDS = 2
# How long replies are still awaited once the client has closed our input.
_LINGER_SECONDS = 5


def target_of(
    command: Sequence[str] = (),
    url: str | None = None,
    *,
    env: Sequence[str] = (),
    headers: Sequence[str] = (),
    cwd: str | None = None,
    store: str | None = None,
) -> Target:
    """The server behind the proxy. `env` names the variables that its binding covers.

    A command inherits our other variables too, as it would have from the client, except the shield's own.
    """
    if bool(command) == bool(url):
        raise UsageError("give the server as a command after `--`, or as --url, and not both")
    if (url and (env or cwd)) or (command and headers):
        raise UsageError("--env and --cwd go with a command, and --header with --url")
    if url:
        return upstream.url(url, dict(map(_header, headers)))
    inherited = {name: value for name, value in os.environ.items() if not _is_ours(name)}
    if (store or "").startswith("postgres") and "PGPASSWORD" not in env:
        inherited.pop("PGPASSWORD", None)  # It opens the store.
    if missing := [name.partition("=")[0] for name in env if name not in inherited]:
        raise UsageError(
            f"--env takes the name of a variable that is set, and not the shield's: {missing[0]}"
        )
    bound = {name: value for name, value in inherited.items() if name in env or "${secret:" in value}
    target = StdioServerParameters(command=command[0], args=list(command[1:]), env=bound, cwd=cwd)
    return upstream.command(target, inherited)


def _is_ours(variable: str) -> bool:
    return variable.upper().startswith("MCPSHIELD_")


def _header(text: str) -> tuple[str, str]:
    """`NAME=VARIABLE`, so that no credential stands on a command line."""
    name, _, variable = text.partition("=")
    if not name.replace("-", "_").isidentifier() or not variable.isidentifier():
        raise UsageError("--header takes NAME=VARIABLE, where the variable holds the header's value")
    if _is_ours(variable) or variable not in os.environ:
        raise UsageError(f"--header {name}: its variable is not set, or is the shield's own")
    value = ConfiguredServer(name=name, headers={name: os.environ[variable].strip()}).filled().headers[name]
    if not (value.isascii() and value.isprintable()):
        raise UsageError(f"--header {name}: a header's value is one line of ASCII text")
    return name, value


def parent_conversation() -> str:
    """The same for all proxies of one client process. A launcher such as `uvx` is not the client."""
    client, arguments = psutil.Process(), _unquoted(sys.argv[1:])
    for client in psutil.Process().parents():
        try:
            if arguments not in _unquoted(client.cmdline()):
                break
        except psutil.Error:
            break
    # Process ids come round again, and a new client must not inherit an old one's approvals.
    return f"process {client.pid} on {socket.gethostname()} since {client.create_time():.2f}"


def _unquoted(words: Sequence[str]) -> str:
    """A shell that is given our command line has it as one word, quoted in its own way."""
    return re.sub(r"""["'\\]""", "", " ".join(words))


def run_proxy(
    target: Target,
    *,
    name: str,
    policy: PathLike | None = None,
    store: PathLike | None = None,
    conversation: str | None = None,
) -> None:
    """Serve on standard input and output until the client goes. Raises if the server goes first."""
    if not name or not name.isprintable():
        raise UsageError("--name gives the server a printable name, such as `files`, to keep its pins under")
    source, sink = claim_stdio()

    async def serve() -> None:
        proxy, loop = Proxy(source, sink, policy, store), asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(proxy.end))
        await proxy.run(target, name, conversation or parent_conversation())

    with console.logging_to_stderr():
        anyio.run(serve)


class Proxy:
    """Serves the client that writes to `source` and reads from `sink`."""

    def __init__(
        self, source: BinaryIO, sink: BinaryIO, policy: PathLike | Policy | None, store: PathLike | None
    ) -> None:
        self._relay = Relay(self._write)
        self._questions = Questions(self._relay, self._write)
        plugins = [Introductions(), Forgeries()]
        self.shield = Shield(policy, approver=self._questions, plugins=plugins, store=store)
        self._lines = Lines(source, sink, self.shield.policy.limits)
        self._wanted_end = False
        # Set once the latest message has been sent on, or is waiting for a person.
        self._turn = asyncio.Event()
        self._turn.set()

    async def run(self, target: Target, name: str, conversation: str) -> None:
        async with self._lines.opened():
            reading = asyncio.create_task(self._read())
            try:
                with self.shield.conversation(conversation, shared=True):
                    await self._relay.run(self.shield, target, name, self._drain)
            finally:
                reading.cancel()
                with anyio.move_on_after(_LINGER_SECONDS), suppress(*GONE):
                    await self._lines.drain()
        if not self._wanted_end:
            raise ShieldError(f"server {name!r} closed the connection")

    def end(self) -> None:
        self._wanted_end = True
        self._relay.end()

    def _write(self, message: JSONRPCMessage) -> None:
        self._lines.write(frames.encode(message))

    async def _drain(self) -> None:
        try:
            await self._lines.drain()
        except GONE:
            self.end()

    async def _read(self) -> None:
        await self._relay.opened.wait()
        try:
            await self._lines.each(self._receive)
            self._questions.close()
            with anyio.move_on_after(_LINGER_SECONDS):
                await self._turn.wait()
                while any(each.request.method != LISTEN for each in self._relay.errands.values()):  # noqa: ASYNC110
                    await anyio.sleep(0.02)
        finally:
            if not self._relay.ended:
                self.end()

    def _receive(self, line: bytes) -> None:
        try:
            self._take(frames.decode(line))
        except frames.BadFrameError as error:
            self._write(error.reply)

    def _take(self, message: JSONRPCMessage) -> None:
        """Requests and notifications keep their order. Replies, pings and cancellations wait for nothing."""
        relay = self._relay
        if self._questions.take(message):
            return
        if isinstance(message, frames.Reply):
            relay.post(message)
        elif isinstance(message, JSONRPCNotification) and message.method == CANCELLED:
            relay.withdraw(message)
        elif isinstance(message, JSONRPCRequest) and message.method == "ping":
            relay.request(message, self._write)
        else:
            before = None if self._turn.is_set() else partial(_wait, self._turn)
            if isinstance(message, JSONRPCNotification):
                self._turn = asyncio.Event()
                relay.spawn(self._notify(message, before, self._turn))
                return
            errand = relay.request(message, self._write, before)
            if message.method not in LISTINGS:  # Sending one of those takes until the server has answered.
                self._turn = asyncio.Event()
                errand.passed = self._turn.set

    async def _notify(self, message: JSONRPCNotification, before: Wait | None, turn: asyncio.Event) -> None:
        if before is not None:
            await before()
        await self._relay.tell(message)
        turn.set()


async def _wait(turn: asyncio.Event) -> None:
    with anyio.move_on_after(_ORDER_SECONDS):
        await turn.wait()
