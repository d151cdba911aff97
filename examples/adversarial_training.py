"""Harden a digit classifier by training it on attacks, which `stop_gradient` turns into data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import digit_images
from options import at_least, parser_for, save_picture
from tqdm import trange

import cutape as tf

layers = tf.keras.layers
cross_entropy = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def attack(model: Any, images: tf.Tensor, labels: Any, epsilon: float) -> tf.Tensor:
    """The fast gradient sign method: move each pixel by `epsilon`, the way that hurts."""
    with tf.GradientTape() as tape:
        tape.watch(images)
        loss = cross_entropy(labels, model(images))
    return tf.clip_by_value(images + epsilon * tf.sign(tape.gradient(loss, images)), 0, 1)


def train(batches: tf.data.Dataset, epochs: int, epsilon: float) -> Any:
    model = tf.keras.Sequential([layers.Flatten(), layers.Dense(128, "relu"), layers.Dense(10)])
    optimizer = tf.keras.optimizers.Adam(0.01)

    @tf.function
    def step(images: tf.Tensor, labels: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            loss = cross_entropy(labels, model(images))
            if epsilon:
                # An attack is data: no gradient goes back through the making of it.
                attacked = tf.stop_gradient(attack(model, images, labels, epsilon))
                loss = (loss + cross_entropy(labels, model(attacked))) / 2
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

    for _ in trange(epochs, desc="With attacks" if epsilon else "Plainly", unit="epoch"):
        for images, labels in batches:
            step(images, labels)
    return model


def main(argv: Sequence[str] | None = None) -> dict[str, Any]:
    parser = parser_for(__doc__, "adversarial_training.png")
    parser.add_argument("--epochs", type=at_least(1), default=40, help="for each of two models")
    parser.add_argument("--epsilon", type=at_least(0.0), default=0.15, help="a pixel's change")
    args = parser.parse_args(argv)

    tf.random.set_seed(args.seed)
    seen, held_out, labels, truth = digit_images.load()
    batches = tf.data.Dataset.from_tensor_slices((seen, labels)).shuffle(len(seen)).batch(64, True)
    results, rows = {}, {"held out": held_out}
    for name, epsilon in {"plain": 0.0, "hardened": args.epsilon}.items():
        model = train(batches, args.epochs, epsilon)
        attacked = attack(model, tf.constant(held_out), truth, args.epsilon)
        clean, robust = (digit_images.accuracy(model(x), truth) for x in (held_out, attacked))
        print(f"The {name} model: {clean:.1%} right, and {robust:.1%} under attack")
        results[name], rows[f"attack on {name}"] = (clean, robust), attacked
    save_picture(digit_images.gallery(rows), args.picture)
    return results


if __name__ == "__main__":
    main()
