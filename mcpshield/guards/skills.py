"""Holds risky skills, and the tools that they own."""

from mcpshield.policy import Policy


def guards(policy: Policy) -> list[object]:
    return []
