"""A restricted Boltzmann machine on digits, by contrastive divergence with `stop_gradient`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import digit_images
import numpy as np
from options import at_least, parser_for, save_picture
from tqdm import trange

import cutape as tf


def bernoulli(probabilities: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.random.uniform(probabilities.shape) < probabilities, tf.float32)


class Machine(tf.Module):
    def __init__(self, visible: int, hidden: int) -> None:
        self.weights = tf.Variable(tf.random.normal([visible, hidden], stddev=0.05))
        self.visible_bias = tf.Variable(tf.zeros([visible]))
        self.hidden_bias = tf.Variable(tf.zeros([hidden]))

    def free_energy(self, v: Any) -> tf.Tensor:
        hidden = tf.nn.softplus(v @ self.weights + self.hidden_bias)
        return -tf.reduce_sum(v * self.visible_bias, 1) - tf.reduce_sum(hidden, 1)

    def gibbs_step(self, v: Any) -> tf.Tensor:
        """The pixels' probabilities, given a draw of the hidden units."""
        h = bernoulli(tf.sigmoid(v @ self.weights + self.hidden_bias))
        return tf.sigmoid(tf.matmul(h, self.weights, transpose_b=True) + self.visible_bias)


def main(argv: Sequence[str] | None = None) -> dict[str, Any]:
    parser = parser_for(__doc__, "boltzmann_machine.png")
    parser.add_argument("--epochs", type=at_least(1), default=60, help="passes over the digits")
    parser.add_argument("--hidden", type=at_least(1), default=64, help="hidden units")
    args = parser.parse_args(argv)

    tf.random.set_seed(args.seed)
    seen, held_out = (x.reshape(-1, 64).round() for x in digit_images.load()[:2])
    batches = tf.data.Dataset.from_tensor_slices(seen).shuffle(len(seen)).batch(64, True)
    machine, optimizer = Machine(64, args.hidden), tf.keras.optimizers.Adam(0.01)

    @tf.function
    def step(v: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            # The machine's own image stands for its distribution. The aim is to raise that image's
            # energy, and not to move the image.
            dreamt = tf.stop_gradient(machine.gibbs_step(bernoulli(machine.gibbs_step(v))))
            loss = tf.reduce_mean(machine.free_energy(v) - machine.free_energy(dreamt))
        optimizer.apply(tape.gradient(loss, machine.variables), machine.variables)

    for _ in trange(args.epochs, desc="Training", unit="epoch"):
        for batch in batches:
            step(batch)

    # Shuffling each pixel among the images keeps its frequency, and breaks the strokes.
    scrambled = np.random.default_rng(args.seed).permuted(held_out, axis=0)
    prefers_real = machine.free_energy(held_out) < machine.free_energy(scrambled)
    redrawn = machine.gibbs_step(held_out)
    preference = prefers_real.numpy().mean()
    error = float(tf.reduce_mean(tf.abs(redrawn - held_out)))
    print(f"A held-out digit has less energy than a scrambled one in {preference:.1%} of pairs")
    print(f"Mean error of a redrawn pixel: {error:.3f}")
    rows = {"held out": held_out, "redrawn": redrawn, "features": tf.transpose(machine.weights)}
    save_picture(digit_images.gallery(rows), args.picture)
    return {"preference": preference, "error": error}


if __name__ == "__main__":
    main()
