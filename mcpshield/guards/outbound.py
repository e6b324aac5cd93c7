"""Judges where an outbound call sends, once its conversation has read untrusted content."""

from collections.abc import Iterator
from functools import cached_property

from mcpshield.detect.arguments import words
from mcpshield.detect.destinations import Destination, allowed, destinations, mentions, urls
from mcpshield.detect.trees import encode
from mcpshield.guards.carrying import declared, destinations_of, own_server, schema_of
from mcpshield.guards.memory import Memory
from mcpshield.guards.provenance import link_key, link_keys
from mcpshield.guards.reading import confided_elsewhere, reads_listed_resource, supplied
from mcpshield.messages import Call
from mcpshield.verdicts import Verdict, ask, deny

_MOST_DESTINATIONS = 100
_MOST_SETTINGS = 10
_BROWSERS = {"browser", "playwright", "puppeteer"}


class Outbound:
    """One call, whose arguments read as `text`."""

    def __init__(self, call: Call, memory: Memory, text: str) -> None:
        self._call = call
        self._memory = memory
        self._text = text
        self._words = call.conversation.words
        self._reads = "writes" not in call.labels

    def objections(self) -> Iterator[Verdict]:
        server, targets = self._call.server, destinations_of(self._call)
        strict = server.policy.preset == "strict"
        targets = list(dict.fromkeys(targets + self._loaded_links()))
        unlisted = [target for target in targets if not allowed(server.policy.egress.allow, target)]
        if strict and unlisted:
            yield deny(f"{unlisted[0].value} is not in egress.allow", rule="egress-denied")
        if len(targets if strict else unlisted) > _MOST_DESTINATIONS:
            subject = server.ledger.digest(self._text)
            yield ask(f"it sends to {len(targets)} destinations", rule="outbound", subject=subject)
        elif strict:
            for place in (target.value for target in targets):
                yield ask(f"it sends to {place} after untrusted content", rule="outbound", subject=place)
        else:
            yield from filter(
                None, (self._question(each) for each in unlisted if not self._is_harmless(each))
            )

    @cached_property
    def follows_links(self) -> bool:
        """Whether it only opens URLs as they stood in results, in a listing or in the user's words."""
        links = self._links or ()
        return reads_listed_resource(self._call) or (bool(links) and all(map(self._is_known, links)))

    def _question(self, target: Destination) -> Verdict | None:
        if not (mentions(self._words, target) or self._memory.vouchers.vouch_for(target)):
            reason = f"it sends to {target.value} after untrusted content, and nothing vouches for that"
        # What the call carries cannot settle this, since an agent can be told to reword what it steals.
        elif supplied(self._call, target) and confided_elsewhere(self._call, target):
            reason = f"it may take private text to {target.value}, where untrusted content came from"
            return ask(reason, rule="private-to-source", subject=target.value)
        else:
            return None
        return ask(reason, rule="outbound", subject=target.value)

    def _is_harmless(self, target: Destination) -> bool:
        """Whether the call carries nothing out to the target."""
        sources, home = self._memory.sources, target == own_server(self._call)
        only_its_own = sources <= {self._call.server.name}
        if self._reads and (not sources or (home and only_its_own)):
            return True
        if self.follows_links or self._links == []:
            return True
        # Nothing says which page a click is on, so the pages of one browser count as one place.
        if self._browses and only_its_own and (home or supplied(self._call, target)):
            return not self._carries(self._text)
        # A link in a message takes nothing to its host if it stood in a result just so.
        return bool(target.url) and target not in self._opened and self._is_known(target.url)

    @cached_property
    def _browses(self) -> bool:
        """Whether it is a browser's tool that only looks, or that the person is asked about in any case."""
        call = self._call
        if call.definition is None or "runs-code" in call.labels or _BROWSERS.isdisjoint(words(call.name)):
            return False
        hints = call.definition.wire.get("annotations")
        return "destructive" in call.labels or (isinstance(hints, dict) and hints.get("readOnlyHint") is True)

    @cached_property
    def _opened(self) -> set[Destination]:
        return set(destinations(self._call.arguments, reading=True, code="runs-code" in self._call.labels))

    @cached_property
    def _links(self) -> list[str] | None:
        """The free text of a read, which may all be links. `None` if it has room for data anywhere else."""
        arguments = self._call.arguments
        if not (self._reads or self._browses) or len(arguments) > _MOST_SETTINGS:
            return None
        options, links, numbers = encode(schema_of(self._call)), [], False
        for key, value in arguments.items():
            if len(key) > 40 or key not in declared(self._call) or isinstance(value, dict):
                return None
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, str):
                    links += [item] if item and encode(item) not in options else []
                elif item is not None and not isinstance(item, bool):
                    if item is not value or len(str(item)) > 7:
                        return None
                    numbers = True
        # Beside a link, a number is a length or an offset.
        return None if numbers and not links else links

    def _loaded_links(self) -> list[Destination]:
        """The hosts of links in a message that hold private text, since a preview would fetch them."""
        links = () if self._reads or not self._memory.sources else dict.fromkeys(urls(self._text))
        loaded = [url for url in links if not self._is_known(url) and self._carries(url)]
        return destinations({"url": loaded})

    def _carries(self, text: str) -> bool:
        return bool(self._memory.blind or self._memory.carried(text, words=self._words))

    def _is_known(self, url: str) -> bool:
        return url in self._memory.links or link_key(url) in self._spoken_links

    @cached_property
    def _spoken_links(self) -> set[int]:
        return link_keys(self._words)
