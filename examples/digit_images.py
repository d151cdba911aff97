"""The UCI handwritten digits that ship with scikit-learn, for the examples that use them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import cutape as tf

SHOWN = 10


def load() -> tuple[Any, Any, Any, Any]:
    """Images to train on, held-out images, and the labels of each. Pixels go from 0 to 1."""
    digits = load_digits()
    images = (digits.images[..., None] / 16).astype(np.float32)
    return tuple(train_test_split(images, digits.target, test_size=0.2, random_state=0))


def accuracy(logits: tf.Tensor, labels: Any) -> float:
    return float(tf.reduce_mean(tf.cast(tf.argmax(logits, 1) == labels, tf.float32)))


def gallery(rows: Mapping[str, Any], captions: Any = ()) -> Figure:
    """The first few images of each row, with captions over the first row."""
    figure = Figure((SHOWN, 1.1 * len(rows)))
    grid = figure.subplots(len(rows), SHOWN, squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for line, (title, images) in zip(grid, rows.items(), strict=True):
        line[0].set_ylabel(title, rotation=0, ha="right", va="center")
        for axes, image in zip(line, np.reshape(images, (-1, 8, 8)), strict=False):
            axes.imshow(image, cmap="gray_r")
    for axes, caption in zip(grid[0], captions, strict=False):
        axes.set_title(caption, size="small")
    return figure
