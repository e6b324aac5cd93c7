"""The hooks that a plugin can implement.

A hook is `def` or `async def` and takes any subset of its arguments. A `def` hook may also return an
awaitable, to go slowly only when it must. Where a verdict is allowed, so is a tuple of them.
"""

from collections.abc import Iterable, Mapping, Sequence

import pluggy

from mcpshield.detect.findings import Finding
from mcpshield.messages import Call, Definition, Event, Kind, ServerMessage, TextContext
from mcpshield.server import Server
from mcpshield.verdicts import Json, Verdict

hookspec = pluggy.HookspecMarker("mcpshield")
hookimpl = pluggy.HookimplMarker("mcpshield")


@hookspec
def check_server(server: Server) -> Verdict | None:
    """Runs before a process is started or a URL is opened."""


@hookspec
def check_listing(
    server: Server, kind: Kind, definitions: Sequence[Definition]
) -> Mapping[str, Verdict] | None:
    """Runs for each listing, with all of its pages. Returns verdicts by name."""


@hookspec
def check_definition(definition: Definition) -> Verdict | None:
    """Runs for each definition of each listing, and for the server's instructions."""


@hookspec
def check_call(call: Call) -> Verdict | None:
    """Runs for each logical call, and again after a wait for approval or a later plugin's rewrite."""


@hookspec
def check_result(call: Call, result: Json) -> Json | Verdict | None:
    """Runs on a call's result, by whichever route it arrives. An error comes as `{"error": {...}}`."""


@hookspec
def check_server_message(message: ServerMessage) -> Json | Verdict | None:
    """Runs on sampling, elicitation, roots and notifications. A dict replaces `message.params`."""


@hookspec
def check_reply(message: ServerMessage) -> Json | Verdict | None:
    """Runs on replies that are neither results nor definitions: handshakes, completions, unknown methods."""


@hookspec
def label_tool(definition: Definition) -> Iterable[str] | None:
    """Adds labels to a tool, unless the policy gives it its own."""


@hookspec
def find_in_text(text: str, context: TextContext) -> Iterable[Finding] | None:
    """Adds a detector. It sees every string, in a worker thread if the message is large."""


@hookspec
def record(event: Event) -> None:
    """Runs after each decision."""
