"""The transport wrapper: it routes every message through the chain, and holds no policy."""
