"""The table that `Model.summary` prints."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from cutape._core import nest
from cutape._core.shapes import TensorShape
from cutape.keras._state import count_elements


def _output_shape(layer: Any) -> str:
    found = nest.flatten(vars(layer).get("_output_shapes"))
    shapes = [x for x in found if isinstance(x, TensorShape)]
    return ", ".join(map(str, shapes)) or "?"


def _rows(model: Any, expand: bool, indent: str = "") -> Iterator[tuple[str, str, str]]:
    for layer in model.layers:
        count = f"{count_elements(layer.weights):,}" + ("" if layer.built else " (unbuilt)")
        yield f"{indent}{layer.name} ({type(layer).__name__})", _output_shape(layer), count
        if expand and hasattr(layer, "get_layer"):
            yield from _rows(layer, expand, indent + "  ")


def summary_lines(model: Any, expand: bool) -> list[str]:
    rows = [("Layer (type)", "Output Shape", "Param #"), *_rows(model, expand)]
    a, b, c = (max(map(len, column)) for column in zip(*rows, strict=True))
    header, *body = (f"{name:<{a}}   {shape:<{b}}   {count:>{c}}" for name, shape, count in rows)
    rule = "-" * len(header)
    return [
        *(f'Model: "{model.name}"', header, rule, *body, rule),
        f"Total params: {count_elements(model.weights):,}",
        f"Trainable params: {count_elements(model.trainable_weights):,}",
        f"Non-trainable params: {count_elements(model.non_trainable_weights):,}",
    ]
