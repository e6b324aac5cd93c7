"""A connected server, as hooks see it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import anyio

from mcpshield import approvals
from mcpshield.core import Core, shown
from mcpshield.detect.findings import Finding
from mcpshield.detect.labels import reads_only
from mcpshield.errors import CheckError, StoreError
from mcpshield.messages import Call, Definition, Event, Kind, TextContext
from mcpshield.policy import ServerPolicy, ToolPolicy
from mcpshield.store import queue
from mcpshield.store.records import Binding, Request
from mcpshield.verdicts import Json

if TYPE_CHECKING:
    from mcpshield.store.ledger import Baseline, Ledger

T = TypeVar("T")
# Work on more bytes than this leaves the event loop.
INLINE_BYTES = 32 * 1024
# So does judging more held definitions than this, even if it has all been done before.
_FEW = 50
_SETTABLE = frozenset({"private", "untrusted", "outbound", "destructive", "writes"})


class Listings(Protocol):
    """What the wire does for a server."""

    async def relist(self, kind: Kind) -> Sequence[Definition]: ...

    async def peek(self, kind: Kind) -> Sequence[Definition]: ...


class Server:
    """One connection to the server that the user called `name`.

    `settings` is its table of the policy, `binding` its command or URL, and `capabilities` what it declared,
    if there was a handshake. `state` is for plugins, each under a key of its own.
    """

    listings: Listings

    def __init__(self, core: Core, name: str, binding: Binding | None, *, in_process: bool = False) -> None:
        self.core = core
        self.name = name
        self.binding = binding
        self.in_process = in_process
        self.policy = core.policy
        self.settings = core.policy.servers.get(name, ServerPolicy())
        self.settings_for: Callable[[str], ToolPolicy] = lru_cache(4096)(self.settings.tool)
        self.ledger = core.ledger
        self.store = core.ledger.store
        self.view = core.keeper.view(name, core.volatile if in_process else core.ledger)
        self.locked: Baseline | None = None
        self.capabilities: Json | None = None
        self.state: dict[object, Any] = {}

    def baseline(self, kind: Kind) -> Baseline:
        """The server's pins: the lock's if there is one, though no lock has the text of a prompt."""
        return self.view.baseline if self.locked is None or kind == "content" else self.locked

    @property
    def pin_ledger(self) -> Ledger:
        """Where the server's pins are written."""
        return self.view.pins

    @property
    def neighbours(self) -> Mapping[str, Mapping[str, Definition]]:
        """The tools of every server of this shield, this one too, in the order in which they were met."""
        return self.core.tools

    async def relist(self, kind: Kind = "tool") -> Sequence[Definition]:
        """List again and judge the answer. Gives what is not held. Not for use in a listing's own hooks."""
        return await self.listings.relist(kind)

    async def peek(self, kind: Kind) -> Sequence[Definition]:
        """List again without judging the answer."""
        return await self.listings.peek(kind)

    async def quarantine(self, reason: str = "a plugin asked for it", *, cause: str = "") -> None:
        """Hold the whole server, in every process, until a person lifts that.

        A `cause`, such as a fingerprint, is not held against the server again once it has been lifted.
        """
        id = self.ledger.digest(queue.QUARANTINE, self.name, size=6)
        request = Request(id, "server", self.name, self.name, queue.QUARANTINE, shown(reason))
        write = partial(queue.quarantine, self.store, request, cause)
        try:
            is_new = not self.core.enforcing or await self.update(write)
        except StoreError:
            self.core.keeper.owe(write)
            is_new = True
        if is_new:
            await approvals.report(self.core, [request])

    async def update(self, work: Callable[[], T]) -> T:
        """Do blocking work on the store in a thread, then read back what changed."""
        return await self.core.keeper.run(work)

    async def record(self, kind: str, name: str = "", **fields: Any) -> None:
        """Add an event to the audit trail. `fields` are those of `Event`, and must hold no secret."""
        await self.core.record([Event(kind, self.name, shown(name, 200), **fields)])

    def offload(self, size: int, work: Callable[[], T]) -> T | Awaitable[T]:
        """Do work on `size` bytes: at once if that is quick, else in a thread. A hook can return this."""
        if size <= INLINE_BYTES and not self.core.chain.finders_wait:
            return work()
        return anyio.to_thread.run_sync(work, abandon_on_cancel=True)

    async def offload_once(
        self, key: object, definitions: Collection[Definition], work: Callable[[], T]
    ) -> T:
        """Do work that caches its slow parts on definitions: in a thread, unless it has met them all."""
        if len(definitions) <= _FEW and all(key in each.cache for each in definitions):
            return work()
        outcome = await anyio.to_thread.run_sync(work)
        for each in definitions:
            each.cache[key] = True
        return outcome

    def finder(self, source: str, name: str) -> Callable[[str], list[Finding]] | None:
        """The plugins' detectors as one function, if there are any. Call it inside `offload`."""
        if not self.core.chain.hooks["find_in_text"]:
            return None
        return partial(self.core.chain.find_in_text, context=TextContext(self, source, name))

    async def labels(self, method: str, name: str, definition: Definition | None) -> frozenset[str]:
        """The labels of a call. A tool's come from `label_tool`, and the policy's own replace them."""
        if definition is not None and definition.kind == "tool":
            inferred = await self.core.chain.label_tool(definition)
        elif method == "prompts/get":
            inferred = frozenset(() if self._pins_prompt(definition) else ["untrusted"])
        else:
            public = name.lower().startswith(("http:", "https:"))
            inferred = frozenset(["untrusted", "outbound" if public else "private"])
        labels = inferred
        if (given := self.settings_for(name).labels) is not None:
            labels = frozenset(given) | inferred & {"idempotent"}
            reads = definition is None or definition.kind != "tool" or reads_only(definition.wire)
            if "destructive" in given or not (reads or "read-only" in given):
                labels |= {"writes"}
            if "outbound" in given:
                labels |= inferred & {"runs-code"}
            # Labels that only repeat the inferred ones, as a starter policy's do, switch no check off.
            labels |= {"corrected"} if (labels ^ inferred) & _SETTABLE else inferred & {"multipurpose"}
        if definition is not None and definition.name == name:
            definition.cache["labels"] = labels
        return labels

    def pins_content(self, call: Call) -> bool:
        """Whether the text that a prompt or resource gives is pinned, as well as its definition."""
        if call.method == "prompts/get":
            return not call.arguments and self._pins_prompt(call.definition)
        return self.settings.pin and self.settings.pins_resource(call.name)

    def _pins_prompt(self, definition: Definition | None) -> bool:
        return self.settings.pin and definition is not None and not definition.wire.get("arguments")

    def check_standing(self) -> None:
        """Raise if nothing may pass to or from this server."""
        standing = self.view.standing
        if standing.disabled:
            raise CheckError("disabled", "the server is disabled", "run `mcpshield servers enable` to use it")
        if standing.quarantine and self.core.enforcing:
            raise CheckError(queue.QUARANTINE, "the server is quarantined", "see `mcpshield review`")

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"Server({self.name!r})"
