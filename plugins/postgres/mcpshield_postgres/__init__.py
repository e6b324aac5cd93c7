"""A PostgreSQL store for mcpshield, so that replicas share pins, approvals, flags and the audit trail."""

from mcpshield_postgres.store import PostgresStore

__all__ = ["PostgresStore"]
