"""Work that is done ahead of the consumer, on threads that end with the iterator."""

from __future__ import annotations

import collections
import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from cutape._data.stage import Element, Run, Stage

# The collector may drop an iterator while this thread holds a lock that a worker needs. After so
# many seconds, a worker is left to finish its element and end by itself.
_LONGEST_WAIT = 2.0
_END = object()


def ahead(run: Run, jobs: Iterator[Callable[[], Any]], threads: int, depth: int) -> Iterator[Any]:
    """Yield each job's result in order, with up to `depth` later ones started or done."""
    workers: list[threading.Thread] = []
    pool = ThreadPoolExecutor(
        threads, "cutape-data", lambda: workers.append(threading.current_thread())
    )

    def stop() -> None:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            if worker is not threading.current_thread():
                worker.join(_LONGEST_WAIT)

    def futures() -> Iterator[Future[Any]]:
        try:
            yield from map(pool.submit, jobs)
        except Exception as error:  # it comes after the elements before it
            failed: Future[Any] = Future()
            failed.set_exception(error)
            yield failed

    run.stops.add(stop)
    try:
        coming = futures()
        pending = collections.deque(itertools.islice(coming, depth))
        while pending:
            pending.extend(itertools.islice(coming, 1))
            yield pending.popleft().result()
    finally:
        run.stops.discard(stop)
        stop()


class Prefetch(Stage):
    def __init__(self, source: Stage, depth: int) -> None:
        super().__init__(source)
        self.size, self._depth = source.size, depth

    def stream_from(self, run: Run, skip: int) -> Iterator[Element]:
        job = functools.partial(next, self.input.elements(run, skip), _END)
        results = ahead(run, itertools.repeat(job), 1, self._depth)
        yield from itertools.takewhile(lambda element: element is not _END, results)
