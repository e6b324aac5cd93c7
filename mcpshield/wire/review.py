"""Judges definitions, and holds the ones that may not pass."""

from collections.abc import Iterable, Sequence
from functools import partial

from mcpshield import approvals
from mcpshield.messages import Definition, Kind
from mcpshield.requests import definition_request, identity_of, unsettled
from mcpshield.server import Server
from mcpshield.store import queue
from mcpshield.store.records import Request
from mcpshield.verdicts import Verdict
from mcpshield.wire.link import Link

Holds = dict[str, Request]


class Review:
    """One connection's held definitions. Each is queued and reported once, not on every listing."""

    def __init__(self, server: Server, link: Link) -> None:
        self._server = server
        self._link = link
        self._statuses: dict[str, str] = {}
        self._revision = server.view.revision
        self._reported: set[str] = set()

    async def judge(self, kind: Kind, definitions: Sequence[Definition]) -> Holds:
        """The request behind each held name."""
        server = self._server
        objections = await server.core.chain.check_listing(server, kind, definitions)
        if not objections:
            return {}
        held = {each.name: each for each in definitions if objections.get(each.name)}
        holds = await server.offload_once(
            Review, held.values(), partial(self._requests, held.values(), objections)
        )
        await self._queue(holds.values())
        return holds if server.core.enforcing else {}

    def can_offer(self, request: Request) -> bool:
        return (
            self._server.core.approver is not None
            and request.approvable
            and not self._server.view.standing.quarantine
            and self._statuses.get(request.id) in ("new", "pending")
        )

    async def offer(self, request: Request) -> None:
        """Put a held definition to the approver, once."""
        answered = await self._link.while_open(partial(approvals.offer, self._server.core, request))
        self._statuses |= dict.fromkeys(answered, "offered")

    async def offer_all(self, requests: Iterable[Request | None]) -> bool:
        """Put each of them that can be to the approver. True if there was one."""
        offered = False
        for request in requests:
            if request and self.can_offer(request):
                await self.offer(request)
                offered = True
        return offered

    async def admit(self, definition: Definition) -> Request | None:
        """Judge a definition that arrives alone, asking the approver if need be. Gives its hold."""
        while hold := (await self.judge(definition.kind, [definition])).get(definition.name):
            if not self.can_offer(hold):
                break
            await self.offer(hold)
        return hold

    def _requests(self, held: Iterable[Definition], objections: dict[str, list[Verdict]]) -> Holds:
        holds = {}
        for definition in held:
            about = identity_of(definition)
            if left := unsettled(self._server, about, objections[definition.name]):
                if (key := tuple(left)) not in definition.cache:
                    definition.cache[key] = definition_request(definition, left)
                holds[definition.name] = definition.cache[key]
        return holds

    async def _queue(self, requests: Iterable[Request]) -> None:
        server = self._server
        if len(self._reported) > 2 * server.policy.limits.definitions:
            self._reported, self._statuses = set(), {}
        if self._revision != server.view.revision:  # Someone may have decided one of them.
            self._revision = server.view.revision
            self._statuses = {id: status for id, status in self._statuses.items() if status == "offered"}
        unknown = [request for request in requests if request.id not in self._statuses]
        # A definition that the user's own rule denies leaves nothing to review.
        queued = [r for r in unknown if server.core.enforcing and (r.approvable or r.findings)]
        statuses = (
            await server.update(partial(queue.hold, server.store, queued, server.policy.limits))
            if queued
            else []
        )
        if fresh := [request for request in unknown if request.id not in self._reported]:
            await approvals.report(server.core, fresh)
            self._reported.update(request.id for request in fresh)
        self._statuses |= {request.id: "blocked" for request in unknown}
        self._statuses |= {request.id: status for request, status in zip(queued, statuses, strict=True)}
