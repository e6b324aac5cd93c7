"""The connection, and transactions on it."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from mcpshield.errors import StoreError
from mcpshield.store.protocol import Transaction
from mcpshield_postgres.tables import Tables, prepare

Connection = psycopg.Connection[tuple[Any, ...]]

_BUSY_SECONDS = 10
# The URL can override these. They bound the wait for a host that has gone, and keep off a stale standby.
_DEFAULTS = {
    "application_name": "mcpshield",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
    "target_session_attrs": "read-write",
}
# A replica that freezes inside a transaction is thrown out, so that it cannot hold up the others.
_BEGIN = f"""BEGIN ISOLATION LEVEL REPEATABLE READ {{}};
    SET LOCAL lock_timeout = '{_BUSY_SECONDS}s';
    SET LOCAL idle_in_transaction_session_timeout = '{_BUSY_SECONDS}s';"""
_READ = _BEGIN.format("READ ONLY")
# The snapshot is taken after the lock is won, so a writer sees all that earlier writers did.
_WRITE = _BEGIN.format("READ WRITE") + "LOCK TABLE mcpshield_format IN EXCLUSIVE MODE"


class PostgresStore:
    """A store in the database at `url`, in the first schema of its search path.

    It keeps one connection, and opens another whenever that is lost.
    """

    def __init__(self, url: str) -> None:
        self._options = _parse(url)
        self._name = make_conninfo(
            "", **{key: self._options.get(key) for key in ("host", "port", "dbname", "user")}
        )
        self._lock = threading.Lock()
        # By process id: after a fork, the parent's connection must be neither used nor closed.
        self._connections: dict[int, Connection] = {}
        weakref.finalize(self, _close, self._connections)
        with self._transaction("BEGIN ISOLATION LEVEL READ COMMITTED") as connection:
            prepare(connection)

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[Transaction]:
        with self._transaction(_WRITE if write else _READ) as connection:
            yield Tables(connection)

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        if not self._lock.acquire(timeout=_BUSY_SECONDS):
            raise StoreError(f"{self!r} was busy for {_BUSY_SECONDS} s")
        try:
            connection = self._begin(begin)
            yield connection
            connection.commit()
        except BaseException as error:
            _close(self._connections)  # That rolls back, whatever state the connection is in.
            if isinstance(error, psycopg.Error):
                cause = error.diag.message_primary or " ".join(str(error).split())
                raise StoreError(f"{self!r}: {cause}") from None
            if isinstance(error, UnicodeEncodeError):
                raise StoreError(f"{self!r}: text is not valid Unicode ({error.reason})") from None
            raise
        finally:
            self._lock.release()

    def _begin(self, begin: str) -> Connection:
        if connection := self._connections.get(os.getpid()):
            try:
                connection.execute(begin)
                return connection
            except psycopg.Error:
                if not connection.broken:  # Else it was lost while idle, and nothing has been done yet.
                    raise
        connection = self._connections[os.getpid()] = psycopg.connect(
            make_conninfo("", **self._options), autocommit=True, prepare_threshold=None
        )
        connection.execute(begin)
        return connection

    def __repr__(self) -> str:
        return f"PostgresStore({self._name!r})"


def _parse(url: str) -> dict[str, Any]:
    """libpq's errors quote the URL, and a password with `@` or `/` in it ends up in other fields."""
    with suppress(psycopg.Error, UnicodeError):
        options = conninfo_to_dict(url)
        host, port, dbname = (str(options.get(key, "")) for key in ("host", "port", "dbname"))
        if "@" not in host + dbname and not port.strip("0123456789,"):
            return {**_DEFAULTS, **options, "client_encoding": "UTF8"}
    raise StoreError(
        "the PostgreSQL URL is not valid; write postgresql://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE, "
        "with libpq's options and with special characters percent-encoded"
    )


def _close(connections: dict[int, Connection]) -> None:
    if connection := connections.pop(os.getpid(), None):
        connection.close()
