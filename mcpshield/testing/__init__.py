"""Helpers for tests of plugins and policies. Those that need pytest are in `fixtures` and `stores`."""

from mcpshield.testing.server import ScriptedServer, text, text_of, tool
from mcpshield.testing.shields import connect, memory_shield
from mcpshield.testing.timing import Timing, time_plugin

__all__ = ["ScriptedServer", "Timing", "connect", "memory_shield", "text", "text_of", "time_plugin", "tool"]
