"""Train a classifier on the UCI handwritten digits that ship with scikit-learn."""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from tqdm import trange

import cutape as tf


def train(epochs: int = 20, batch_size: int = 64, seed: int = 0) -> float:
    """Return the accuracy on a fifth of the images that training never sees."""
    tf.random.set_seed(seed)
    rng = np.random.default_rng(seed)
    digits = load_digits()
    images, labels = (digits.data / 16).astype(np.float32), digits.target
    held_out, seen = np.split(rng.permutation(len(images)), [len(images) // 5])

    layers = tf.keras.layers
    model = tf.keras.Sequential([layers.Dense(128, activation="relu"), layers.Dense(10)])
    optimizer = tf.keras.optimizers.Adam(5e-3)

    @tf.function
    def train_step(x: Any, y: Any) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x)))
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
        return loss

    print("Device:", tf.constant(0).device.rpartition("device:")[2])
    for _ in (progress := trange(epochs, desc="Training", unit="epoch")):
        order = rng.permutation(seen)
        batches = np.split(order, range(batch_size, len(order), batch_size))
        losses = [train_step(images[rows], labels[rows]) for rows in batches]
        # The only wait for the device in an epoch.
        progress.set_postfix(loss=f"{tf.reduce_mean(losses):.3f}")

    correct = tf.argmax(model(images[held_out]), axis=1) == labels[held_out]
    return float(tf.reduce_mean(tf.cast(correct, tf.float32)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if min(arguments.epochs, arguments.batch_size) < 1:
        parser.error("--epochs and --batch-size must be at least 1")
    print(f"Held-out accuracy: {train(**vars(arguments)):.1%}")
