"""Detectors: pure functions over text and JSON, and their data."""
