"""Nested lists, tuples and dicts."""
