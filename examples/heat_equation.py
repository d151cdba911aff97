"""A physics-informed network for the heat equation, checked against the exact solution.

u_t = k u_xx for x and t from 0 to 1, with u = 0 at both ends and u = sin(pi x) at the start.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from options import at_least, parser_for, save_picture
from tqdm import trange

import cutape as tf

DIFFUSIVITY = 0.2


def main(argv: Sequence[str] | None = None) -> dict[str, Any]:
    parser = parser_for(__doc__, "heat_equation.png")
    parser.add_argument("--steps", type=at_least(1), default=3000, help="of Adam")
    parser.add_argument("--points", type=at_least(1), default=256, help="drawn for each step")
    args = parser.parse_args(argv)

    tf.random.set_seed(args.seed)
    dense = tf.keras.layers.Dense
    network = tf.keras.Sequential(
        [tf.keras.Input([2]), dense(32, "tanh"), dense(32, "tanh"), dense(1)]
    )
    optimizer = tf.keras.optimizers.Adam(
        tf.keras.optimizers.schedules.CosineDecay(0.01, args.steps)
    )

    def temperature(x: tf.Tensor, t: tf.Tensor) -> tf.Tensor:
        """The start and the ends hold whatever the network says, so only the equation is learnt."""
        learnt = network(2 * tf.stack([x, t], 1) - 1)[:, 0]
        return tf.sin(math.pi * x) + 4 * t * x * (1 - x) * learnt

    def residual(x: tf.Tensor, t: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch([x, t])
                u = temperature(x, t)
            u_x, u_t = inner.gradient(u, [x, t])
        return u_t - DIFFUSIVITY * outer.gradient(u_x, x)

    @tf.function
    def step() -> tf.Tensor:
        x, t = tf.unstack(tf.random.uniform([2, args.points]))
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(residual(x, t) ** 2)
        optimizer.apply(tape.gradient(loss, network.weights), network.weights)
        return loss

    for i in (progress := trange(args.steps, desc="Training")):
        loss = step()
        if i % 100 == 0:  # reading the loss waits for the device
            progress.set_postfix(loss=f"{loss:.1e}")

    x, t = np.meshgrid(*(np.linspace(0, 1, n, dtype=np.float32) for n in (51, 5)))
    exact = np.sin(np.pi * x) * np.exp(-DIFFUSIVITY * np.pi**2 * t)
    found = temperature(tf.constant(x.ravel()), tf.constant(t.ravel())).numpy().reshape(x.shape)
    error = float(np.abs(found - exact).max())
    print(f"Largest difference from the exact solution: {error:.1e}")

    axes = Figure().subplots()
    axes.plot(x[0], exact.T, label=[f"t = {time:g}" for time in t[:, 0]])
    axes.plot(x[0, ::2], found.T[::2], "k.", markersize=4)
    axes.set(xlabel="x", ylabel="u", title="The exact solution (lines) and the network (dots)")
    axes.legend()
    save_picture(axes.figure, args.picture)
    return {"error": error}


if __name__ == "__main__":
    main()
