"""Numerics and device memory."""

from cutape._backends.placement import list_physical_devices, set_visible_devices
from cutape._core.settings import (
    enable_op_determinism,
    enable_tensor_float_32_execution,
    tensor_float_32_execution_enabled,
)

__all__ = [
    "enable_op_determinism",
    "enable_tensor_float_32_execution",
    "list_physical_devices",
    "set_visible_devices",
    "tensor_float_32_execution_enabled",
]
