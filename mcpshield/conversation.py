"""What one agent conversation has read and been told."""

import secrets
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakValueDictionary

from mcpshield.errors import CheckError

OVERFLOW = "overflow"
_MOST_FLAGS = 10_000
_MOST_IDLE = 256
_MOST_WORDS = 2**20
_UNNAMED = "unnamed-"


class Conversation:
    """One conversation, across every server of a shield.

    `flags` are facts that only accumulate; a named conversation keeps them in the store, so they hold no
    secret. `state` is for plugins, each under a key of its own, and stays in memory.
    """

    def __init__(self, id: str, *, named: bool = False) -> None:
        self.id = id
        self.named = named
        # Lasting approvals are filed under `key`, which no other unnamed conversation can have.
        self.key = f"named:{id}" if named else secrets.token_hex(8)
        self.words = ""
        self.flags: set[str] = set()
        self.state: dict[object, Any] = {}
        self.unsaved: list[str] = []
        self.stale = named
        self.shared = False

    def trust(self, text: str) -> None:
        """Pass in the user's own words. The destinations that they name are vouched for."""
        if not isinstance(text, str):
            raise TypeError(f"trust() takes the user's words as text, not as a {type(text).__name__}")
        kept = f"{self.words}\n{text}"
        # Cut at a line, so that half of an address never passes for a whole one.
        self.words = kept if len(kept) <= _MOST_WORDS else kept[-_MOST_WORDS:].partition("\n")[2]

    def mark(self, flag: str, *, bounded: bool = False) -> None:
        """Add a flag. A `bounded` one that finds no room adds `OVERFLOW` in its place."""
        if flag not in self.flags:
            if bounded and len(self.flags) >= _MOST_FLAGS:
                return self.mark(OVERFLOW)
            self.flags.add(flag)
            if self.named:
                self.unsaved.append(flag)

    def __repr__(self) -> str:
        return f"Conversation({self.id!r})"


class Conversations:
    """A shield's conversations, and which of them the current task is in."""

    def __init__(self) -> None:
        self._default: Conversation | None = Conversation("default")
        # The list is emptied when its block ends, so that a task which outlives the block is outside too.
        self._current: ContextVar[list[Conversation] | None] = ContextVar("conversation", default=None)
        self._live: dict[str, tuple[Conversation, int]] = {}
        self._idle: OrderedDict[str, Conversation] = OrderedDict()
        # Every conversation that is still in memory, so that no id ever stands for two.
        self._known: WeakValueDictionary[str, Conversation] = WeakValueDictionary()
        self._lock = threading.Lock()

    def current(self) -> Conversation:
        if entered := self._current.get():
            return entered[0]
        if self._default is None:
            remedy = "this shield uses conversations, so make each call inside `with shield.conversation():`"
            raise CheckError("no-conversation", "the call belongs to no conversation", remedy)
        return self._default

    def named(self) -> Iterable[Conversation]:
        return [conversation for conversation, _ in list(self._live.values()) if conversation.named]

    @contextmanager
    def enter(self, id: str | None, shared: bool) -> Iterator[Conversation]:
        with self._lock:
            conversation = self._find(id)
            self._default = None
            _, depth = self._live.get(conversation.id, (None, 0))
            conversation.stale |= conversation.named and not depth
            conversation.shared |= shared and conversation.named
            self._live[conversation.id] = conversation, depth + 1
            self._idle.pop(conversation.id, None)
        token = self._current.set(entered := [conversation])
        try:
            yield conversation
        finally:
            entered.clear()
            with self._lock:
                self._leave(conversation)
            self._current.reset(token)

    def _find(self, id: str | None) -> Conversation:
        named, id = id is not None, _UNNAMED + secrets.token_hex(6) if id is None else str(id)
        if (conversation := self._known.get(id)) is None:
            if not id:
                raise ValueError("a conversation's id cannot be empty; pass None for a new conversation")
            if named and id.startswith(_UNNAMED):
                raise ValueError(f"conversation {id} is over. To resume one later, give it an id of your own")
            conversation = self._known[id] = Conversation(id, named=named)
        return conversation

    def _leave(self, conversation: Conversation) -> None:
        depth = self._live[conversation.id][1] - 1
        if depth:
            self._live[conversation.id] = conversation, depth
            return
        del self._live[conversation.id]
        if conversation.named:
            self._idle[conversation.id] = conversation
            if len(self._idle) > _MOST_IDLE:
                self._idle.popitem(last=False)
