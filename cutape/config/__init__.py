"""Devices, and switches for the whole process."""

from cutape._backends.placement import (
    PhysicalDevice,
    get_visible_devices,
    list_physical_devices,
    set_visible_devices,
)
from cutape.config import experimental

__all__ = [
    "PhysicalDevice",
    "experimental",
    "get_visible_devices",
    "list_physical_devices",
    "set_visible_devices",
]
