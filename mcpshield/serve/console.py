"""Standard error, for our log and for what servers print. Nobody ever waits for its reader."""

import logging
import os
import queue
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from mcpshield.core import logger, shown
from mcpshield.detect.known import KnownSecrets
from mcpshield.detect.secrets import redact
from mcpshield.detect.unicode import visible

_MOST_WAITING = 2000
_SHOWN = 4000
_LAST_SECONDS = 0.5


class _Console(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: queue.Queue[bytes] = queue.Queue(_MOST_WAITING)

    def emit(self, record: logging.LogRecord) -> None:
        # The SDK's tracebacks quote what a server sent.
        cause = f" ({record.exc_info[0].__name__})" if record.exc_info and record.exc_info[0] else ""
        text = record.getMessage()
        line = text if hasattr(record, "ready") else f"mcpshield: {shown(text, _SHOWN)}{cause}"
        with suppress(queue.Full):
            self.lines.put_nowait(f"{line}\n".encode())

    def write(self) -> None:
        with suppress(OSError):
            while line := self.lines.get():
                os.write(2, line)


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    """If nothing reads standard error, a bounded amount waits and the rest is dropped."""
    console, level = _Console(), logger.level
    writer = threading.Thread(target=console.write, daemon=True)
    writer.start()
    logging.root.addHandler(console)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.setLevel(level)
        logging.root.removeHandler(console)
        with suppress(queue.Full):
            console.lines.put(b"", timeout=_LAST_SECONDS)
            writer.join(_LAST_SECONDS)


def log_lines(name: str, secrets: KnownSecrets | None) -> tuple[TextIO, threading.Thread]:
    """A pipe for a server's standard error, and the thread that logs its lines until it closes."""
    source, sink = os.pipe()

    def copy() -> None:
        values = secrets.values if secrets else ()
        # A secret of several lines can arrive in pieces.
        known = KnownSecrets([*values, *(p for v in values for p in v.splitlines() if len(p) >= 8)])
        for batch in _batches(source):
            lines = redact(known.scrub(batch) if known else batch).splitlines()
            if text := "\n".join(f"[{name}] {visible(line[:_SHOWN])}" for line in lines):
                logger.info("%s", text, extra={"ready": True})

    thread = threading.Thread(target=copy, daemon=True)
    thread.start()
    return os.fdopen(sink, "w"), thread


def _batches(source: int) -> Iterator[str]:
    """Whole lines, as many as have arrived. One at a time, a flood would keep the interpreter busy."""
    rest = b""
    with open(source, "rb", buffering=0) as pipe:
        while chunk := pipe.read(2**14):
            lines, _, rest = (rest + chunk).rpartition(b"\n")
            # What follows the start of a long line is never shown, so it need not be kept.
            rest = rest[: 16 * _SHOWN]
            yield lines.decode(errors="replace")
    yield rest.decode(errors="replace")
