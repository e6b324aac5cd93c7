"""Trusts only what the lock lists."""

from mcpshield.policy import Policy


def guards(policy: Policy) -> list[object]:
    return []
