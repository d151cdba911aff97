"""Turns launches into one CUDA graph, by capturing them from a stream for each lane."""

from __future__ import annotations

import functools
import gc
import threading
from collections.abc import Sequence
from typing import Any

import cupy

from cutape._backends.cuda import cublas, lanes
from cutape._backends.cuda.device import Device
from cutape._backends.cuda.launch import Work
from cutape._backends.cuda.recording import Entry

LANES = 4  # each one that multiplies matrices holds a cuBLAS workspace

_lock = threading.Lock()


@functools.cache
def _stream(device: Device, lane: int) -> Any:
    return cupy.cuda.Stream(non_blocking=True)


def _mark(stream: Any) -> Any:
    return stream.record(cupy.cuda.Event(disable_timing=True))


def _issue(entries: Sequence[Entry], turns: Sequence[lanes.Turn], streams: list[Any]) -> None:
    first, *others = streams
    awaited = {launch for turn in turns for launch in turn.waits}
    marks: dict[int, Any] = {}
    start = _mark(first)
    for stream in others:
        stream.wait_event(start)  # which draws it into the capture
    for launch, (entry, turn) in enumerate(zip(entries, turns, strict=True)):
        stream = streams[turn.lane]
        for other in turn.waits:
            stream.wait_event(marks[other])
        entry.work.start(entry.arguments, stream)
        if launch in awaited:
            marks[launch] = _mark(stream)
    for stream in others:
        first.wait_event(_mark(stream))


class Graph(Work):
    label = "graph"

    def __init__(
        self, device: Device, entries: Sequence[Entry], touches: Sequence[lanes.Touch]
    ) -> None:
        turns = lanes.assign(lanes.dependencies(touches), LANES)
        with _lock:
            streams = [_stream(device, lane) for lane in range(1 + max(t.lane for t in turns))]
            for entry, turn in zip(entries, turns, strict=True):
                if isinstance(entry.work, cublas.Gemm):
                    # Making a handle synchronises, which would end a capture.
                    cublas.handle(device, streams[turn.lane].ptr)
            was_collecting = gc.isenabled()
            gc.disable()  # so might a finaliser
            streams[0].begin_capture()
            try:
                _issue(entries, turns, streams)
            finally:
                if was_collecting:
                    gc.enable()
                self._graph = streams[0].end_capture()

    def start(self, arguments: tuple[Any, ...], stream: Any) -> None:
        self._graph.launch(stream)
