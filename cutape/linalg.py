"""Linear algebra."""

from cutape._ops.products import matmul

__all__ = ["matmul"]
