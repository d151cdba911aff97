"""Results as JSON, and their comparison with what TensorFlow 2.22 returned.

To record them again, with real TensorFlow installed: python -m tests.conformance.results
"""

import json
import runpy
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).parent
TOLERANCE = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}


def encode(value: Any) -> Any:
    """Turn a case's result into JSON that keeps structure, dtype, shape and values."""
    if value is None or isinstance(value, (bool, int, str)):
        return value
    if isinstance(value, BaseException):
        return {"raised": [kind.__name__ for kind in type(value).__mro__]}
    if isinstance(value, float):
        return {"dtype": "float", "shape": [], "values": [value]}
    if isinstance(value, Mapping):
        return {"dict": {str(key): encode(item) for key, item in value.items()}}
    if isinstance(value, (list, tuple)):
        return {"list" if isinstance(value, list) else "tuple": [encode(v) for v in value]}
    if hasattr(value, "dense_shape"):  # IndexedSlices compare as the dense gradient
        value = sys.modules["tensorflow"].convert_to_tensor(value)
    array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
    flat = array.ravel()
    if array.dtype.name in TOLERANCE:
        digits = 17 if array.dtype.name == "float64" else 8
        values = [float(f"{x:.{digits}g}") for x in flat.astype(np.float64)]
    else:
        values = flat.tolist()
    return {"dtype": array.dtype.name, "shape": list(array.shape), "values": values}


def compare(want: Any, got: Any, slack: float, at: str = "result") -> None:
    """Raise AssertionError at the first difference."""
    if not (isinstance(want, dict) and isinstance(got, dict)) or want.keys() != got.keys():
        assert want == got, f"{at}: expected {str(want)[:90]}, got {str(got)[:90]}"
    elif "raised" in want:
        assert want["raised"][0] in got["raised"], (
            f"{at}: {got['raised'][0]}, not {want['raised'][0]}"
        )
    elif "dict" in want:
        assert want["dict"].keys() == got["dict"].keys(), f"{at}: keys {list(got['dict'])}"
        for key, item in want["dict"].items():
            compare(item, got["dict"][key], slack, f"{at}[{key!r}]")
    elif "values" in want:
        for field in ("dtype", "shape"):
            assert want[field] == got[field], f"{at}: {field} {got[field]}, not {want[field]}"
        a, b = np.array(want["values"]), np.array(got["values"])
        if a.dtype.kind == "f" and a.size:
            tol = TOLERANCE.get(want["dtype"], 1e-4) * slack
            scale = np.abs(a[np.isfinite(a)]).max(initial=0.0)
            close = np.isclose(b, a, rtol=tol, atol=tol * max(0.1 * scale, 1e-2), equal_nan=True)
        else:
            close = a == b
        assert np.all(close), f"{at}: {b[~close][:3]} where {a[~close][:3]} is expected"
    else:
        (wants,), (gots,) = want.values(), got.values()
        assert len(wants) == len(gots), f"{at}: {len(gots)} items, not {len(wants)}"
        for index, pair in enumerate(zip(wants, gots, strict=True)):
            compare(*pair, slack, f"{at}[{index}]")


def cases_in(path):
    return {k: v for k, v in runpy.run_path(str(path)).items() if k.startswith("case_")}


if __name__ == "__main__":
    for store in sorted((HERE / "expected").glob("*.json")):
        cases = cases_in(HERE / "cases" / f"{store.stem}.py")
        results = {name: encode(cases[name]()) for name in json.loads(store.read_text())}
        rows = [f"{json.dumps(name)}: {json.dumps(result)}" for name, result in results.items()]
        store.write_text("{\n" + ",\n".join(rows) + "\n}\n")
