"""Expectation-maximisation for a Gaussian mixture on Fisher's irises, with `stop_gradient`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from options import at_least, parser_for, save_picture
from sklearn.datasets import load_iris
from tqdm import trange

import cutape as tf

COMPONENTS = 3


def main(argv: Sequence[str] | None = None) -> dict[str, Any]:
    parser = parser_for(__doc__, "gaussian_mixture.png")
    parser.add_argument("--steps", type=at_least(1), default=400, help="of EM")
    args = parser.parse_args(argv)

    iris = load_iris()
    petals = iris.data[:, 2:].astype(np.float32)
    # Each component starts at a random flower from its own third, by the petal's length.
    thirds = np.split(petals[np.argsort(petals[:, 0])], COMPONENTS)
    rng = np.random.default_rng(args.seed)
    means = tf.Variable([rng.choice(third) for third in thirds])
    log_scales, logits = tf.Variable(tf.zeros_like(means)), tf.Variable(tf.zeros([COMPONENTS]))
    parameters = [means, log_scales, logits]
    optimizer = tf.keras.optimizers.Adam(0.03)

    def log_joint(points: Any) -> tf.Tensor:
        """log p(point, component), of shape (points, components)."""
        z = (points[:, None] - means) * tf.exp(-log_scales)
        log_density = -0.5 * (z**2 + math.log(2 * math.pi)) - log_scales
        return tf.reduce_sum(log_density, -1) + tf.nn.log_softmax(logits)

    @tf.function
    def step() -> tf.Tensor:
        with tf.GradientTape() as tape:
            joint = log_joint(petals)
            # The E step. To the M step, which climbs the gradient, its result is a constant.
            responsibilities = tf.stop_gradient(tf.nn.softmax(joint))
            loss = -tf.reduce_mean(tf.reduce_sum(responsibilities * joint, 1))
        optimizer.apply(tape.gradient(loss, parameters), parameters)
        return tf.reduce_mean(tf.reduce_logsumexp(joint, 1))

    curve = tf.stack([step() for _ in trange(args.steps, desc="EM")]).numpy()
    clusters = tf.argmax(log_joint(petals), 1).numpy()
    namings = itertools.permutations(range(COMPONENTS))
    agreement = max(np.mean(np.take(names, clusters) == iris.target) for names in namings)
    print(f"Log-likelihood per flower: {curve[0]:.3f} at first, {curve[-1]:.3f} at last")
    print(f"Agreement with the species, which it never saw: {agreement:.1%}")

    x, y = np.meshgrid(np.linspace(0.5, 7.5, 80), np.linspace(-0.2, 2.8, 60))
    grid = np.stack([x.ravel(), y.ravel()], 1).astype(np.float32)
    density = tf.reduce_logsumexp(log_joint(grid), 1).numpy().reshape(x.shape)
    axes = Figure().subplots()
    axes.contour(x, y, density, np.arange(-6, 2), colors="grey", linestyles="solid")
    axes.scatter(*petals.T, c=clusters, s=14, cmap="brg")
    axes.set(xlabel="petal length (cm)", ylabel="petal width (cm)", title="Clusters and density")
    save_picture(axes.figure, args.picture)
    return {"log_likelihood": float(curve[-1]), "agreement": agreement}


if __name__ == "__main__":
    main()
