"""Measures some rows with one engine, and prints each as a line of JSON as soon as it is done.

python -m benchmarks.gpu_worker {ops,steps} ENGINE [--tiny] ROW...
"""

from __future__ import annotations

import functools
import gc
import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from benchmarks.engines import ENGINES
from benchmarks.gpu_timing import copy_bytes_per_second, seconds_per_call
from benchmarks.hot_ops import Library, hot_ops
from benchmarks.workloads import WORKLOADS

OP_BYTES, TINY_OP_BYTES, TINY_SIZE = 1 << 30, 1 << 18, 1 / 16
MARK = "row: "


def _timed(call: Callable[[], object], budget: float) -> dict[str, float]:
    times = seconds_per_call(call, budget)
    middle = statistics.median(times)
    return {"seconds": middle, "spread": (max(times) - min(times)) / middle}


def measure_op(library: Library, name: str, tiny: bool) -> dict[str, Any]:
    nbytes = TINY_OP_BYTES if tiny else OP_BYTES
    if name == "copy":
        return {"bytes": 2 * nbytes, "seconds": 2 * nbytes / copy_bytes_per_second(nbytes)}
    op = hot_ops(nbytes)[name]
    inputs = library.inputs(op)
    call = functools.partial(library.call(op), library.module, *inputs)
    flat = library.module.reshape(call(), (-1,))
    row = {
        "values": library.sample(flat),
        "tolerance": 2e-3 if op.dtype == "float32" else 5e-2,
        "bytes": sum(math.prod(x.shape) for x in (*inputs, flat))
        * (4 if op.dtype == "float32" else 2),
        "flops": op.flops,
    }
    return row if tiny else row | _timed(call, 0.1)


def measure_step(engine: Any, name: str, tiny: bool) -> dict[str, Any]:
    step = WORKLOADS[name](engine, TINY_SIZE if tiny else 1.0)
    start = time.perf_counter()
    float(step())
    first = time.perf_counter() - start
    step()
    row = {"values": [float(step())], "tolerance": 2e-2 if "gpt2" in name else 2e-3}
    if tiny:
        return row
    row |= {"first_seconds": first} | _timed(step, 0.4)
    # A peak cannot be reset in every engine, so it is given for the last and largest step only.
    return row | {"peak_bytes": engine.peak_device_bytes()} if "gpt2" in name else row


def main(table: str, engine: str, *rest: str) -> None:
    tiny = "--tiny" in rest
    subject = Library(engine, gpu=engine != "numpy") if table == "ops" else ENGINES[engine][1](True)
    measure = measure_op if table == "ops" else measure_step
    for name in (item for item in rest if item != "--tiny"):
        try:
            row = measure(subject, name, tiny)
        except Exception as error:
            row = {"error": f"{type(error).__name__}: {error}"[:300]}
        print(MARK + json.dumps({"name": name, **row}), flush=True)
        if "CUDA" in row.get("error", "") or "cudaError" in row.get("error", ""):
            return  # such an error may have ended the context; the caller starts afresh
        gc.collect()


if __name__ == "__main__":
    main(*sys.argv[1:])
