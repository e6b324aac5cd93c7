"""The contract that plugins/postgres runs too, and how a store is named."""

from pathlib import Path

import pytest

from mcpshield import Shield
from mcpshield.errors import StoreError
from mcpshield.store.opening import open_store
from mcpshield.testing.stores import StoreContract


class TestMemory(StoreContract):
    @pytest.fixture
    def store(self):
        return open_store("memory")


class TestSQLite(StoreContract):
    @pytest.fixture
    def store(self, tmp_path):
        return open_store(tmp_path / "state.db")


STORES = """
from mcpshield.store.sqlite import SQLiteStore

def good(url):
    store = SQLiteStore()
    store.url = url
    return store

def quoting(url):
    raise ValueError(url)
"""


@pytest.fixture
def schemes(install):
    install(STORES, "mcpshield.stores", good="good", quoting="quoting", gone="gone")


def test_a_url_is_opened_by_the_package_that_serves_its_scheme(schemes):
    assert Shield(store=" GOOD://Place/x\n").store.url == "good://Place/x"


@pytest.mark.parametrize(
    ("store", "message"),
    [
        ("god://u:hunter2@place", "no installed store opens god:// URLs; installed stores open .*good://"),
        ("quoting://u:hunter2@place", "raised ValueError$"),
        ("gone://u:hunter2@place", "raised AttributeError$"),
        (Path("good://u:hunter2@place"), "not a path"),
    ],
)
def test_a_url_that_cannot_be_opened_is_never_shown_or_made_a_folder(
    schemes, store, message, tmp_path, monkeypatch
):
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.chdir(empty)
    with pytest.raises(StoreError, match=message) as caught:
        Shield(store=store)
    assert "hunter2" not in str(caught.value)
    assert not list(empty.iterdir())


def test_an_entry_point_must_give_a_store(install):
    install("make = str", "mcpshield.stores", wrong="make")
    with pytest.raises(StoreError, match="gave a str, not a Store"):
        Shield(store="wrong://place")
