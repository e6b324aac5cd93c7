"""The tables, and the SQL behind a transaction."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import psycopg

from mcpshield.errors import StoreError

FORMAT = 1
_CREATION_LOCK = int.from_bytes(b"mcpshld")
# Scopes and keys may hold NUL, which `text` cannot, and may be longer than an index entry.
# With no primary key, a table that is published for replication needs a replica identity.
_SCHEMA = f"""
    CREATE TABLE mcpshield_records (
        space text NOT NULL, scope bytea NOT NULL, key bytea NOT NULL, value text NOT NULL, expires float8);
    CREATE UNIQUE INDEX mcpshield_address ON mcpshield_records (space, sha256(scope), sha256(key));
    ALTER TABLE mcpshield_records REPLICA IDENTITY FULL;
    CREATE TABLE mcpshield_log (number bigint PRIMARY KEY, entry text NOT NULL);
    CREATE TABLE mcpshield_format AS SELECT {FORMAT} AS format"""
_SCOPE = "space = %s AND sha256(scope) = sha256(%s)"
_LIVE = "(expires IS NULL OR expires > %s)"


def prepare(connection: psycopg.Connection[tuple[Any, ...]]) -> None:
    """Make the tables, or check those that are there. Only the first run needs the right to create."""
    if (encoding := connection.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
        raise StoreError(f"the database's encoding is {encoding}; use one created with ENCODING 'UTF8'")
    connection.execute("SELECT pg_advisory_xact_lock(%s)", [_CREATION_LOCK])
    made = "SELECT FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'mcpshield_format'"
    if not connection.execute(made).rowcount:
        connection.execute(_SCHEMA)
    (found,) = connection.execute("SELECT format FROM mcpshield_format").fetchone() or (None,)
    if found != FORMAT:
        raise StoreError(f"the database has format {found}, not {FORMAT}; upgrade mcpshield-postgres")


class Tables:
    """One transaction. Each method is one statement, however many rows it has, but for `prune`."""

    def __init__(self, connection: psycopg.Connection[tuple[Any, ...]]) -> None:
        self._execute = connection.execute

    def get(self, space: str, scope: str, key: str) -> str | None:
        row = self._execute(
            f"SELECT value FROM mcpshield_records WHERE {_SCOPE} AND sha256(key) = sha256(%s) AND {_LIVE}",
            (space, scope.encode(), key.encode(), time.time()),
        ).fetchone()
        return row[0] if row else None

    def items(self, space: str, scope: str | None = None) -> list[tuple[str, str, str]]:
        where, values = ("space = %s", [space]) if scope is None else (_SCOPE, [space, scope.encode()])
        rows = self._execute(
            f"SELECT scope, key, value FROM mcpshield_records WHERE {where} AND {_LIVE} ORDER BY scope, key",
            (*values, time.time()),
        )
        return [(owner.decode(), key.decode(), value) for owner, key, value in rows.fetchall()]

    def put(self, space: str, scope: str, values: Mapping[str, str], expires: float | None = None) -> None:
        self._execute(
            """INSERT INTO mcpshield_records
                SELECT %s, %s, key, value, %s FROM unnest(%b::bytea[], %b::text[]) AS new (key, value)
                ON CONFLICT (space, sha256(scope), sha256(key))
                DO UPDATE SET value = excluded.value, expires = excluded.expires""",
            (space, scope.encode(), expires, [key.encode() for key in values], list(values.values())),
        )

    def delete(self, space: str, scope: str, keys: Iterable[str]) -> None:
        self._execute(
            f"DELETE FROM mcpshield_records WHERE {_SCOPE} AND key = ANY(%b::bytea[])",
            (space, scope.encode(), [key.encode() for key in keys]),
        )

    def trim(self, space: str, scope: str, keep: int) -> None:
        self._execute(
            f"""DELETE FROM mcpshield_records WHERE ctid = ANY(ARRAY(
                SELECT ctid FROM mcpshield_records WHERE {_SCOPE} ORDER BY expires DESC OFFSET %s))""",
            (space, scope.encode(), keep),
        )

    def append(self, first: int, entries: Sequence[str]) -> None:
        self._execute(
            """INSERT INTO mcpshield_log
                SELECT %s + place - 1, entry FROM unnest(%b::text[]) WITH ORDINALITY AS new (entry, place)""",
            (first, list(entries)),
        )

    def entries(self, after: int, limit: int) -> list[tuple[int, str]]:
        query = "SELECT number, entry FROM mcpshield_log WHERE number > %s ORDER BY number LIMIT %s"
        return self._execute(query, (after, limit)).fetchall()

    def prune(self, through: int) -> None:
        self._execute("DELETE FROM mcpshield_log WHERE number <= %s", (through,))
        self._execute("DELETE FROM mcpshield_records WHERE expires <= %s", (time.time(),))
