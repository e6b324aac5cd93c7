"""Scrubs the secrets that a server was given out of all it says, before any hook, pin or log sees it."""

import logging
import os
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, TextIO

import anyio
from mcp.client import Transport
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from mcpshield.detect.known import KnownSecrets
from mcpshield.detect.trees import encode
from mcpshield.server import INLINE_BYTES

# The SDK's transports log what they read, and what they could not parse.
_SDK_LOGGERS = ("mcp.client.stdio", "mcp.client.streamable_http", "mcp.client.sse")
_LONGEST_LINE = 2**20
_LAST_WORDS_SECONDS = 0.5


def scrubbed(transport: Transport, secrets: KnownSecrets) -> Transport:
    """A transport whose messages hold none of the secrets. With no secrets, it is the same one."""
    return _scrubbed(transport, secrets) if secrets else transport


@asynccontextmanager
async def _scrubbed(transport: Transport, secrets: KnownSecrets) -> AsyncIterator[Any]:
    with _scrubbed_logs(secrets):
        async with transport as (read, write):
            yield _Reader(read, secrets), write


class _Reader:
    def __init__(self, read: Any, secrets: KnownSecrets) -> None:
        self._read = read
        self._secrets = secrets

    def __getattr__(self, name: str) -> Any:
        return getattr(self._read, name)

    async def receive(self) -> SessionMessage | Exception:
        item: SessionMessage | Exception = await self._read.receive()
        if isinstance(item, Exception):  # A parser's error goes no further than the shield.
            text = str(item)
            clean = text if isinstance(item, ValueError) else self._secrets.scrub(text)
            return item if clean is text else ConnectionError(clean)
        fields = dict(vars(item.message))
        if "error" in fields:
            fields["error"] = fields["error"].model_dump(exclude_unset=True)
        document = encode(fields)
        if not self._secrets.may_be_in(document):
            return item
        if len(document) <= INLINE_BYTES:
            final = self._secrets.scrub(fields)
        else:
            with anyio.CancelScope(shield=True):  # A reader that is cancelled now would lose the message.
                final = await anyio.to_thread.run_sync(self._secrets.scrub, fields)
        changes = {key: value for key, value in final.items() if value is not fields[key]}
        if "error" in changes:
            changes["error"] = type(vars(item.message)["error"])(**changes["error"])
        return SessionMessage(item.message.model_copy(update=changes), item.metadata) if changes else item


@contextmanager
def _scrubbed_logs(secrets: KnownSecrets) -> Iterator[None]:
    def scrub(record: logging.LogRecord) -> bool:
        record.msg, record.args = secrets.scrub(record.getMessage()), ()
        error = record.exc_info[1] if record.exc_info else None
        # Pydantic quotes the two ends of a line, and so perhaps half of a secret.
        if isinstance(error, ValidationError) or secrets.may_be_in(encode(str(error))):
            record.exc_info = None
        return True

    for name in _SDK_LOGGERS:
        logging.getLogger(name).addFilter(scrub)
    try:
        yield
    finally:
        for name in _SDK_LOGGERS:
            logging.getLogger(name).removeFilter(scrub)


@asynccontextmanager
async def scrubbed_stderr(secrets: KnownSecrets) -> AsyncIterator[TextIO]:
    """A file for a child's standard error, which reaches ours without the secrets."""
    # A line is passed on at once, so a secret of several lines is looked for line by line.
    lines = {line for value in secrets.values for line in value.splitlines() if len(line) >= 8}
    if not lines <= secrets.values:
        secrets = await anyio.to_thread.run_sync(KnownSecrets, lines | secrets.values)
    source, sink = os.pipe()

    def relay() -> None:
        with open(source, errors="replace") as pipe:
            while line := pipe.readline(_LONGEST_LINE):
                with suppress(OSError, ValueError):  # Go on reading, or the child would freeze.
                    print(secrets.scrub(line), end="", file=sys.stderr, flush=True)

    thread = threading.Thread(target=relay, name="mcpshield-stderr", daemon=True)
    thread.start()
    try:
        with os.fdopen(sink, "w") as file:
            yield file
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(thread.join, _LAST_WORDS_SECONDS)
