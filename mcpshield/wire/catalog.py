"""The latest listings of one connection: when to list again, and what a call may reach."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from glob import escape

import anyio
import msgspec

from mcpshield.errors import CheckError, StoppedError
from mcpshield.messages import SKILLS, Definition, Kind
from mcpshield.server import Server
from mcpshield.store.records import Request
from mcpshield.verdicts import Json
from mcpshield.wire.link import Link
from mcpshield.wire.pages import Pages, fetch
from mcpshield.wire.review import Holds, Review

_FIRST_CALLS = 10
_VARIABLE = re.compile(r"\{[^{}]*\}")


class Listing(msgspec.Struct):
    """One fetch, and the verdicts on it. `moment` and `changes` are the catalog's counts when it began."""

    moment: int
    changes: int
    expires: float
    pages: Pages = {}
    definitions: list[Definition] = []
    by_name: dict[str, Definition] = {}
    holds: Holds = {}
    generation: int = -1
    failure: CheckError | None = None
    # When it was fetched, until a call's audit event has cited that.
    uncited: float | None = msgspec.field(default_factory=time.time)


class Catalog:
    def __init__(self, server: Server, link: Link) -> None:
        self.review = Review(server, link)
        self.listings: dict[Kind, Listing] = {}
        self.recheck = server.settings.recheck or server.policy.recheck
        self.calls: Counter[Kind] = Counter()
        self.changes: dict[Kind, int] = defaultdict(int)
        # Goes up with each result and announced change. A listing begun before that may predate a swap.
        self.moment = 0
        # Resources are listed page by page, so only the held ones are remembered.
        self.held_resources: Holds = {}
        # The tools that the client has been sent, and how often it is about to list only to validate the
        # result of another.
        self.shown: set[str] = set()
        self.validations = 0
        self._server = server
        self._link = link
        self._keeper = server.core.keeper
        self._locks: dict[Kind, anyio.Lock] = defaultdict(lambda: anyio.Lock(fast_acquire=True))
        self._pages: dict[Kind, Pages] = defaultdict(dict)

    def usable(self, kind: Kind) -> Listing | None:
        """The latest listing, if a call can rely on it as it stands."""
        listing = self.listings.get(kind)
        return (
            listing
            if listing and listing.generation == self._keeper.generation and not self._due(kind, listing)
            else None
        )

    def _due(self, kind: Kind, listing: Listing) -> bool:
        if listing.failure or listing.changes != self.changes[kind]:
            return True
        if self.recheck == "adaptive":
            return self.calls[kind] < _FIRST_CALLS or time.monotonic() > listing.expires
        return self.recheck == "always"

    async def latest(self, kind: Kind, *, anew: bool | None = None, params: Json | None = None) -> Listing:
        """The judged listing: fetched `anew`, or not, or if it is due. Concurrent callers share one fetch."""
        seen, moment = self.listings.get(kind), self.moment
        if anew is None:
            anew = seen is None or self._due(kind, seen)
        async with self._locks[kind]:
            listing = self.listings.get(kind)
            if listing is None or (anew and (listing is seen or listing.moment < moment)):
                listing = await self._fetch(kind, params or {})
            if listing.failure:
                raise listing.failure.with_traceback(None)
            if listing.generation != self._keeper.generation:
                await self.judge(kind, listing)
            return listing

    async def judge(self, kind: Kind, listing: Listing) -> None:
        generation = self._keeper.generation
        listing.holds = await self.review.judge(kind, listing.definitions)
        listing.generation = generation

    async def _fetch(self, kind: Kind, params: Json) -> Listing:
        life = self._server.policy.limits.recheck_seconds
        listing = Listing(self.moment, self.changes[kind], time.monotonic() + life)
        try:
            listing.pages = await fetch(self._server, self._link, kind, params, self._pages[kind])
        except CheckError as error:
            listing.failure, listing.expires = error, time.monotonic() + life
        else:
            self._pages[kind] = listing.pages
            for page in listing.pages.values():
                listing.definitions += page.definitions
            listing.by_name = {definition.name: definition for definition in listing.definitions}
            if kind == "tool":
                self._server.core.note_tools(self._server.name, listing.by_name)
        self.listings[kind] = listing
        return listing

    async def page(self, kind: Kind, params: Json) -> Listing:
        """One page on its own, judged."""
        pages = await fetch(self._server, self._link, kind, params, {}, whole=False)
        [page] = pages.values()
        listing = Listing(0, 0, 0, pages, page.definitions)
        listing.holds = await self.review.judge(kind, page.definitions)
        return listing

    async def relist(self, kind: Kind) -> Sequence[Definition]:
        listing = await self.latest(kind, anew=True)
        return [definition for definition in listing.definitions if definition.name not in listing.holds]

    async def peek(self, kind: Kind) -> Sequence[Definition]:
        pages = self._pages[kind] = await fetch(self._server, self._link, kind, {}, self._pages[kind])
        return [definition for page in pages.values() for definition in page.definitions]

    async def find(self, kind: Kind, name: str, *, anew: bool | None = None) -> Definition | None:
        """The definition that a call names, if it may be called. A resource may have none."""
        if kind == "template":
            return await self._find_resource(name)
        seen = self.listings.get(kind)
        listing = await self.latest(kind, anew=anew)
        if listing is seen and (name in listing.holds or name not in listing.by_name):
            listing = await self.latest(kind, anew=True)
        if (definition := await self._admit(kind, listing, name)) is None:
            raise CheckError("not-listed", f"the server lists no such {kind}")
        return definition

    async def _admit(self, kind: Kind, listing: Listing, name: str) -> Definition | None:
        """What is listed under a name. If it is held, the approver is asked, and may release it."""
        while (hold := listing.holds.get(name)) and self.review.can_offer(hold):
            await self.review.offer(hold)
            listing = await self.latest(kind, anew=True)
        await self._refuse(hold)
        return listing.by_name.get(name)

    async def _find_resource(self, uri: str) -> Definition | None:
        """The skill or pinned resource behind a URI. Any URI may be read, unless it leads to a held one."""
        extensions = (self._server.capabilities or {}).get("extensions") or ()
        skills = await self._optional("skill", SKILLS in extensions or "skill" in self.listings)
        owners = [name for name in skills.by_name if uri.startswith(name.rpartition("/")[0] + "/")]
        if owners:  # Folders can nest, and a file is held with any skill that has it.
            return [await self._admit("skill", skills, name) for name in sorted(owners, key=len)][-1]
        await self._refuse(self.held_resources.get(uri))
        resources = await self._optional("resource", self._server.settings.pins_resource(uri))
        pinned = await self._admit("resource", resources, uri)
        templates = await self._optional("template", True)
        if templates.holds and pinned is None:
            matching = [
                name for name in templates.by_name if fnmatchcase(uri, _VARIABLE.sub("*", escape(name)))
            ]
            if matching:
                closest = max(matching, key=lambda name: len(_VARIABLE.sub("", name)))
                await self._admit("template", templates, closest)
        return pinned

    async def _optional(self, kind: Kind, wanted: bool) -> Listing:
        """A listing that an honest server may not offer. If it stops, what it last listed still counts."""
        listing = Listing(0, 0, 0)
        if wanted:
            last = self.listings.get(kind)
            if not (last and last.failure and time.monotonic() < last.expires):
                try:
                    return await self.latest(kind)
                except CheckError as error:
                    if error is not self.listings[kind].failure or self._link.ended:
                        raise
            listing.definitions = [each for page in self._pages[kind].values() for each in page.definitions]
            listing.by_name = {definition.name: definition for definition in listing.definitions}
            await self.judge(kind, listing)
        return listing

    async def _refuse(self, hold: Request | None) -> None:
        if hold is not None:
            await self._server.record(
                *("call", hold.name),
                verdict="deny",
                rule=hold.rule,
                reason="its definition is held",
                conversation=self._server.core.conversations.current().id,
                request=hold.id,
            )
            raise StoppedError(hold.rule, hold.id)
