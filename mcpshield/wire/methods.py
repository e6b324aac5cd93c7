"""What each method of the protocol carries."""

from typing import NamedTuple

from mcpshield.messages import Kind


class Listed(NamedTuple):
    """How one kind of definition is listed: the method, the result's field, and the field that names one."""

    method: str
    field: str
    key: str


LISTED: dict[Kind, Listed] = {
    "tool": Listed("tools/list", "tools", "name"),
    "prompt": Listed("prompts/list", "prompts", "name"),
    "template": Listed("resources/templates/list", "resourceTemplates", "uriTemplate"),
    "resource": Listed("resources/list", "resources", "uri"),
    "skill": Listed("skills/list", "skills", "uri"),
}
LISTINGS: dict[str, Kind] = {listed.method: kind for kind, listed in LISTED.items()}
# Each call, with the kind of definition behind it and the parameter that names its target.
CALLS: dict[str, tuple[Kind, str]] = {
    "tools/call": ("tool", "name"),
    "prompts/get": ("prompt", "name"),
    "resources/read": ("template", "uri"),
}
CHANGES: dict[str, tuple[Kind, ...]] = {
    "notifications/tools/list_changed": ("tool",),
    "notifications/prompts/list_changed": ("prompt",),
    "notifications/resources/list_changed": ("template", "resource", "skill"),
    "notifications/skills/list_changed": ("skill",),
}
HANDSHAKES = ("initialize", "server/discover")
CANCELLED = "notifications/cancelled"

# What every request of the 2026-07-28 era has in its `_meta`.
VERSION = "io.modelcontextprotocol/protocolVersion"
ENVELOPE = (VERSION, "io.modelcontextprotocol/clientInfo", "io.modelcontextprotocol/clientCapabilities")
# Fields of a result that are about the exchange, and say nothing to the model.
PLUMBING = frozenset({"resultType", "requestState", "nextCursor", "ttlMs", "cacheScope"})
