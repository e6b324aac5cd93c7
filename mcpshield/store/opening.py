"""Opens the store that a user names."""

import os
import re

from mcpshield.errors import ShieldError, StoreError
from mcpshield.store.protocol import Store
from mcpshield.store.sqlite import SQLiteStore, default_path

GROUP = "mcpshield.stores"
# One letter before the colon is a drive. One slash after it is what `Path` makes of a URL.
_URL = re.compile(r"\s*([A-Za-z][A-Za-z0-9+.-]+):(//?)")


def open_store(store: str | os.PathLike[str] | Store | None) -> Store:
    """A path, "memory", a URL whose scheme an installed package serves, a `Store`, or `None`: the default."""
    if isinstance(store, Store):
        return store
    if store and (url := _URL.match(os.fspath(store))):
        scheme = url[1].lower()
        if url[2] != "//":
            raise StoreError(f"a store's URL is a string that starts {scheme}://, and not a path")
        return _open_url(scheme, f"{scheme}://{os.fspath(store)[url.end() :].rstrip()}")
    return SQLiteStore(None if store == "memory" else store or default_path())


def _open_url(scheme: str, url: str) -> Store:
    """Errors name the scheme alone, since the rest may hold a password."""
    from importlib.metadata import entry_points

    installed = entry_points(group=GROUP)
    if scheme not in installed.names:
        known = ", ".join(f"{name}://" for name in sorted(installed.names))
        remedy = (
            f"installed stores open {known}" if known else "PostgreSQL needs the plugin mcpshield-postgres"
        )
        raise StoreError(f"no installed store opens {scheme}:// URLs; {remedy}")
    try:
        store = installed[scheme].load()(url)
    except ShieldError:
        raise
    except Exception as error:
        detail = f": {error}" if isinstance(error, ImportError) else ""
        raise StoreError(f"the store for {scheme}:// raised {type(error).__name__}{detail}") from None
    if not isinstance(store, Store):
        raise StoreError(f"the entry point for {scheme}:// gave a {type(store).__name__}, not a Store")
    return store
