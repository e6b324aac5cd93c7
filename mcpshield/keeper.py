"""Keeps a shield's memory and its store in step, from a thread, so that a call touches no disk."""

import logging
import threading
import time
from collections.abc import Callable
from typing import TypeVar

import anyio

from mcpshield.conversation import Conversation, Conversations
from mcpshield.errors import StoreError
from mcpshield.messages import Event
from mcpshield.store import trail
from mcpshield.store.ledger import Baseline, Ledger
from mcpshield.store.records import Standing

T = TypeVar("T")
logger = logging.getLogger("mcpshield")

_POLL_SECONDS = 0.25
# What was read from the store is trusted for this long; after that, a call reads again or fails.
_FRESH_SECONDS = 0.9
_PRUNE_SECONDS = 3600
_MOST_EVENTS = 200_000


class View:
    """The stored state of one server, as last read. Its pins may live in a ledger of their own."""

    def __init__(self, name: str, pins: Ledger) -> None:
        self.name = name
        self.pins = pins
        self.revision: str | None = "unread"
        self.standing = Standing()
        self.grants: frozenset[str] = frozenset()
        self.baseline = Baseline()


class Keeper:
    """Writes buffered events, and reads what other processes changed, while any connection is open."""

    def __init__(self, ledger: Ledger, conversations: Conversations, days: float) -> None:
        self.ledger = ledger
        self.fresh_until = 0.0
        # Goes up whenever earlier verdicts on definitions may no longer hold.
        self.generation = 0
        self._owed: list[Callable[[], object]] = []
        self._conversations = conversations
        self._days = days
        self._events: list[Event] = []
        self._views: dict[tuple[str, Ledger], View] = {}
        self._flags_revision: str | None = None
        self._prune_at = 0.0
        self._lock = threading.Lock()
        self._users = 0
        self._users_lock = threading.Lock()
        self._stop = threading.Event()

    def view(self, name: str, pins: Ledger) -> View:
        """The view is empty until the next `run`."""
        return self._views.setdefault((name, pins), View(name, pins))

    def buffer(self, event: Event) -> None:
        if len(self._events) >= _MOST_EVENTS:
            raise StoreError(f"{_MOST_EVENTS} audit events are waiting to be written")
        self._events.append(event)

    def owe(self, write: Callable[[], object]) -> None:
        """Keep a write that failed and must not be forgotten. Nothing passes until it is done."""
        self._owed.append(write)
        self.fresh_until = 0

    async def run(self, work: Callable[[], T] = lambda: None) -> T:  # type: ignore[assignment,return-value]
        """Do some blocking work on the store, then catch up with it."""

        def job() -> T:
            result = work()
            self.sync()
            return result

        return await anyio.to_thread.run_sync(job)

    async def load(self, conversation: Conversation) -> None:
        """Take in a named conversation's stored flags. Resuming it starts their retention anew."""

        def job() -> list[str]:
            flags = self.ledger.flags([conversation.id])[conversation.id]
            if flags and conversation.stale:
                self.ledger.add_flags(conversation.id, flags)
            return flags

        conversation.flags.update(await anyio.to_thread.run_sync(job))
        conversation.stale = False

    async def save(self, conversation: Conversation) -> None:
        flags = list(conversation.unsaved)
        await anyio.to_thread.run_sync(self.ledger.add_flags, conversation.id, flags)
        saved = set(flags)
        conversation.unsaved = [flag for flag in conversation.unsaved if flag not in saved]

    def sync(self) -> None:
        """Write the buffered events and read what has changed. This blocks."""
        with self._lock:
            started = time.monotonic()
            try:
                while self._owed:
                    self._owed[0]()
                    del self._owed[0]
                if events := self._events[:]:
                    trail.append(self.ledger.store, events)
                    del self._events[: len(events)]
                self._read()
            except BaseException:
                self.fresh_until = 0
                raise
            self.fresh_until = started + _FRESH_SECONDS

    def _read(self) -> None:
        revisions = self.ledger.revisions()
        for view in list(self._views.values()):
            pins = revisions if view.pins is self.ledger else view.pins.revisions()
            if pins.get(("pins", view.name)) != view.baseline.revision:
                view.baseline = view.pins.baseline(view.name)
                self.generation += 1
            if (revision := revisions.get(("state", view.name))) != view.revision:
                view.standing, view.grants = self.ledger.state(view.name)
                view.revision = revision
                self.generation += 1
        if (revision := revisions.get(("flags", ""))) != self._flags_revision:
            live = {conversation.id: conversation for conversation in self._conversations.named()}
            for id, flags in self.ledger.flags(live).items():
                live[id].flags.update(flags)
            self._flags_revision = revision

    def acquire(self) -> None:
        with self._users_lock:
            self._users += 1
            if self._users == 1:
                self._stop = threading.Event()
                threading.Thread(target=self._poll, args=[self._stop], name="mcpshield", daemon=True).start()

    async def release(self) -> None:
        with self._users_lock:
            self._users -= 1
            if not self._users:
                self._stop.set()
        with anyio.CancelScope(shield=True):
            try:
                await self.run()
            except StoreError as error:
                logger.error("%d audit events are not written yet: %s", len(self._events), error)

    def _poll(self, stop: threading.Event) -> None:
        failing = False
        while not stop.wait(_POLL_SECONDS):
            try:
                self.sync()
                if time.monotonic() > self._prune_at and not trail.prune(self.ledger.store, self._days):
                    self._prune_at = time.monotonic() + _PRUNE_SECONDS
                failing = False
            except Exception as error:
                if not failing:
                    logger.error("Every call is refused until the store recovers: %s", error)
                failing = True
