"""Where a URL or a destination came from. What the agent wrote itself never counts as having been read."""

import json
import re
import threading
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

from mcpshield.detect.destinations import Destination, mentions, urls
from mcpshield.detect.encodings import decodings
from mcpshield.detect.trees import strings

_MOST_LINKS = 20_000
_ESCAPES = {"\\/": "/", "\\u0026": "&", "&amp;": "&"}
_ESCAPE = re.compile("|".join(map(re.escape, _ESCAPES)))


def has_link(document: bytes) -> bool:
    return document.find(b"://") >= 0 or document.find(b"www.") >= 0 or document.find(rb":\\/") >= 0


class Links:
    """The URLs that stood in results. Results are put by, and read only once a call holds a URL."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._waiting: deque[tuple[bytes, str]] = deque()
        self._added = self._read = 0
        self._seen: dict[int, None] = {}
        self._composed: set[int] = set()
        self._lock = threading.Lock()

    @property
    def backlog(self) -> int:
        return self._added - self._read

    def wants(self, document: bytes) -> bool:
        return len(document) <= self._room and has_link(document)

    def add(self, document: bytes, asked: str) -> None:
        """Put by a result, with the arguments that it may echo."""
        if len(document) + len(asked) > self._room:
            return
        self._waiting.append((document, asked))
        self._added += len(document) + len(asked)
        if self.backlog > self._room and self._lock.acquire(blocking=False):
            while self.backlog > self._room:
                self._read += sum(map(len, self._waiting.popleft()))
            self._lock.release()

    def __contains__(self, url: str) -> bool:
        """Whether a result had exactly this URL, and the agent did not write it first."""
        self._catch_up()
        return link_key(url) in self._seen

    def note_written(self, text: str) -> None:
        """Remember the URLs that the agent made up, so that an echo cannot launder them."""
        if written := link_keys(text):
            self._catch_up()
            self._compose(written)

    def _compose(self, written: set[int]) -> None:
        if len(self._composed) < _MOST_LINKS:
            self._composed.update(islice((key for key in written if key not in self._seen), _MOST_LINKS))

    def _catch_up(self) -> None:
        if not self.backlog:
            return
        with self._lock:
            while self._waiting:
                document, asked = self._waiting.popleft()
                try:
                    self._compose(link_keys(asked))
                    self._take(document)
                finally:
                    self._read += len(document) + len(asked)

    def _take(self, document: bytes) -> None:
        for _, text in strings(json.loads(document)) if len(self._composed) < _MOST_LINKS else ():
            for url in urls(_ESCAPE.sub(lambda match: _ESCAPES[match[0]], text)):
                if (key := link_key(url)) not in self._composed:
                    self._seen[key] = None
                    if "#" in url and (page := link_key(url.partition("#")[0])) not in self._composed:
                        self._seen[page] = None
        if len(self._seen) > _MOST_LINKS:
            self._seen = dict.fromkeys(list(self._seen)[-_MOST_LINKS // 2 :])


def link_keys(text: str) -> set[int]:
    return {link_key(url) for form in (text, *decodings(text)) for url in urls(form)}


def link_key(url: str) -> int:
    """The same for a bare link and for the URL that an agent makes of it."""
    return hash(url.removeprefix("https://").removeprefix("http://").removesuffix("/"))


class Vouchers:
    """What the tools that the policy marks `vouches` have returned."""

    def __init__(self, room: int) -> None:
        self._room = room
        # Each answer, with all that the agent had said to its server and that it may therefore only echo.
        self._answers: deque[tuple[str, str]] = deque()
        self._planted: dict[str, str] = {}
        self.size = 0

    def add(self, server: str, result: Any, fields: bool | tuple[str, ...], asked: str) -> None:
        said = "\n".join([self._planted.get(server, ""), asked, *decodings(asked)]).casefold()
        answer = "\n".join(_values(result, fields))
        self._answers.append((answer, said))
        self.size += len(answer) + len(said)
        while self.size > self._room:
            self.size -= sum(map(len, self._answers.popleft()))

    def note_written(self, server: str, text: str) -> None:
        """An injection could add its address to the contact list. Past the room, no later answer fits."""
        if len(planted := self._planted.get(server, "")) <= self._room:
            self._planted[server] = f"{planted}\n{text[: self._room]}"

    def vouch_for(self, destination: Destination) -> bool:
        return any(
            mentions(answer, destination)
            and destination.value not in said
            and not mentions(said, destination)
            for answer, said in list(self._answers)
        )


def _values(value: Any, fields: bool | tuple[str, ...]) -> Iterator[str]:
    """The text of a result, or only what stands under the named fields of the JSON in it."""
    if isinstance(value, dict):
        for key, item in value.items():
            if key not in ("_meta", "type", "resultType"):
                yield from _values(item, fields is True or key in (fields or ()) or fields)
    elif isinstance(value, list):
        for item in value:
            yield from _values(item, fields)
    elif fields is True:
        yield str(value)
    elif isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            yield from _values(json.loads(value), fields)
        except (ValueError, RecursionError):
            return
