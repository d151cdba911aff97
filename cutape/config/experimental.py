"""Numerics and device memory."""
