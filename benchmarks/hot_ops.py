"""The single ops that training spends its time in, written for cutape, PyTorch and CuPy."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Call = Callable[..., Any]


class HotOp(NamedTuple):
    """Each call takes its library's module and then the inputs. `array` serves NumPy and CuPy."""

    shapes: list[tuple[int, ...]]
    cutape: Call
    torch: Call
    array: Call
    dtype: str = "float32"
    flops: int = 0


def _softmax(xp: Any, x: Any) -> Any:
    weights = xp.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _cross_entropy(xp: Any, x: Any) -> Any:
    shifted = x - x.max(-1, keepdims=True)
    return xp.log(xp.exp(shifted).sum(-1)) - shifted[:, 0]


def _cutape_cross_entropy(tf: Any, x: Any) -> Any:
    return tf.nn.sparse_softmax_cross_entropy_with_logits(tf.zeros(x.shape[0], tf.int32), x)


def _torch_cross_entropy(torch: Any, x: Any) -> Any:
    labels = torch.zeros(len(x), dtype=torch.int64, device=x.device)
    return torch.nn.functional.cross_entropy(x, labels, reduction="none")


@functools.cache
def _layer_norm(tf: Any) -> Any:
    return tf.keras.layers.LayerNormalization(epsilon=1e-5, center=False, scale=False)


def _cutape_layer_norm(tf: Any, x: Any) -> Any:
    return _layer_norm(tf)(x)


def _reduce(kind: str, shape: tuple[int, ...], axis: int | None, dtype: str = "float32") -> HotOp:
    torch_name = {"sum": "sum", "max": "amax"}[kind]
    return HotOp(
        [shape],
        lambda tf, x: getattr(tf, f"reduce_{kind}")(x, axis),
        lambda torch, x: getattr(torch, torch_name)(x, () if axis is None else axis),
        lambda xp, x: getattr(x, kind)(axis),
        dtype,
    )


def _rows(elements: int, width: int) -> tuple[int, int]:
    return max(elements // width, 1), width


def _softmax_op(elements: int, width: int, dtype: str = "float32") -> HotOp:
    return HotOp(
        [_rows(elements, width)],
        lambda tf, x: tf.nn.softmax(x),
        lambda torch, x: torch.softmax(x, -1),
        _softmax,
        dtype,
    )


def _same(call: Call, *shapes: tuple[int, ...], dtype: str = "float32", flops: int = 0) -> HotOp:
    return HotOp(list(shapes), call, call, call, dtype, flops)


def _transpose(side: int, dtype: str) -> HotOp:
    return HotOp(
        [(side, side)],
        lambda tf, x: tf.reshape(tf.transpose(x), [-1]),
        lambda torch, x: x.T.reshape(-1),
        lambda xp, x: x.T.reshape(-1),
        dtype,
    )


def hot_ops(nbytes: int) -> dict[str, HotOp]:
    """The table, with `nbytes` in each op's main input."""
    n, half = nbytes // 4, nbytes // 2
    side = math.isqrt(n) // 8 * 8
    square, batch, length = (side // 2, side // 2), max(n >> 21, 2), min(side, 1024)
    return {
        "exp": _same(lambda m, x: m.exp(x), (n,)),
        "exp, bfloat16": _same(lambda m, x: m.exp(x), (half,), dtype="bfloat16"),
        "multiply": _same(lambda m, x, y: x * y, (n,), (n,)),
        "add a row": _same(lambda m, x, y: x + y, _rows(n, 1024), (1024,)),
        "sum all": _reduce("sum", (n,), None),
        "sum columns": _reduce("sum", _rows(n, 128), 0),
        "sum wide columns, bfloat16": _reduce("sum", _rows(half, 3072), 0, "bfloat16"),
        "sum middle axis": _reduce("sum", (32, n // 2048, 64), 1),
        "max short rows": _reduce("max", _rows(n, 64), 1),
        "max rows": _reduce("max", _rows(n, 1024), 1),
        "max long rows": _reduce("max", (4, n // 4), 1),
        "softmax 128": _softmax_op(n, 128),
        "softmax 1024": _softmax_op(n, 1024),
        "softmax 1024, bfloat16": _softmax_op(half, 1024, "bfloat16"),
        "softmax 8192": _softmax_op(n, 8192),
        "softmax 32768": _softmax_op(n, 32768),
        "softmax 50257": _softmax_op(n, 50257),
        "cross-entropy 8192": HotOp(
            [_rows(n, 8192)], _cutape_cross_entropy, _torch_cross_entropy, _cross_entropy
        ),
        "layer norm 768": HotOp(
            [_rows(n, 768)],
            _cutape_layer_norm,
            lambda torch, x: torch.nn.functional.layer_norm(x, x.shape[1:]),
            lambda xp, x: (
                (x - x.mean(-1, keepdims=True)) / xp.sqrt(x.var(-1, keepdims=True) + 1e-5)
            ),
        ),
        "transpose": _transpose(side, "float32"),
        "transpose, bfloat16": _transpose(side, "bfloat16"),
        **{
            f"matmul, {dtype}": _same(
                lambda m, a, b: a @ b, square, square, dtype=dtype, flops=2 * square[0] ** 3
            )
            for dtype in ("float32", "bfloat16")
        },
        "batched matmul, transposed": HotOp(
            [(batch, length, 64)] * 2,
            lambda tf, q, k: tf.matmul(q, k, transpose_b=True),
            lambda torch, q, k: q @ k.mT,
            lambda xp, q, k: q @ k.swapaxes(1, 2),
            flops=2 * batch * length * length * 64,
        ),
    }


class Library:
    """How to make inputs for one library's calls, and read its results."""

    def __init__(self, name: str, gpu: bool) -> None:
        self.name, self.gpu = name, gpu
        self.module = __import__(name)

    def call(self, op: HotOp) -> Call:
        return {"cutape": op.cutape, "torch": op.torch}.get(self.name, op.array)

    def put(self, array: np.ndarray[Any, Any], dtype: str) -> Any:
        if self.name == "cutape":
            return self.module.cast(self.module.constant(array), dtype)
        if self.name == "torch":
            device = "cuda" if self.gpu else "cpu"
            return self.module.tensor(array, device=device).to(getattr(self.module, dtype))
        import ml_dtypes

        x = self.module.asarray(array).astype(getattr(ml_dtypes, dtype, dtype))
        return x if self.gpu else x.astype("float32")  # NumPy's bfloat16 sums stall at 256

    def sample(self, result: Any) -> list[float]:
        """A result's first and last values, to compare with another library's."""
        flat = self.module.reshape(result, (-1,))
        ends = [flat[:3], flat[-3:]]
        if self.name == "cupy":  # which has no conversion from bfloat16 to a Python float
            ends = [end.get() for end in ends]
        return [float(value) for end in ends for value in end]

    def inputs(self, op: HotOp) -> list[Any]:
        """Random inputs. Large ones repeat a block, which is quicker to draw than the whole."""
        tensors = []
        for seed, shape in enumerate(op.shapes):
            size = math.prod(shape)
            block = np.random.default_rng(seed).standard_normal(min(size, 1_000_003), np.float32)
            x, copies = self.put(block, op.dtype), -(-size // len(block))
            if self.name == "cutape":
                x = self.module.concat(
                    [x] * (copies - 1) + [x[: size - (copies - 1) * len(block)]], 0
                )
            else:
                x = self.module.tile(x, (copies,))[:size]
            tensors.append(self.module.reshape(x, shape))
        return tensors
