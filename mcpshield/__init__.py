"""Makes third-party MCP servers safe to use, from inside the client."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mcpshield.detect.definitions import scan_definition
    from mcpshield.detect.findings import Finding
    from mcpshield.detect.text import scan_text
    from mcpshield.errors import ShieldError
    from mcpshield.hookspecs import hookimpl
    from mcpshield.pins.canonical import fingerprint
    from mcpshield.policy import Policy
    from mcpshield.shield import Shield
    from mcpshield.store.protocol import Store
    from mcpshield.store.records import Request
    from mcpshield.terminal import ask_in_terminal
    from mcpshield.verdicts import Approval, Verdict, allow, ask, deny

# Names load on first use, so that the command line and the scanners start without importing the SDK.
_MODULES = {
    "Approval": "verdicts",
    "Finding": "detect.findings",
    "Policy": "policy",
    "Request": "store.records",
    "Shield": "shield",
    "ShieldError": "errors",
    "Store": "store.protocol",
    "Verdict": "verdicts",
    "allow": "verdicts",
    "ask": "verdicts",
    "ask_in_terminal": "terminal",
    "deny": "verdicts",
    "fingerprint": "pins.canonical",
    "hookimpl": "hookspecs",
    "scan_definition": "detect.definitions",
    "scan_text": "detect.text",
}
__all__ = [
    "Approval",
    "Finding",
    "Policy",
    "Request",
    "Shield",
    "ShieldError",
    "Store",
    "Verdict",
    "allow",
    "ask",
    "ask_in_terminal",
    "deny",
    "fingerprint",
    "hookimpl",
    "scan_definition",
    "scan_text",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'mcpshield' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"mcpshield.{_MODULES[name]}"), name)
        return value
