"""The exceptions and warnings that cutape raises."""

from cutape._backends.cuda.routines import HostLinalgWarning
from cutape._backends.placement import GpuUnavailableWarning
from cutape._compiler.function import EagerFallbackWarning, RetracingWarning
from cutape._core.errors import (
    DataLossError,
    InvalidArgumentError,
    NotFoundError,
    OpError,
    OutOfRangeError,
    ResourceExhaustedError,
    SlowPathWarning,
)

__all__ = [
    "DataLossError",
    "EagerFallbackWarning",
    "GpuUnavailableWarning",
    "HostLinalgWarning",
    "InvalidArgumentError",
    "NotFoundError",
    "OpError",
    "OutOfRangeError",
    "ResourceExhaustedError",
    "RetracingWarning",
    "SlowPathWarning",
]
