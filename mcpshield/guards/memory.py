"""What a conversation has read, kept within a bound. Running out of room only makes verdicts stricter."""

import json
import re
import secrets
import threading
from collections.abc import Iterator
from typing import Any

from mcpshield.conversation import Conversation
from mcpshield.detect.encodings import decodings
from mcpshield.detect.hosts import EXTENSIONS
from mcpshield.detect.overlap import TextIndex
from mcpshield.guards.provenance import Links, Vouchers

_MOST_CREDENTIALS = 1000
# What keeping a result costs beyond its text.
_OVERHEAD = 128
# Indexing a byte takes about as long as scanning this many.
INDEX_COST = 8
# The parts of a result that the protocol writes, which say nothing private.
_STRUCTURE = ("type", "mimeType", "resultType", "cacheScope", "role", "ttlMs", "isError")
# Servers that work on one folder pass its paths between them all the time.
_ROOTED = r"(?:(?:~|/(?:home|Users|root|tmp|var|private|mnt|srv|opt|app|work\w*+))/|[A-Z]:\\)[\w./\\-]*+"
_FILE = rf"[\w/-]*+(?:\.[\w/-]++){{0,5}}\.(?:{'|'.join(sorted(EXTENSIONS))})(?![\w@/-])"
_PATH = re.compile(rf"""(?<![^\s"'(\[=])(?:{_ROOTED}|{_FILE})""")


class Memory:
    """Results are put by as they are, and indexed only once a call could carry them somewhere."""

    def __init__(self, conversation: Conversation, room: int) -> None:
        # Each credential that was met, squeezed, and the servers that it came from.
        self.credentials: dict[str, set[str]] = {}
        # The servers that private text came from. That of `blind` ones is not indexed: any call may carry it.
        self.sources: set[str] = set()
        self.blind: set[str] = set()
        # Those whose private text another process read. A call may carry it if it says anything distinctive.
        self._elsewhere: set[str] = set()
        self.links = Links(room // 4)
        self.vouchers = Vouchers(room // 4)
        self._flags = conversation.flags
        self._session = secrets.token_hex(4)
        self._flags_seen = 0
        self._room = self._left = room
        self._kept: set[int] = set()
        self._waiting: list[tuple[str, bytes]] = []
        self._added = self._indexed = 0
        self._indexes: dict[str, TextIndex] = {}
        self._words = "", TextIndex()
        self._lock = threading.Lock()

    def add_private(self, conversation: Conversation, server: str, document: bytes) -> None:
        self.sources.add(server)
        if conversation.named:
            conversation.mark(f"private {self._session} {server}")
        if len(document) > self._room:  # It cannot have been kept, so it need not be hashed.
            self.blind.add(server)
        if server in self.blind or (key := hash((server, document))) in self._kept:
            return
        if len(document) + _OVERHEAD > self._left:
            self.blind.add(server)
            return
        self._kept.add(key)
        self._left -= len(document) + _OVERHEAD
        self._added += len(document)
        self._waiting.append((server, document))

    def has_other_than(self, server: str) -> bool:
        """Whether private text has come from any other server."""
        return len(self.sources) > (server in self.sources)

    def catch_up(self) -> None:
        """Note the private text that other processes, or earlier ones, have read."""
        if len(self._flags) != self._flags_seen:
            flags = list(self._flags)
            for flag in flags:
                if flag.startswith("private ") and (parts := flag.split(" ", 2))[1] != self._session:
                    self.sources.add(parts[2])
                    self._elsewhere.add(parts[2])
            self._flags_seen = len(flags)

    @property
    def backlog(self) -> int:
        """The bytes that the next look-up has to index, or wait for."""
        return self._added - self._indexed

    def carried(self, text: str, *, to: str = "", words: str = "") -> list[str]:
        """The servers whose private text is in `text`, in any encoding, less what `to` or the user gave."""
        if self.backlog:
            self._index()
        text = "\n".join([text, *decodings(text)])
        indexes = dict(self._indexes)
        own = indexes.pop(to, None)
        if unseen := self._elsewhere - {to}:
            anything = TextIndex()
            for line in _PATH.sub("", text).splitlines():
                anything.add(line)
            indexes |= dict.fromkeys(unseen, anything)
        marks = {server: found for server, index in indexes.items() if (found := index.marks(text))}
        if not marks:
            return []
        known = self._spoken(words).marks(text) | (own.marks(text) if own else set())
        return sorted(server for server, found in marks.items() if found - known)

    def add_credential(self, credential: str, server: str) -> None:
        if len(self.credentials) < _MOST_CREDENTIALS or squeezed(credential) in self.credentials:
            self.credentials.setdefault(squeezed(credential), set()).add(server)
        else:
            self.sources.add(server)
            self.blind.add(server)

    def _index(self) -> None:
        with self._lock:
            while self._waiting:
                server, document = self._waiting[0]
                index = self._indexes.setdefault(server, TextIndex())
                for value in dict.fromkeys(_content(json.loads(document, parse_int=str, parse_float=str))):
                    index.add(_PATH.sub("", value))
                # Only now, so that a failure stops every later look-up too.
                del self._waiting[0]
                self._indexed += len(document)

    def _spoken(self, words: str) -> TextIndex:
        known, index = self._words
        if known != words:
            (index := TextIndex(phrases=True)).add(words)
            self._words = words, index
        return index


def memory_of(conversation: Conversation, room: int) -> Memory:
    memory: Memory | None = conversation.state.get(Memory)
    return memory or conversation.state.setdefault(Memory, Memory(conversation, room))


def squeezed(text: str) -> str:
    """A text without the case, spaces and punctuation that a credential could be broken up with."""
    return "".join(filter(str.isalnum, text)).casefold()


def _content(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            if name != "_meta" and not (name in _STRUCTURE and len(str(item)) < 40):
                # Data can stand in a key, as in a table of balances by account.
                yield from () if name.isidentifier() else (name,)
                yield from _content(item)
    elif isinstance(value, list):
        for item in value:
            yield from _content(item)
    elif isinstance(value, str):
        yield value
