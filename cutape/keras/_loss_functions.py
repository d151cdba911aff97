"""Losses as functions: a value for each example, with the last axis reduced."""

from __future__ import annotations

import warnings
from typing import Any

import cutape as tf
from cutape._core.dtypes import DTypeLike
from cutape._core.tensor import Tensor, TensorLike
from cutape.keras._tags import logits_of, masks

_EPSILON = 1e-7


def same_rank(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Reconcile two tensors of which one has an extra last axis of size 1."""
    if a.ndim == b.ndim + 1 and a.shape[-1] == 1:
        return (a, tf.expand_dims(b, -1)) if b.ndim == 1 else (tf.squeeze(a, -1), b)
    if b.ndim == a.ndim + 1 and b.shape[-1] == 1:
        return same_rank(b, a)[::-1]
    return a, b


def cast_prediction(y_pred: TensorLike, dtype: DTypeLike) -> Tensor:
    """Cast, and still know the logits that the prediction came from."""
    out = tf.cast(y_pred, dtype)
    for tags in logits_of.values():
        if out is not y_pred and (logits := tags.of(y_pred)) is not None:
            tags.tagged(out, tf.cast(logits, dtype))
    return out


def _as_floats(y_pred: TensorLike) -> Tensor:
    x = tf.convert_to_tensor(y_pred)
    return cast_prediction(x, x.dtype._wide if x.dtype.is_floating else tf.float32)


def _pair(y_true: TensorLike, y_pred: TensorLike) -> tuple[Tensor, Tensor]:
    prediction = _as_floats(y_pred)
    return same_rank(tf.cast(y_true, prediction.dtype), prediction)


def _error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    truth, prediction = _pair(y_true, y_pred)
    error = prediction - truth
    return error if error.ndim else error[None]


def mean_squared_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Return the mean of ``(y_true - y_pred)**2`` over the last axis."""
    return tf.reduce_mean(tf.square(_error(y_true, y_pred)), -1)


def mean_absolute_error(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Return the mean of ``abs(y_true - y_pred)`` over the last axis."""
    return tf.reduce_mean(tf.abs(_error(y_true, y_pred)), -1)


def huber(y_true: TensorLike, y_pred: TensorLike, delta: float = 1.0) -> Tensor:
    """Return the mean of a loss that is quadratic up to an error of `delta`, and then linear."""
    error = _error(y_true, y_pred)
    size = tf.abs(error)
    losses = tf.where(size <= delta, 0.5 * tf.square(error), delta * (size - 0.5 * delta))
    return tf.reduce_mean(losses, -1)


def kl_divergence(y_true: TensorLike, y_pred: TensorLike) -> Tensor:
    """Return the sum of ``y_true * log(y_true / y_pred)`` over the last axis."""
    p, q = (tf.clip_by_value(x, _EPSILON, 1) for x in _pair(y_true, y_pred))
    return tf.reduce_sum(p * tf.math.log(p / q), -1)


def _logits(activation: str, prediction: Tensor, from_logits: bool) -> Tensor | None:
    """The logits, if they were given or are known. They give a loss that never saturates."""
    known = logits_of[activation].of(prediction)
    if known is not None and from_logits:
        warnings.warn(
            f"from_logits=True, but the prediction is the output of a {activation}. The loss uses "
            "that activation's input. Remove the activation, or pass from_logits=False.",
            stacklevel=3,
        )
    return known if known is not None else prediction if from_logits else None


def _clipped(probabilities: Tensor) -> Tensor:
    return tf.clip_by_value(probabilities, _EPSILON, 1 - _EPSILON)


def _smoothed(op: str, y_true: TensorLike, y_pred: Tensor, amount: float, classes: int) -> Tensor:
    truth = tf.cast(y_true, y_pred.dtype)
    if truth._shape != y_pred._shape:
        hint = " For class numbers, use the sparse loss." * op.startswith("categorical")
        raise ValueError(f"{op}: y_true has shape {truth.shape}, but y_pred {y_pred.shape}.{hint}")
    if not 0 <= amount <= 1:
        raise ValueError(f"{op}: label_smoothing must be from 0 to 1, but got {amount}.")
    return truth * (1 - amount) + amount / classes if amount else truth


def binary_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """Return the mean, along an axis, of the cross-entropy of independent yes-or-no labels."""
    prediction = _as_floats(y_pred)
    logits = _logits("sigmoid", prediction, from_logits)
    truth, x = _pair(y_true, prediction if logits is None else logits)
    truth = _smoothed("binary_crossentropy", truth, x, label_smoothing, 2)
    if logits is None:
        p = _clipped(x)
        losses = -(truth * tf.math.log(p) + (1 - truth) * tf.math.log(1 - p))
    else:
        losses = tf.nn.sigmoid_cross_entropy_with_logits(labels=truth, logits=x)
    return tf.reduce_mean(losses, axis) if losses.ndim else losses


def categorical_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    """Return the cross-entropy of one-hot labels, or of any distribution, along an axis."""
    x = _as_floats(y_pred)
    truth = _smoothed("categorical_crossentropy", y_true, x, label_smoothing, x.shape[axis])
    if (logits := _logits("softmax", x, from_logits)) is not None:
        return tf.nn.softmax_cross_entropy_with_logits(truth, logits, axis)
    probabilities = _clipped(x / tf.reduce_sum(x, axis, keepdims=True))
    return -tf.reduce_sum(truth * tf.math.log(probabilities), axis)


def class_numbers(op: str, y_true: TensorLike, scores: Tensor) -> Tensor:
    """Integer labels, with the shape of the scores less their last axis."""
    labels = given = tf.convert_to_tensor(y_true)
    if labels.ndim == scores.ndim and labels.shape[-1:] == (1,):
        labels = tf.squeeze(labels, -1)
    if labels._shape != scores._shape[:-1]:
        raise ValueError(
            f"{op}: y_true must hold a class number for each row of y_pred, but the shapes are "
            f"{given.shape} and {scores.shape}."
        )
    return labels if labels.dtype in (tf.int32, tf.int64) else tf.cast(labels, tf.int64)


def sparse_categorical_crossentropy(
    y_true: TensorLike,
    y_pred: TensorLike,
    from_logits: bool = False,
    ignore_class: int | None = None,
    axis: int = -1,
) -> Tensor:
    """Return the cross-entropy of class numbers. Those equal to `ignore_class` are masked."""
    op, x = "sparse_categorical_crossentropy", _as_floats(y_pred)
    if axis not in (-1, x.ndim - 1):
        raise ValueError(f"{op}: axis must be the last, but got {axis}. Transpose y_pred first.")
    labels, logits = class_numbers(op, y_true, x), _logits("softmax", x, from_logits)
    if logits is None:
        logits = tf.math.log(_clipped(x))
    if ignore_class is None:
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    counted = tf.not_equal(labels, ignore_class)
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.where(counted, labels, 0), logits)
    return masks.tagged(tf.where(counted, losses, 0), counted)


def per_example(values: Tensor, weights: Any) -> tuple[Tensor, Tensor]:
    """Values and weights that broadcast, with the weights along the leading axes."""
    values, weights = same_rank(values, tf.cast(weights, values.dtype))
    if 0 < weights.ndim < values.ndim and weights.shape == values.shape[: weights.ndim]:
        weights = tf.reshape(weights, weights.shape + (1,) * (values.ndim - weights.ndim))
    return values, weights
