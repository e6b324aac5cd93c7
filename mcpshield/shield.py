"""The one object that users make."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path

import anyio

from mcpshield import approvals
from mcpshield.chain import Chain
from mcpshield.conversation import Conversation, Conversations
from mcpshield.core import Approver, Core
from mcpshield.documents import PathLike, expand
from mcpshield.guards import built_in
from mcpshield.keeper import Keeper
from mcpshield.plugins import compile_hooks, load_plugins
from mcpshield.policy import Policy
from mcpshield.policy_file import load_policy
from mcpshield.store import queue
from mcpshield.store.ledger import Ledger
from mcpshield.store.opening import open_store
from mcpshield.store.protocol import Store
from mcpshield.store.records import Request
from mcpshield.store.sqlite import default_path
from mcpshield.verdicts import Approval, Scope
from mcpshield.wire.targets import Target, opener
from mcpshield.wire.transport import GuardedTransport


class Shield:
    """Guards any number of MCP servers.

    `policy` is the path of a TOML file, or a `Policy`. `approver` is asked about whatever is held; without
    one, that waits in the queue. `plugins` are objects with hooks. `store` is a path, "memory" or a `Store`.
    """

    def __init__(
        self,
        policy: PathLike | Policy | None = None,
        *,
        approver: Approver | None = None,
        plugins: Iterable[object] = (),
        store: PathLike | Store | None = None,
    ) -> None:
        if approver is not None and not callable(approver):
            raise TypeError("approver must be an async function that takes a request")
        self.policy = load_policy(policy)
        self.store = open_store(store)
        conversations = Conversations()
        keeper = Keeper(Ledger(self.store), conversations, self.policy.audit.days)
        guards = built_in(self.policy, keeper.buffer, _own_paths(self.store, policy, self.policy.lock))
        hooks = compile_hooks([*load_plugins(plugins, self.policy, policy), *guards])
        chain = Chain(hooks, self.policy.limits.hook_seconds)
        self._core = Core(self.policy, chain, keeper, conversations, approver)

    def wrap(self, server: Target, *, name: str) -> GuardedTransport:
        """A transport to `server`, which is whatever `mcp.Client` takes. Its pins are kept under `name`."""
        if not isinstance(name, str) or not name or not name.isprintable():
            raise ValueError(f"a server's name is printable text, such as 'files', not {name!r}")
        return GuardedTransport(self._core, name, opener(server, self._core.ledger))

    def conversation(
        self, id: str | None = None, *, shared: bool = False
    ) -> AbstractContextManager[Conversation]:
        """Scope what is read and approved to one conversation. Entering an `id` again resumes it.

        Set `shared` if other processes take part in it at the same moment: each call that writes or sends
        then reads their flags from the store first.
        """
        if id is not None and not str(id).isprintable():
            raise ValueError(f"a conversation's id is printable text, not {id!r}")
        return self._core.conversations.enter(id, shared)

    async def pending(self) -> list[Request]:
        """The requests that wait for a decision, oldest first."""
        return await anyio.to_thread.run_sync(queue.pending, self.store)

    async def approve(self, id: str, *, scope: Scope = "once") -> Request:
        """Let a held request pass. `scope` is for calls: a definition is approved as that version."""
        return (await approvals.decide(self._core, id, Approval(scope).scope))[0]

    async def reject(self, id: str) -> Request:
        """Keep a request held, and take it off the list."""
        return (await approvals.decide(self._core, id, None))[0]


def _own_paths(store: Store, *files: object) -> list[str]:
    """The shield's own files, which no tool may touch."""
    default = default_path()
    # The state directory counts whole, unless the user has pointed it at a folder with other things in it.
    shared = any(not each.name.startswith(default.name) for each in default.parent.glob("*"))
    paths = [] if shared else [default.parent]
    for file in {default, getattr(store, "path", None) or default}:
        paths += [Path(f"{file}{suffix}") for suffix in ("", "-wal", "-shm")]
    paths += [Path(file) for file in files if isinstance(file, str | os.PathLike)]
    return sorted({str(form) for path in map(expand, paths) for form in (path.absolute(), path.resolve())})
