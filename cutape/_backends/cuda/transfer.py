"""Copies between the host and a device: the only places where the two must wait for each other."""

from __future__ import annotations

import collections
import threading
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from cutape._backends.cuda.arrays import DeviceArray
from cutape._backends.cuda.device import Device
from cutape._core.executor import Array

# Pinned memory is scarce and CuPy's pool never returns it, so larger arrays go up unpinned.
_LARGEST_PINNED = 64 << 20
_MOST_IN_FLIGHT = 256 << 20

_lock = threading.Lock()
_in_flight: collections.deque[tuple[Any, Any, int]] = collections.deque()
_bytes_in_flight = 0


def upload(device: Device, array: Array, address: int) -> None:
    """Copy to the device without waiting for it. The array may be changed straight away."""
    global _bytes_in_flight
    nbytes, stream = array.nbytes, device.stream
    if not nbytes:
        return
    if nbytes > _LARGEST_PINNED:
        # From pageable memory, the call returns only once the source has been read.
        dense = np.ascontiguousarray(array)
        runtime.memcpyAsync(
            address, dense.ctypes.data, nbytes, runtime.memcpyHostToDevice, stream.ptr
        )
        return
    with _lock:
        # A staging block goes back to the pool only when the copy out of it has run.
        while _in_flight and (_in_flight[0][0].done or _bytes_in_flight > _MOST_IN_FLIGHT):
            event, _, size = _in_flight.popleft()
            if not event.done:
                event.synchronize()
            _bytes_in_flight -= size
        staging = cupy.cuda.alloc_pinned_memory(nbytes)
        np.frombuffer(staging, np.uint8, nbytes).view(array.dtype).reshape(array.shape)[...] = array
        runtime.memcpyAsync(address, staging.ptr, nbytes, runtime.memcpyHostToDevice, stream.ptr)
        event = cupy.cuda.Event(disable_timing=True)
        event.record(stream)
        _in_flight.append((event, staging, nbytes))
        _bytes_in_flight += nbytes


def download(dense: DeviceArray) -> Array:
    """Wait for the device, and return a new array."""
    array = np.empty(dense.layout.shape, dense.layout.dtype._numpy)
    if array.nbytes:
        runtime.memcpy(array.ctypes.data, dense.argument, array.nbytes, runtime.memcpyDeviceToHost)
    return array
