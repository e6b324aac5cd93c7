"""pytest fixtures. Load them with `-p mcpshield.testing.fixtures`."""

from pathlib import Path

import pytest

from mcpshield.shield import Shield
from mcpshield.testing.server import ScriptedServer, tool
from mcpshield.testing.shields import memory_shield

pytest.register_assert_rewrite("mcpshield.testing.stores")


@pytest.fixture(autouse=True)
def shield_home(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """A state directory for each test, so that none touches the developer's own pins."""
    monkeypatch.setenv("MCPSHIELD_HOME", str(tmp_path / "state"))
    return tmp_path / "state"


@pytest.fixture
def shield_policy() -> str:
    """The policy of `shield`, as TOML text. Override or parametrise it."""
    return ""


@pytest.fixture
def shield_plugins() -> list[object]:
    """The plugins of `shield`. Override or parametrise it."""
    return []


@pytest.fixture
def shield(shield_policy: str, shield_plugins: list[object]) -> Shield:
    """A shield with an in-memory store."""
    return memory_shield(shield_policy, plugins=shield_plugins)


@pytest.fixture
def scripted_server() -> ScriptedServer:
    """A server with one read-only tool, `get_note`, which answers "ok"."""
    return ScriptedServer([tool("get_note", "Gets a note.", annotations={"readOnlyHint": True})])
