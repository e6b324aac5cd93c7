"""The contract that every store must keep, as pytest tests."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcpshield.errors import StoreError
from mcpshield.store.protocol import Store

_AWKWARD = [
    "",
    " ",
    "A",
    "a",
    "a'; DROP TABLE log; --",
    "%s",
    "_",
    '\\x00 "{,}"',
    "NULL",
    "é",
    "e\u0301",
    "😀",
]


class StoreContract:
    """Subclass it as `Test...`, with a fixture `store` that gives an empty store."""

    def test_records_are_added_replaced_and_deleted(self, store: Store) -> None:
        with store.transaction(write=True) as tx:
            tx.put("pin", "one", {"a": "1", "b": "2", "c": "3"})
            tx.put("pin", "one", {"b": "4"})
            tx.delete("pin", "one", iter(["c", "missing"]))
            assert tx.get("pin", "one", "b") == "4"
        with store.transaction() as tx:
            assert sorted(tx.items("pin")) == [("one", "a", "1"), ("one", "b", "4")]
            assert tx.get("pin", "one", "c") is None

    def test_spaces_and_scopes_are_apart(self, store: Store) -> None:
        with store.transaction(write=True) as tx:
            for space, scope in [("pin", ""), ("pin", "one"), ("pin", "two"), ("flag", "one")]:
                tx.put(space, scope, {"key": f'"{space} {scope}"'})
            tx.delete("pin", "two", ["key"])
            assert tx.items("pin", "") == [("", "key", '"pin "')]
            assert sorted(scope for scope, *_ in tx.items("pin")) == ["", "one"]
            assert tx.get("flag", "one", "key") == '"flag one"'

    def test_empty_batches_do_nothing(self, store: Store) -> None:
        with store.transaction(write=True) as tx:
            tx.put("pin", "one", {})
            tx.delete("pin", "one", [])
            tx.append(1, [])
            assert (tx.items("pin"), tx.entries(0, 10)) == ([], [])

    def test_any_text_comes_back_exactly(self, store: Store) -> None:
        names = [*_AWKWARD, "".join(map(chr, range(0x4E00, 0x6E00)))]
        values = dict.fromkeys(names, '{"b": 1.0,  "a": "\\u0000 😀", "b": 18446744073709551616}')
        with store.transaction(write=True) as tx:
            for scope in [*names, "a\0b"]:
                tx.put("pin", scope, values)
        with store.transaction() as tx:
            for scope in [*names, "a\0b"]:
                assert sorted(tx.items("pin", scope)) == sorted((scope, *item) for item in values.items())

    def test_an_expired_record_is_never_returned(self, store: Store) -> None:
        with store.transaction(write=True) as tx:
            tx.put("queue", "one", {"old": "1", "renewed": "1"}, time.time() - 1)
            tx.put("queue", "one", {"renewed": "2"})
            tx.put("queue", "one", {"young": "3"}, time.time() + 600)
            assert tx.get("queue", "one", "old") is None
            assert sorted(key for _, key, _ in tx.items("queue")) == ["renewed", "young"]
            tx.prune(0)
            assert sorted(key for _, key, _ in tx.items("queue", "one")) == ["renewed", "young"]

    def test_trim_keeps_what_expires_last(self, store: Store) -> None:
        with store.transaction(write=True) as tx:
            for scope in ("one", "two"):
                for key in "3142":
                    tx.put("queue", scope, {key: "1"}, time.time() + 600 * int(key))
            tx.trim("queue", "one", 2)
            assert sorted(key for _, key, _ in tx.items("queue", "one")) == ["3", "4"]
            assert len(tx.items("queue", "two")) == 4

    def test_the_log_is_read_in_order_and_pruned(self, store: Store) -> None:
        with store.transaction(write=True) as tx:
            tx.append(1, _AWKWARD)
            tx.append(2**40, ["last"])
        with store.transaction(write=True) as tx:
            assert tx.entries(0, len(_AWKWARD)) == list(enumerate(_AWKWARD, 1))
            assert tx.entries(2, 1) == [(3, _AWKWARD[2])]
            tx.prune(len(_AWKWARD))
            assert tx.entries(0, 10) == [(2**40, "last")]

    def test_an_entry_is_never_overwritten(self, store: Store) -> None:
        with store.transaction(write=True) as tx:
            tx.append(1, ["first"])
        with pytest.raises(StoreError), store.transaction(write=True) as tx:
            tx.append(1, ["second"])
        with store.transaction() as tx:
            assert tx.entries(0, 10) == [(1, "first")]

    def test_a_transaction_that_raises_leaves_nothing(self, store: Store) -> None:
        def fail() -> None:
            with store.transaction(write=True) as tx:
                tx.put("pin", "one", {"a": "1"})
                tx.append(1, ["entry"])
                raise KeyError

        with pytest.raises(KeyError):
            fail()
        with store.transaction() as tx:
            assert (tx.items("pin"), tx.entries(0, 10)) == ([], [])

    def test_text_that_is_not_unicode_is_a_store_error(self, store: Store) -> None:
        with pytest.raises(StoreError), store.transaction(write=True) as tx:
            tx.put("pin", "\ud800", {"a": "1"})

    def test_writers_run_one_at_a_time(self, store: Store) -> None:
        def count(_: int) -> int:
            with store.transaction(write=True) as tx:
                number = int(tx.get("count", "", "n") or 0) + 1
                tx.put("count", "", {"n": str(number)})
            return number

        with ThreadPoolExecutor(8) as threads:
            assert sorted(threads.map(count, range(80))) == list(range(1, 81))
