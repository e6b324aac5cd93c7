"""Passes every event to the audit trail."""

from collections.abc import Callable

from mcpshield.hookspecs import hookimpl
from mcpshield.messages import Event


class Audit:
    def __init__(self, write: Callable[[Event], None]) -> None:
        self._write = write

    @hookimpl(trylast=True)
    def record(self, event: Event) -> None:
        self._write(event)
