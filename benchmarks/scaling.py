"""Two CPU replicas on two cores against one on one core. Run: python -m benchmarks.scaling

Each replica takes the transformer workload's whole batch, so two do twice the work in a step.
Two processes that exchange nothing are timed too: that is the most that the machine can give.
It needs Linux, mpi4py, `mpiexec` and two idle cores.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.engines import Tape
from benchmarks.workloads import TENFOLD, transformer

SIZES = {"transformer": 1.0, "transformer, ten times the work": TENFOLD[transformer]}


class Replicated(Tape):
    """The usual adapter, with its Adam step inside `strategy.run`."""

    def __init__(self) -> None:
        super().__init__("cutape", gpu=False)
        self.strategy = self.tf.distribute.MultiWorkerMirroredStrategy()
        self.wrap = lambda step: self.tf.function(lambda *data: self.strategy.run(step, data))

    def cross_entropy(self, logits: Any, labels: Any) -> Any:
        nn = self.tf.nn
        return nn.compute_average_loss(nn.sparse_softmax_cross_entropy_with_logits(labels, logits))

    def adam_step(self, loss: Any, params: Any, *data: Any) -> Any:
        self.tokens, self.gradient_bytes = data[0].size, sum(p.nbytes for p in params)
        with self.strategy.scope():
            return super().adam_step(loss, params, *data)


def replica(size: float, steps: int, apart: bool) -> None:
    engine = Replicated()
    strategy, cores = engine.strategy, sorted(os.sched_getaffinity(0))
    rank = strategy.cluster_resolver.task_id
    os.sched_setaffinity(0, {cores[rank % len(cores)]})
    step = transformer(engine, size)
    for _ in range(4):  # tracing, and then warm caches
        step()
    if apart:
        step = transformer(Tape("cutape", gpu=False, jit_compile=True), size)
        step(), step()
    strategy.reduce("SUM", 0.0, None)  # so that all start together
    start = time.perf_counter()
    for _ in range(steps):
        loss = step()
    total = float(strategy.reduce("SUM", loss, None))  # which waits for the slowest
    seconds = (time.perf_counter() - start) / steps
    figures = {
        "rate": strategy.num_replicas_in_sync * engine.tokens / seconds,
        "loss": total,
        "bytes": engine.gradient_bytes,
    }
    if rank == 0:
        print(json.dumps(figures))


def measure(replicas: int, size: float, steps: int, *options: str) -> dict[str, float]:
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    worker = ["-m", "benchmarks.scaling", "--replica", str(size), "--steps", str(steps)]
    output = subprocess.check_output(
        [mpiexec, "-n", str(replicas), sys.executable, *worker, *options],
        env=os.environ | threads | {"CUTAPE_DEVICE": "cpu"},
        cwd=Path(__file__).parents[1],
    )
    return json.loads(output.splitlines()[-1])


def row(name: str, size: float, steps: int, rounds: int) -> str:
    """The three take turns, so that a busy spell on the machine slows them all."""
    runs = [
        (measure(1, size, steps), measure(2, size, steps), measure(2, size, steps, "--apart"))
        for _ in range(rounds)
    ]
    one, two, _ = runs[0]
    if abs(one["loss"] - two["loss"]) > 0.01 * (1 + one["loss"]):
        sys.exit(f"{name}: one replica reached a loss of {one['loss']}, but two {two['loss']}.")
    cells = [name, f"{statistics.median(run[0]['rate'] for run in runs):,.0f}"]
    for side in (1, 2):
        ratios = [run[side]["rate"] / run[0]["rate"] for run in runs]
        cells.append(f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
    return f"| {' | '.join(cells)} | {one['bytes'] / 1e6:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100, help="timed, at the small size")
    parser.add_argument("--rounds", type=int, default=5, help="the table has their median")
    parser.add_argument("--replica", type=float, help=argparse.SUPPRESS)
    parser.add_argument("--apart", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if min(args.steps, args.rounds) < 1:
        parser.error("--steps and --rounds must be at least 1")
    if args.replica:
        replica(args.replica, args.steps, args.apart)
        return
    cores = len(os.sched_getaffinity(0))
    print(f"{cores} cores, with a load average of {os.getloadavg()[0]:.2f} at the start.\n")
    print("| Workload | 1 replica, tokens/s | 2 replicas | 2 with no exchange | Gradients, MB |")
    print("|---|--:|--:|--:|--:|")
    for name, size in SIZES.items():
        print(row(name, size, max(round(args.steps / size**3), 1), args.rounds), flush=True)


if __name__ == "__main__":
    main()
