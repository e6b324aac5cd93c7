"""Installed plugins, their settings, and `mcpshield plugins`."""

import json
import sys

import pytest
from typer.testing import CliRunner

from mcpshield import Shield
from mcpshield.cli import app
from mcpshield.errors import PluginError, PolicyError
from mcpshield.testing import memory_shield

SOURCE = """
from __future__ import annotations
from dataclasses import dataclass
from typing import Literal
from mcpshield import hookimpl
from mcpshield.policy import Table

made = []

class Window(Table):
    unit: Literal["hour", "day"] = "day"

class Settings(Table):
    limit: int
    window: Window = Window()

class Plain:
    @hookimpl
    def check_call(self): ...

class Typed(Plain):
    def __init__(self, settings: Settings | None = None):
        made.append(settings)

def factory(settings: Settings):
    return Typed(settings)

@hookimpl
def record(): ...

@dataclass
class Loose:
    limit: int = 1

class Nested(Table):
    loose: Loose | None = None

def untyped(settings): ...
def loose(settings: Loose): ...
def nested(settings: Nested): ...
def broken(): raise OSError("no luck")
"""


@pytest.fixture
def module(install):
    same = {name: name for name in ("factory", "untyped", "loose", "nested", "broken")}
    return install(SOURCE, typed="Typed", plain="Plain", whole="", **same)


@pytest.mark.parametrize("name", ["typed", "factory"])
def test_a_plugin_gets_its_table_as_its_own_type_and_is_made_once(module, name):
    memory_shield(f'plugins = ["{name}", "{name}"]\n[settings.{name}]\nlimit = 3\nwindow.unit = "hour"')
    [settings] = sys.modules[module].made
    assert (settings.limit, settings.window.unit) == (3, "hour")


@pytest.mark.parametrize(
    ("plugin", "table", "message"),
    [
        ("typed", "typed.limt = 3", r"\[settings.typed\]: unknown key `limt`; the nearest is 'limit'"),
        ("typed", 'typed.limit = "3"', "Expected `int`.*limit"),
        ("typed", 'typed = {limit = 3, window.unit = "dy"}', "`window.unit` is 'dy'.*nearest is 'day'"),
        ("typed", "", "missing required field `limit`"),
        ("typed", "typd.limit = 3", "belongs to no plugin in `plugins`; the nearest is 'typed'"),
        ("plain", "typed.limit = 3", "belongs to no plugin"),
        ("plain", "plain.limit = 3", "takes no settings"),
        ("whole", "whole.limit = 3", "takes no settings"),
    ],
)
def test_a_bad_table_names_the_file_and_the_key(module, tmp_path, plugin, table, message):
    (policy := tmp_path / "policy.toml").write_text(f'plugins = ["{plugin}"]\n[settings]\n{table}')
    with pytest.raises(PolicyError, match=f"policy.toml: .*{message}"):
        Shield(policy)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("untyped", "annotate `settings`"),
        ("loose", "annotate `settings`"),
        ("nested", "Loose would ignore unknown keys"),
        ("broken", "'broken' failed to load.*no luck"),
        ("plane", "not installed; the nearest is 'plain'"),
    ],
)
def test_a_bad_plugin_is_named(module, name, message):
    with pytest.raises(PluginError, match=message):
        memory_shield(f'plugins = ["{name}"]')


def test_a_second_package_cannot_take_a_plugins_name(module, install):
    install(SOURCE, plain="Plain")
    with pytest.raises(PluginError, match="several packages"):
        memory_shield('plugins = ["plain"]')


def test_the_command_lists_a_plugin_without_importing_it(module):
    output = CliRunner().invoke(app, ["plugins"], color=True).output
    assert f"  plain                 disabled  {module} 1.0" in output
    assert "\x1b" not in output
    assert module not in sys.modules


def test_the_command_shows_what_is_enabled_and_the_order(module, tmp_path, shield_home):
    (policy := tmp_path / "policy.toml").write_text(
        'plugins = ["typed", "plain", "whole"]\nsettings.typed.limit = 1'
    )
    found = json.loads(CliRunner().invoke(app, ["plugins", "--policy", str(policy), "--json"]).output)
    assert [each["name"] for each in found["plugins"] if each["enabled"]] == ["plain", "typed", "whole"]
    assert found["chain"]["check_call"][:2] == ["Typed", "Plain"]
    assert found["chain"]["record"] == [module, "Audit"]
    assert not shield_home.exists()
