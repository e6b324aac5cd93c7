"""Canonical encoding, comparison and diffs of definitions: pure functions."""
