"""A convolutional network for handwritten digits, with an input pipeline that shifts them about."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import digit_images
import numpy as np
from options import at_least, parser_for, save_picture
from tqdm import trange

import cutape as tf

layers = tf.keras.layers


def shifted(images: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Move a batch by up to a pixel each way."""
    framed = tf.pad(images, [[0, 0], [1, 1], [1, 1], [0, 0]])
    return tf.image.random_crop(framed, images.shape), labels


def main(argv: Sequence[str] | None = None) -> dict[str, Any]:
    parser = parser_for(__doc__, "convolutional_classifier.png")
    parser.add_argument("--epochs", type=at_least(1), default=30, help="passes over the digits")
    parser.add_argument("--filters", type=at_least(1), default=24, help="in the first layer")
    args = parser.parse_args(argv)

    tf.random.set_seed(args.seed)
    seen, held_out, labels, truth = digit_images.load()
    batches = tf.data.Dataset.from_tensor_slices((seen, labels)).shuffle(len(seen))
    batches = batches.batch(32, drop_remainder=True).map(shifted).prefetch(tf.data.AUTOTUNE)
    model = tf.keras.Sequential(
        [
            layers.Conv2D(args.filters, 3, padding="same", use_bias=False),
            layers.BatchNormalization(momentum=0.9),
            layers.ReLU(),
            layers.MaxPooling2D(),
            layers.Conv2D(2 * args.filters, 3, padding="same", activation="relu"),
            layers.Flatten(),
            layers.Dropout(0.2),
            layers.Dense(10),
        ]
    )
    schedule = tf.keras.optimizers.schedules.CosineDecay(0.01, args.epochs * len(batches))
    optimizer, mean_loss = tf.keras.optimizers.AdamW(schedule), tf.keras.metrics.Mean()
    cross_entropy = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    @tf.function
    def step(images: tf.Tensor, labels: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            loss = cross_entropy(labels, model(images, training=True))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        mean_loss.update_state(loss)

    for _ in (progress := trange(args.epochs, desc="Training", unit="epoch")):
        mean_loss.reset_state()
        for batch in batches:
            step(*batch)
        progress.set_postfix(loss=f"{mean_loss.result():.3f}")

    logits = model(held_out)
    accuracy = digit_images.accuracy(logits, truth)
    print(f"Held-out accuracy: {accuracy:.1%}")
    hardest = np.argsort(tf.gather(tf.nn.softmax(logits), truth, batch_dims=1).numpy())
    captions = [
        f"{truth[i]}, read {guess}"
        for i, guess in zip(hardest, np.argmax(logits, 1)[hardest], strict=True)
    ]
    save_picture(digit_images.gallery({"hardest": held_out[hardest]}, captions), args.picture)
    return {"accuracy": accuracy}


if __name__ == "__main__":
    main()
