"""Elementwise functions and reductions."""
