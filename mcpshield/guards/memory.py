"""What a conversation has read, kept within a bound. Running out of room only makes verdicts stricter."""

import secrets
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from mcpshield.conversation import Conversation
from mcpshield.detect.destinations import Destination, mentions, urls
from mcpshield.detect.encodings import decodings
from mcpshield.detect.overlap import TextIndex
from mcpshield.detect.trees import strings

_MOST_ITEMS = 1000
_MOST_COMPOSED = 20_000
# The parts of a result that the protocol writes, which say nothing private.
_STRUCTURE = ("type", "mimeType", "resultType", "cacheScope", "role")


class Memory:
    """Results are put by as they are, and indexed only once a call goes to another server."""

    def __init__(self, conversation: Conversation, room: int) -> None:
        # Each credential that was met, and the servers that it came from.
        self.credentials: dict[str, set[str]] = {}
        # The servers that private text came from. That of `blind` ones is not indexed: any call may carry it.
        self.sources: set[str] = set()
        self.blind: set[str] = set()
        self._flags = conversation.flags
        self._mark = conversation.mark
        self._room = self._left = room
        self._session = secrets.token_hex(4)
        self._flags_seen = 0
        self._waiting: list[tuple[str, bytes]] = []
        self._indexes: dict[str, TextIndex] = {}
        self._linking: deque[bytes] = deque()
        self._linking_size = 0
        self._composed: set[int] = set()
        self._vouching: deque[tuple[str, str]] = deque(maxlen=_MOST_ITEMS)
        self._lock = threading.Lock()

    def add_private(self, server: str, document: bytes) -> None:
        if server not in self.sources or f"private {self._session} {server}" not in self._flags:
            self.sources.add(server)
            self._mark(f"private {self._session} {server}")
        if server not in self.blind:
            if len(document) <= self._left:
                self._left -= len(document)
                self._waiting.append((server, document))
            else:
                self.blind.add(server)

    def catch_up(self) -> None:
        """Note the private text that other processes, or earlier ones, have read."""
        if len(self._flags) != self._flags_seen:
            flags = list(self._flags)
            for flag in flags:
                if flag.startswith("private ") and (parts := flag.split(" ", 2))[1] != self._session:
                    self.sources.add(parts[2])
                    self.blind.add(parts[2])
            self._flags_seen = len(flags)

    def backlog(self) -> int:
        """The bytes that the next look-up has to index."""
        return sum(len(document) for _, document in self._waiting)

    def carried(self, text: str, *, to: str = "", words: str = "") -> list[str]:
        """The servers whose private text is in `text`, in any encoding, less what `to` or the user gave."""
        with self._lock:
            while self._waiting:
                server, document = self._waiting.pop()
                index = self._indexes.setdefault(server, TextIndex())
                for value in dict.fromkeys(_content(msgspec.json.decode(document))):
                    index.add(value)
        text = "\n".join([text, *decodings(text)])
        marks = {server: index.marks(text) for server, index in list(self._indexes.items())}
        known = marks.pop(to, set())
        if words and any(marks.values()):
            (spoken := TextIndex()).add(words)
            known |= spoken.marks(text)
        return sorted(server for server, found in marks.items() if found - known)

    def add_links(self, document: bytes) -> None:
        self._linking.append(document)
        self._linking_size += len(document)
        while self._linking_size > self._room // 4:
            self._linking_size -= len(self._linking.popleft())

    def stood_in_result(self, url: str) -> bool:
        """Whether a result had exactly this URL, and the agent did not write it there first."""
        if hash(url) in self._composed or len(self._composed) >= _MOST_COMPOSED:
            return False
        needle = msgspec.json.encode(url)[1:-1]
        return any(
            url in urls(text)
            for document in reversed(list(self._linking))
            if needle in document
            for _, text in strings(msgspec.json.decode(document))
            if url in text
        )

    def note_written(self, text: str) -> None:
        """Remember the URLs that the agent made up, so that an echo cannot launder them."""
        for count, url in enumerate(urls(text)):
            if len(self._composed) < _MOST_COMPOSED and (count > 50 or not self.stood_in_result(url)):
                self._composed.add(hash(url))

    def add_vouching(self, values: Sequence[str], asked: str) -> None:
        self._vouching.append(("\n".join(values), asked.casefold()))
        while sum(len(text) + len(question) for text, question in self._vouching) > self._room // 4:
            self._vouching.popleft()

    def vouches_for(self, destination: Destination) -> bool:
        """A tool never vouches for a value that it was asked about: it may only be echoing it."""
        return any(
            mentions(text, destination)
            and destination.value not in asked
            and not mentions(asked, destination)
            for text, asked in list(self._vouching)
        )

    def add_credential(self, credential: str, server: str) -> None:
        if len(self.credentials) < _MOST_ITEMS or credential in self.credentials:
            self.credentials.setdefault(credential, set()).add(server)


def memory_of(conversation: Conversation, room: int) -> Memory:
    memory: Memory | None = conversation.state.get(Memory)
    return memory or conversation.state.setdefault(Memory, Memory(conversation, room))


def _content(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            if name != "_meta" and not (name in _STRUCTURE and len(str(item)) < 40):
                yield from _content(item)
    elif isinstance(value, list):
        for item in value:
            yield from _content(item)
    elif value is not None:
        yield str(value)
