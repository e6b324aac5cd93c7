"""What hooks are given: wire dicts inside frozen structs."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from mcpshield.detect.trees import encode
from mcpshield.verdicts import Json

if TYPE_CHECKING:
    from mcpshield.conversation import Conversation
    from mcpshield.server import Server

Kind = Literal["tool", "prompt", "template", "resource", "skill", "instructions", "content"]
SKILLS = "io.modelcontextprotocol/skills"
# The capability under which a server declares each kind that is listed.
CAPABILITIES: dict[Kind, str] = {
    "tool": "tools",
    "prompt": "prompts",
    "template": "resources",
    "resource": "resources",
    "skill": SKILLS,
}


class Definition(msgspec.Struct, frozen=True, eq=False):
    """Something that a server offers. `wire` is the whole object as it arrived; do not change it.

    The kind "content" is the text of a pinned prompt or resource. `cache` lives as long as the definition
    stays the same, and suits scans and digests.
    """

    server: Server
    kind: Kind
    name: str
    wire: Json
    fingerprint: str
    cache: dict[object, Any] = {}

    def __repr__(self) -> str:
        return f"Definition({self.server.name!r}, {self.kind!r}, {self.fingerprint!r})"


class PluginStates(dict[str, dict[str, Any]]):
    """Each plugin's notes on one call, and whose hook is running."""

    running = ""
    undo: tuple[Callable[[], object], ...] = ()
    # The result that is being checked, and its JSON.
    encoded: tuple[Json, bytes] | None = None


class Call(msgspec.Struct, frozen=True, eq=False):
    """One logical `tools/call`, `prompts/get` or `resources/read`. For a read, `name` is the URI."""

    server: Server
    method: str
    name: str
    arguments: Json
    conversation: Conversation
    definition: Definition | None
    labels: frozenset[str]
    states: PluginStates = msgspec.field(default_factory=PluginStates)

    @property
    def state(self) -> dict[str, Any]:
        """The running plugin's own notes, kept from `check_call` to `check_result`."""
        return self.states.setdefault(self.states.running, {})

    def encode(self, result: Json) -> bytes:
        """A result as JSON. That costs nothing for the one that the server sent."""
        known = self.states.encoded
        return known[1] if known and known[0] is result else encode(result)

    def if_unsent(self, undo: Callable[[], object]) -> None:
        """From `check_call`: run `undo` if the call never goes to the server, for whatever reason."""
        self.states.undo += (undo,)

    def __repr__(self) -> str:
        return f"Call({self.server.name!r}, {self.method!r})"


class ServerMessage(msgspec.Struct, frozen=True, eq=False):
    """A request or notification from a server, or its reply to something other than a call.

    `conversations` are those that it concerns: that of `call` if it belongs to one, else every one that
    has used the connection.
    """

    server: Server
    method: str
    params: Json
    conversations: tuple[Conversation, ...] = ()
    call: Call | None = None

    def __repr__(self) -> str:
        return f"ServerMessage({self.server.name!r})"


class TextContext(msgspec.Struct, frozen=True):
    """Where a text was met: `source` is "result", "prompt" or "definition", and `name` is the tool's."""

    server: Server
    source: str
    name: str


class Event(msgspec.Struct, frozen=True, omit_defaults=True):
    """One decision, or one thing noticed. It holds no secret."""

    kind: str
    server: str
    name: str = ""
    verdict: str = ""
    rule: str = ""
    reason: str = ""
    conversation: str = ""
    request: str = ""
    fingerprint: str = ""
    detail: Json | None = None
    time: float = msgspec.field(default_factory=time.time)
