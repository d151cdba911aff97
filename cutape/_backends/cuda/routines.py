"""Primitives with no kernel that a graph could capture.

An entry is called as ``(device, *inputs, *params)`` and returns a dense array. It may use CuPy, and
wait for the device.
"""

from __future__ import annotations

from collections.abc import Callable

from cutape._backends.cuda.arrays import DeviceArray

ROUTINES: dict[str, Callable[..., DeviceArray]] = {}
