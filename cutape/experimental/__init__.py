"""Names that TensorFlow keeps under `experimental`."""

from cutape.experimental import dlpack

__all__ = ["dlpack"]
