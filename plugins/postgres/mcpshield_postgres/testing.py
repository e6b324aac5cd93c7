"""A throwaway PostgreSQL server on loopback, for tests."""

import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from secrets import token_hex
from typing import Any

import psycopg

_NOBODY = 65534


def programs() -> Path | None:
    """The folder of PostgreSQL's server programs, if they are installed. Debian keeps them off the path."""
    found = shutil.which("pg_ctl") or max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None)
    return Path(found).resolve().parent if found else None


class Cluster:
    """A server in `folder`, on a free port. PostgreSQL refuses root, so root runs it as `nobody`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        root = hasattr(os, "geteuid") and os.geteuid() == 0
        self._account: dict[str, Any] = (
            {"user": _NOBODY, "group": _NOBODY, "extra_groups": []} if root else {}
        )
        self._schemas = count()
        self.password = token_hex(12)
        self.running = False
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port: int = free.getsockname()[1]
        self.url = f"postgresql://test:{self.password}@127.0.0.1:{self.port}/postgres"
        (folder / "password").write_text(self.password)
        for path in (folder, folder / "password") if root else ():
            os.chown(path, _NOBODY, _NOBODY)
        self._run("initdb", "-Utest", "--pwfile=password", "-Apassword", "-EUTF8", "--no-locale", "--no-sync")
        with (folder / "data" / "postgresql.conf").open("a") as settings:
            settings.write(f"port = {self.port}\nlisten_addresses = '127.0.0.1'\n")
            settings.write("unix_socket_directories = ''\nfsync = off\n")

    def start(self) -> None:
        self._run("pg_ctl", "start", "--wait", "--log=log")
        self.running = True

    def stop(self) -> None:
        """Stop as a crash would."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")
        self.running = False

    def new_url(self) -> str:
        """The URL of an empty schema."""
        schema = f"test{next(self._schemas)}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        return f"{self.url}?options=-csearch_path%3D{schema}"

    def _run(self, program: str, *arguments: str) -> None:
        if (folder := programs()) is None:
            raise FileNotFoundError("PostgreSQL's server programs are not installed")
        command = [str(folder / program), "--pgdata=data", *arguments]
        subprocess.run(command, cwd=self._folder, check=True, stdout=subprocess.DEVNULL, **self._account)


@contextmanager
def temporary_cluster() -> Iterator[Cluster]:
    """A running server, which is stopped and removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="mcpshield-postgres-") as folder:
        cluster = Cluster(Path(folder))
        cluster.start()
        try:
            yield cluster
        finally:
            if cluster.running:
                cluster.stop()
