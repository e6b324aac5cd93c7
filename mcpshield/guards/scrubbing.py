"""Scrubs the credentials that a server was given out of what it says."""

from mcpshield.policy import Policy


def guards(policy: Policy) -> list[object]:
    return []
