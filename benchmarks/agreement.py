"""Whether the engines computed the same thing. A time counts only if they did."""

from __future__ import annotations

from typing import Any

import numpy as np

_REFERENCES = ("numpy", "torch", "tf", "jax-jit")


def disagreements(cells: dict[str, dict[str, Any]]) -> set[str]:
    """The engines whose `values` in one row differ from those of the most trusted engine there."""
    values = {engine: np.array(row["values"]) for engine, row in cells.items() if "values" in row}
    if not values:
        return set()
    want = values[next((name for name in _REFERENCES if name in values), next(iter(values)))]
    return {
        engine
        for engine, got in values.items()
        if not np.abs(got - want).max() <= cells[engine]["tolerance"] * np.abs(want).max()
    }
