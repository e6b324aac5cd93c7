"""Opens the store that a user names."""

import os

from mcpshield.store.protocol import Store
from mcpshield.store.sqlite import SQLiteStore, default_path


def open_store(store: str | os.PathLike[str] | Store | None) -> Store:
    """A path, "memory", a `Store`, or `None` for the default."""
    if isinstance(store, Store):
        return store
    return SQLiteStore(None if store == "memory" else store or default_path())
