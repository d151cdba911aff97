"""Tensors, primitives and the one place where an op is handed to whoever runs it."""
