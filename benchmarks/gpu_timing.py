"""Timing of work on the GPU's default stream, which cutape, CuPy and PyTorch all use."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable


def synchronize() -> None:
    import cupy

    cupy.cuda.runtime.deviceSynchronize()


def seconds_per_call(
    call: Callable[[], object], budget: float = 0.15, rounds: int = 5
) -> list[float]:
    """Time rounds of back-to-back calls, from an idle GPU until it is idle again."""

    def run(count: int) -> float:
        synchronize()
        start = time.perf_counter()
        for _ in range(count):
            result = call()
        getattr(result, "block_until_ready", bool)()  # JAX queues work on the host as well
        synchronize()
        return (time.perf_counter() - start) / count

    run(2)
    count = max(1, min(2000, int(budget / rounds / run(2))))
    return [run(count) for _ in range(rounds)]


def median_seconds(call: Callable[[], object], budget: float = 0.15) -> float:
    return statistics.median(seconds_per_call(call, budget))


def copy_bytes_per_second(nbytes: int) -> float:
    """The speed of a plain device copy, counting the bytes read and the bytes written."""
    import cupy

    source = cupy.arange(nbytes // 4, dtype="uint32") * 2654435761
    target = cupy.empty_like(source)
    return (
        2 * nbytes / median_seconds(lambda: target.data.copy_from_device_async(source.data, nbytes))
    )
