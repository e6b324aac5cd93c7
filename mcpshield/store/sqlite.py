"""The default store: one SQLite file in WAL mode, or SQLite in memory."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from mcpshield.errors import StoreError
from mcpshield.store.protocol import Transaction

FORMAT = 1
_BUSY_SECONDS = 10
_SCHEMA = (
    """CREATE TABLE records (
        space TEXT NOT NULL, scope TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, expires REAL,
        PRIMARY KEY (space, scope, key))""",
    "CREATE TABLE log (number INTEGER PRIMARY KEY, entry TEXT NOT NULL)",
    f"PRAGMA user_version = {FORMAT}",
)
_LIVE = "(expires IS NULL OR expires > ?)"


def default_path() -> Path:
    """The state file in `$MCPSHIELD_HOME`, else in the user's state directory."""
    if not (home := os.environ.get("MCPSHIELD_HOME")):
        import platformdirs

        home = platformdirs.user_state_dir("mcpshield", appauthor=False)
    return Path(home, "state.db")


class SQLiteStore:
    """A store in the file at `path`, which only its owner can read, or in memory if there is no path."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = None if path is None else Path(path)
        self._lock = threading.Lock()
        try:
            if self.path is not None:
                self.path = _create(self.path.expanduser().absolute())
            self._db = sqlite3.connect(
                self.path or ":memory:", timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            weakref.finalize(self, self._db.close)
            self._prepare()
        except (OSError, RuntimeError, sqlite3.Error) as error:  # `~` may name no home.
            raise StoreError(
                f"{self.path}: {error}. Restore it, set MCPSHIELD_HOME to a writable directory or, in a "
                'read-only container, use store="memory" with a lock'
            ) from error

    def _prepare(self) -> None:
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                self._db.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:  # This one statement ignores the busy timeout.
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            (found,) = self._db.execute("PRAGMA user_version").fetchone()
            if found not in (0, FORMAT):
                raise StoreError(f"{self.path} has format {found}, not {FORMAT}; upgrade mcpshield")
            for statement in () if found else _SCHEMA:
                self._db.execute(statement)

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[Transaction]:
        try:
            with self._lock, self._db:
                self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield _Transaction(self._db)
        except (sqlite3.Error, UnicodeEncodeError) as error:
            raise StoreError(f"{self.path}: {error}") from error


def _create(path: Path) -> Path:
    if path.is_dir():
        path /= "state.db"
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    # Closing a descriptor drops every lock that this process holds on the file, so never reopen one.
    if not path.exists():
        path.touch(0o600)
    return path


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


class _Transaction:
    """Batches go in as one JSON parameter: `executemany` would fight the event loop for the GIL per row."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._execute = db.execute

    def get(self, space: str, scope: str, key: str) -> str | None:
        row = self._execute(
            f"SELECT value FROM records WHERE space = ? AND scope = ? AND key = ? AND {_LIVE}",
            (space, scope, key, time.time()),
        ).fetchone()
        return row[0] if row else None

    def items(self, space: str, scope: str | None = None) -> list[tuple[str, str, str]]:
        query = f"SELECT scope, key, value FROM records WHERE space = ? AND {_LIVE}"
        if scope is None:
            return self._execute(query, (space, time.time())).fetchall()
        return self._execute(f"{query} AND scope = ?", (space, time.time(), scope)).fetchall()

    def put(self, space: str, scope: str, values: Mapping[str, str], expires: float | None = None) -> None:
        self._execute(
            "REPLACE INTO records SELECT ?, ?, key, value, ? FROM json_each(?)",
            (space, scope, expires, _json(values)),
        )

    def delete(self, space: str, scope: str, keys: Iterable[str]) -> None:
        self._execute(
            "DELETE FROM records WHERE space = ? AND scope = ? AND key IN (SELECT value FROM json_each(?))",
            (space, scope, _json(list(keys))),
        )

    def trim(self, space: str, scope: str, keep: int) -> None:
        self._execute(
            """DELETE FROM records WHERE rowid IN (
                SELECT rowid FROM records WHERE space = ? AND scope = ?
                ORDER BY expires DESC NULLS FIRST LIMIT -1 OFFSET ?)""",
            (space, scope, keep),
        )

    def append(self, first: int, entries: Sequence[str]) -> None:
        self._execute("INSERT INTO log SELECT ? + key, value FROM json_each(?)", (first, _json(entries)))

    def entries(self, after: int, limit: int) -> list[tuple[int, str]]:
        query = "SELECT number, entry FROM log WHERE number > ? ORDER BY number LIMIT ?"
        return self._execute(query, (after, limit)).fetchall()

    def prune(self, through: int) -> None:
        self._execute("DELETE FROM log WHERE number <= ?", (through,))
        self._execute("DELETE FROM records WHERE expires <= ?", (time.time(),))
