"""Answers the client's listings, from what the catalog fetched and judged."""

from mcp.types import JSONRPCRequest

from mcpshield.chain import finish
from mcpshield.messages import Kind, ServerMessage
from mcpshield.server import Server
from mcpshield.verdicts import Json
from mcpshield.wire.catalog import Catalog, Listing
from mcpshield.wire.methods import LISTED, PLUMBING
from mcpshield.wire.payloads import Payloads

_WORDS = ("complete", "private", "public")


async def answer_listing(
    server: Server, catalog: Catalog, payloads: Payloads, kind: Kind, request: JSONRPCRequest
) -> Json:
    """The page that the client asked for, without what is held."""
    params = request.params or {}
    cursor = params.get("cursor")
    if kind == "resource" and not server.settings.pin_resources:
        listing = await catalog.page(kind, params)
    elif cursor is None:
        listing = await catalog.latest(kind, anew=True, params=params)
    else:
        listing = await catalog.latest(kind, anew=False)
        if cursor not in listing.pages:  # From an earlier listing.
            listing = await catalog.page(kind, params)
    page = listing.pages[cursor]
    if kind == "tool" and catalog.validations:  # The SDK's own, inside a call that must not wait for others.
        catalog.validations -= 1
    elif listing.holds and await catalog.review.offer_all(
        listing.holds.get(each.name) for each in page.definitions
    ):
        await catalog.judge(kind, listing)
    if kind == "tool" and len(catalog.shown) < 2 * server.policy.limits.definitions:
        catalog.shown.update([definition.name for definition in page.definitions])
    if kind == "resource":
        _remember_held(catalog, listing)

    field, standing = LISTED[kind].field, server.view.standing
    plumbing = {key: value for key, value in page.result.items() if _is_plumbing(key, value)}
    rest = {key: value for key, value in page.result.items() if key != field and key not in plumbing}
    if rest:
        rest = await finish(payloads.message("check_reply", ServerMessage(server, request.method, rest)))
    rest = rest | plumbing
    entries = page.result[field]
    if standing.disabled or (standing.quarantine and server.core.enforcing):
        entries = []
    elif listing.holds:
        pairs = zip(entries, page.definitions, strict=True)
        entries = [entry for entry, definition in pairs if definition.name not in listing.holds]
    # The client's cache sits above us, and must not outlast a recheck or hide an approval.
    if (ttl := rest.get("ttlMs")) and server.core.enforcing:
        volatile = catalog.recheck == "always" or entries is not page.result[field]
        most = int(server.policy.limits.recheck_seconds * 1000)
        rest["ttlMs"] = min(ttl, most) if isinstance(ttl, int | float) and not volatile else 0
    return {field: entries, **rest}


def _is_plumbing(key: str, value: object) -> bool:
    """Whether a field is opaque, or has no room for text."""
    return key == "nextCursor" or (key in PLUMBING and (isinstance(value, int) or value in _WORDS))


def _remember_held(catalog: Catalog, listing: Listing) -> None:
    for definition in listing.definitions if catalog.held_resources else ():
        catalog.held_resources.pop(definition.name, None)
    catalog.held_resources |= listing.holds
