"""Keeps messages in order when some of them are checked in tasks.

A notification waits for everything before it, and everything waits for the notifications before it. Replies
and requests do not wait for each other, and nothing waits for a message that is waiting for a person.
"""

from contextvars import ContextVar

import anyio

_turn: ContextVar["Turn | None"] = ContextVar("turn", default=None)


class Order:
    def __init__(self) -> None:
        # The last notification that is not delivered yet, and the other such messages since it.
        self.fence: anyio.Event | None = None
        self.since: set[anyio.Event] = set()

    def is_clear(self, notification: bool) -> bool:
        """Whether a message that arrives now can be delivered now."""
        return self.fence is None and not (notification and self.since)


class Turn:
    """One message's place in the order, taken when it arrives."""

    def __init__(self, order: Order, notification: bool) -> None:
        self._order = order
        self._done = anyio.Event()
        self._before = [order.fence] if order.fence else []
        if notification:
            self._before += order.since
            order.fence, order.since = self._done, set()
        else:
            order.since.add(self._done)

    def adopt(self) -> None:
        """Make this the turn that `release_turn` gives up in the current task."""
        _turn.set(self)

    async def wait(self) -> None:
        for earlier in self._before:
            await earlier.wait()

    def release(self) -> None:
        self._done.set()
        self._order.since.discard(self._done)
        if self._order.fence is self._done:
            self._order.fence = None


def release_turn() -> None:
    """Let later messages go ahead of the one that this task is checking."""
    if (turn := _turn.get()) is not None:
        turn.release()
