"""Sharing memory through DLPack."""

from cutape._interop import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
