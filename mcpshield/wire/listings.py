"""Answers the client's listings, from what the catalog fetched and judged."""

from mcp.types import JSONRPCRequest

from mcpshield.chain import finish
from mcpshield.messages import Kind, ServerMessage
from mcpshield.server import Server
from mcpshield.verdicts import Json
from mcpshield.wire.catalog import Catalog, Listing
from mcpshield.wire.methods import LISTED, PLUMBING
from mcpshield.wire.payloads import Payloads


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
    for definition in page.definitions if listing.holds else ():
        hold = listing.holds.get(definition.name)
        if hold and catalog.review.can_offer(hold) and await catalog.review.offer(hold):
            await catalog.judge(kind, listing)
    if kind == "resource":
        _remember_held(catalog, listing)

    field, standing = LISTED[kind].field, server.view.standing
    rest = {key: value for key, value in page.result.items() if key != field}
    if not rest.keys() <= PLUMBING:
        rest = await finish(payloads.message("check_reply", ServerMessage(server, request.method, rest)))
    entries = page.result[field]
    if standing.disabled or (standing.quarantine and server.core.enforcing):
        entries = []
    elif listing.holds:
        pairs = zip(entries, page.definitions, strict=True)
        entries = [entry for entry, definition in pairs if definition.name not in listing.holds]
    # The client's cache sits above us, and must not outlast a recheck or hide an approval.
    if isinstance(ttl := rest.get("ttlMs"), int | float) and server.core.enforcing:
        volatile = catalog.recheck == "always" or entries is not page.result[field]
        rest = {
            **rest,
            "ttlMs": min(ttl, 0 if volatile else int(server.policy.limits.recheck_seconds * 1000)),
        }
    return {field: entries, **rest}


def _remember_held(catalog: Catalog, listing: Listing) -> None:
    for definition in listing.definitions if catalog.held_resources else ():
        catalog.held_resources.pop(definition.name, None)
    catalog.held_resources |= listing.holds
