"""What all the connections of one shield share, and how a decision is recorded."""

import logging
import secrets
from collections.abc import Awaitable, Callable, Iterable
from functools import cached_property

import anyio.lowlevel

from mcpshield.chain import Chain
from mcpshield.conversation import Conversations
from mcpshield.detect.secrets import redact
from mcpshield.detect.unicode import visible
from mcpshield.errors import CheckError, StoppedError
from mcpshield.keeper import Keeper
from mcpshield.messages import Definition, Event
from mcpshield.policy import Policy
from mcpshield.store.ledger import Ledger
from mcpshield.store.records import Request
from mcpshield.store.sqlite import SQLiteStore
from mcpshield.verdicts import Approval

Approver = Callable[[Request], Awaitable[bool | Approval | None]]
logger = logging.getLogger("mcpshield")
# Other tasks get a turn after this many events.
_BATCH = 200


def shown(text: str, most: int = 2000) -> str:
    """Server text as a person or a log may have it: one line, with no secret and nothing invisible."""
    text = redact(text)
    return visible(text if len(text) <= most else f"{text[:most]} ...")


def _fingerprints(tools: dict[str, Definition]) -> set[str]:
    return {tool.fingerprint for tool in tools.values()}


class Core:
    def __init__(
        self,
        policy: Policy,
        chain: Chain,
        keeper: Keeper,
        conversations: Conversations,
        approver: Approver | None,
    ) -> None:
        self.policy = policy
        self.enforcing = policy.mode == "enforce"
        self.chain = chain
        self.keeper = keeper
        self.ledger = keeper.ledger
        self.conversations = conversations
        self.approver = approver
        # Each server's tools as last listed, in the order in which the servers were first met.
        self.tools: dict[str, dict[str, Definition]] = {}
        # The questions about definitions that are open now in each thread, so that callers share them.
        self.asking: dict[tuple[int, str], tuple[anyio.Event, list[str]]] = {}
        # The open questions about calls, each with its thread, so that a lasting answer can close its like.
        self.open_calls: dict[anyio.CancelScope, tuple[int, Request]] = {}

    @cached_property
    def volatile(self) -> Ledger:
        """Where the pins of in-process servers are kept."""
        return Ledger(SQLiteStore())

    def note_tools(self, server: str, tools: dict[str, Definition]) -> None:
        """A change in one server's tools can make another's look like imitations, so all are judged again."""
        known = self.tools.get(server)
        if known is None or (known != tools and _fingerprints(known) != _fingerprints(tools)):
            self.tools[server] = tools
            self.keeper.generation += len(self.tools) > 1

    async def record(self, events: Iterable[Event]) -> None:
        """Pass events to every `record` hook, and make them durable."""
        for number, event in enumerate(events, 1):
            await self.chain.record(event)
            if not number % _BATCH:
                await anyio.lowlevel.checkpoint()
        await self.keeper.run()

    async def fail(self, error: Exception, server: str, name: str, conversation: str = "") -> StoppedError:
        """Report why a message could not pass, unless that is done already."""
        if isinstance(error, StoppedError):
            return error
        if not isinstance(error, CheckError):
            error = CheckError("check-failed", f"the check raised {type(error).__name__}", str(error))
        id, name, reason = secrets.token_hex(6), shown(error.name or name, 200), shown(str(error))
        verb = "Stopped" if self.enforcing else "Would stop"
        logger.warning("%s %s on %s (%s, request %s): %s", verb, name, server, error.rule, id, reason)
        try:
            await self.record([Event("stop", server, name, "deny", error.rule, reason, conversation, id)])
        except CheckError as again:
            logger.error("Request %s could not be recorded: %s", id, shown(str(again)))
        return StoppedError(error.rule, id, error.cause)
