"""One GPU: its memory, its loaded kernels, and the queue that runs work on it at once.

All work goes on the legacy default stream, which is also CuPy's and PyTorch's default.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import cupy
from cupy.cuda import runtime

from cutape._backends.cuda.arrays import Buffer, DeviceArray, Layout, Ledger
from cutape._backends.cuda.launch import Queue, Work, reach
from cutape._backends.cuda.source import COMPILER_OPTIONS, Kernel, module_source
from cutape._core.errors import ResourceExhaustedError

SCRATCH_BYTES = 8 << 20
TICKETS = 4096

_alloc, _current_stream = cupy.cuda.alloc, cupy.cuda.get_current_stream


class Device(Queue):
    def __init__(self, number: int, one_of_several: bool) -> None:
        self.device = self
        self.number = number
        self.one_of_several = one_of_several
        self.stream = cupy.cuda.Stream.null
        self.ledger = Ledger()
        self.multiprocessors: int = runtime.deviceGetAttribute(
            runtime.cudaDevAttrMultiProcessorCount, number
        )
        self.capability = int(cupy.cuda.Device(number).compute_capability)
        self.calls_cublas = self.captures_graphs = True  # until either is seen to fail
        self.loaded: dict[Kernel, Any] = {}

    def activate(self) -> None:
        if self.one_of_several:
            runtime.setDevice(self.number)

    def borrowed(self) -> Any:
        """A block with this GPU current, after which the one before is current again."""
        return cupy.cuda.Device(self.number) if self.one_of_several else contextlib.nullcontext()

    def reserve(self, nbytes: int) -> Any:
        """Memory from CuPy's allocator, outside the ledger."""
        try:
            if _current_stream().ptr:
                # The pool reuses a block on the stream that was current when it was taken.
                with self.stream:
                    return _alloc(nbytes)
            return _alloc(nbytes)
        except (MemoryError, OverflowError):
            free, total = runtime.memGetInfo()
            raise ResourceExhaustedError(
                f"GPU {self.number} is out of memory: {nbytes / 2**20:,.0f} MiB were asked for. "
                f"Tensors hold {self.ledger.current / 2**20:,.0f} MiB, and {free / 2**20:,.0f} of "
                f"{total / 2**20:,.0f} MiB are free. Use a smaller batch, mixed precision or "
                "recompute_grad, or let go of tensors that you no longer need."
            ) from None

    def empty(self, layout: Layout) -> DeviceArray:
        memory = self.reserve(layout.nbytes)
        return DeviceArray(Buffer(memory, memory.ptr, layout.nbytes, self.ledger), 0, layout)

    def as_cupy(self, array: DeviceArray) -> Any:
        """The array's own memory, which the result keeps alive. No stride may be negative."""
        layout = array.layout
        nbytes = (reach(layout.shape, layout.strides) + 1) * layout.dtype.size if layout.size else 0
        memory = cupy.cuda.UnownedMemory(array.argument, nbytes, array.buffer, self.number)
        strides = None if layout.is_dense else [step * layout.dtype.size for step in layout.strides]
        return cupy.ndarray(
            layout.shape, layout.dtype._numpy, cupy.cuda.MemoryPointer(memory, 0), strides
        )

    def submit(self, work: Work, *arguments: Any) -> None:
        work.start(arguments, self.stream)

    def load(self, kernels: Sequence[Kernel]) -> list[Any]:
        """Return the kernels' functions. New ones are compiled together, and cached on disk."""
        new = [kernel for kernel in dict.fromkeys(kernels) if kernel not in self.loaded]
        if new:
            module = cupy.RawModule(code=module_source(new), options=COMPILER_OPTIONS)
            for kernel in new:
                # The bare function launches a microsecond sooner than its RawKernel wrapper.
                self.loaded[kernel] = module.get_function(kernel.name).kernel
        return [self.loaded[kernel] for kernel in kernels]

    @functools.cached_property
    def _scratch(self) -> Any:
        memory = self.reserve(SCRATCH_BYTES + 4 * TICKETS)
        runtime.memsetAsync(memory.ptr + SCRATCH_BYTES, 0, 4 * TICKETS, self.stream.ptr)
        return memory

    def scratch(self) -> tuple[int, int]:
        """Room for the blocks of one launch to meet, and counters that every launch leaves at 0."""
        return self._scratch.ptr, self._scratch.ptr + SCRATCH_BYTES
