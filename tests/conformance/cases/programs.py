"""Whole small programs with custom training loops. Each returns its loss curve and some results."""

import os
import tempfile

import numpy as np
import tensorflow as tf

layers = tf.keras.layers


def _initialise(model, rng):
    """Reproducible kernels; biases and normalisation weights keep their defaults."""
    model.set_weights(
        [
            rng.normal(size=w.shape) / np.sqrt(np.prod(w.shape[:-1])) if w.ndim > 1 else w
            for w in model.get_weights()
        ]
    )
    return model


def _mlp(rng, inputs, *widths, activation="tanh"):
    hidden = [layers.Dense(width, activation=activation) for width in widths[:-1]]
    return _initialise(
        tf.keras.Sequential([tf.keras.Input((inputs,)), *hidden, layers.Dense(widths[-1])]), rng
    )


def _normal(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def case_physics_informed_burgers():
    rng = np.random.default_rng(0)
    net = _mlp(rng, 2, 12, 12, 1)
    log_viscosity = tf.Variable(-2.0)
    inside = tf.constant(rng.uniform([0, -1], [1, 1], size=(48, 2)), tf.float32)
    x_start = tf.linspace(-1.0, 1.0, 16)[:, tf.newaxis]
    optimizer = tf.keras.optimizers.Adam(0.01)

    def residual():
        t, x = inside[:, 0:1], inside[:, 1:2]
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(t)
            tape.watch(x)
            u = net(tf.stack([t[:, 0], x[:, 0]], axis=1))
            u_x = tape.gradient(u, x)
        u_t, u_xx = tape.gradient(u, t), tape.gradient(u_x, x)
        del tape
        return u_t + u * u_x - tf.exp(log_viscosity) * u_xx

    @tf.function
    def step():
        variables = net.trainable_variables + [log_viscosity]
        with tf.GradientTape() as tape:
            start = net(tf.concat([tf.zeros_like(x_start), x_start], 1)) + tf.sin(np.pi * x_start)
            loss = tf.reduce_mean(tf.square(residual())) + tf.reduce_mean(tf.square(start))
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables))
        return loss

    return tf.stack([step() for _ in range(12)]), log_viscosity, residual()[:6, 0]


def case_wasserstein_gan_with_gradient_penalty():
    rng = np.random.default_rng(1)
    generator = _mlp(rng, 3, 8, 16)
    critic = tf.keras.Sequential(
        [
            tf.keras.Input((16,)),
            layers.Reshape((4, 4, 1)),
            layers.Conv2D(3, 3, strides=2, padding="same"),
            layers.LeakyReLU(0.2),
            layers.Flatten(),
            layers.Dense(6, activation="tanh"),
            layers.Dense(1, use_bias=False),
        ]
    )
    _initialise(critic, rng)
    g_optimizer = tf.keras.optimizers.Adam(0.005, beta_1=0.5, beta_2=0.9)
    c_optimizer = tf.keras.optimizers.Adam(0.005, beta_1=0.5, beta_2=0.9)

    @tf.function
    def critic_step(real, noise, mix):
        with tf.GradientTape() as tape:
            fake = generator(noise, training=True)
            between = real + mix * (fake - real)
            with tf.GradientTape() as penalty_tape:
                penalty_tape.watch(between)
                score = critic(between, training=True)
            slopes = tf.sqrt(
                tf.reduce_sum(tf.square(penalty_tape.gradient(score, [between])[0]), axis=1)
            )
            penalty = tf.reduce_mean((slopes - 1.0) ** 2)
            loss = tf.reduce_mean(critic(fake)) - tf.reduce_mean(critic(real)) + 10.0 * penalty
        c_optimizer.apply_gradients(
            zip(tape.gradient(loss, critic.trainable_variables), critic.trainable_variables)
        )
        return loss, penalty

    def generator_step(noise):
        with tf.GradientTape() as tape:
            loss = -tf.reduce_mean(critic(generator(noise, training=True)))
        variables = generator.trainable_variables
        g_optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables))
        return loss

    curve = []
    for _ in range(5):
        for _ in range(2):
            mix = rng.uniform(size=(8, 1)).astype(np.float32)
            loss, penalty = critic_step(1.0 + 0.3 * _normal(rng, 8, 16), _normal(rng, 8, 3), mix)
        curve.append([loss, penalty, generator_step(_normal(rng, 8, 3))])
    return tf.convert_to_tensor(curve), generator(tf.ones((1, 3)))


def case_variational_autoencoder():
    rng = np.random.default_rng(2)

    class Autoencoder(tf.keras.Model):
        def __init__(self):
            super().__init__()
            self.encoder = _mlp(rng, 12, 10, 4, activation="relu")
            self.decoder = _mlp(rng, 2, 10, 12, activation="relu")

        def call(self, x, noise):
            mean, log_variance = tf.split(self.encoder(x), num_or_size_splits=2, axis=1)
            return self.decoder(mean + noise * tf.exp(0.5 * log_variance)), mean, log_variance

    model, optimizer, running = (
        Autoencoder(),
        tf.keras.optimizers.Adam(0.01),
        tf.keras.metrics.Mean(),
    )
    data = (rng.uniform(size=(32, 12)) < np.linspace(0.1, 0.9, 12)).astype(np.float32)

    @tf.function
    def step(x, noise):
        with tf.GradientTape() as tape:
            logits, mean, log_variance = model(x, noise)
            mismatch = tf.reduce_sum(
                tf.nn.sigmoid_cross_entropy_with_logits(labels=x, logits=logits), axis=1
            )
            divergence = -0.5 * tf.reduce_sum(
                1 + log_variance - mean**2 - tf.exp(log_variance), axis=1
            )
            loss = tf.reduce_mean(mismatch + divergence)
        optimizer.apply_gradients(
            zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        )
        running(loss)

    curve = []
    for _ in range(5):
        running.reset_state()
        for batch in np.split(data[rng.permutation(32)], 2):
            step(batch, _normal(rng, 16, 2))
        curve.append(float(running.result()))
    return curve, tf.sigmoid(model.decoder(tf.zeros((1, 2))))


def case_fast_gradient_sign_training():
    rng = np.random.default_rng(3)
    labels = rng.integers(0, 3, size=24)
    images = np.clip(
        rng.uniform(size=(3, 6))[labels] + 0.1 * rng.normal(size=(24, 6)), 0, 1
    ).astype(np.float32)
    model = _mlp(rng, 6, 10, 3)
    cross_entropy = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    optimizer = tf.keras.optimizers.SGD(0.2, momentum=0.9)

    def perturb(x, size):
        x = tf.convert_to_tensor(x)
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = cross_entropy(labels, model(x))
        return tf.clip_by_value(x + size * tf.sign(tape.gradient(loss, x)), 0, 1)

    curve = []
    for _ in range(8):
        perturbed = perturb(images, 0.05)
        with tf.GradientTape() as tape:
            loss = 0.5 * (
                cross_entropy(labels, model(images)) + cross_entropy(labels, model(perturbed))
            )
        optimizer.apply_gradients(
            zip(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        )
        curve.append(loss.numpy())
    accuracy = [
        tf.reduce_mean(
            tf.cast(tf.argmax(model(perturb(images, size)), axis=1) == labels, tf.float32)
        )
        for size in (0.0, 0.1, 0.3)
    ]
    return np.array(curve), accuracy


def case_gaussian_mixture_by_expectation_maximisation():
    """The M step is a gradient step; the responsibilities are held constant by stop_gradient."""
    rng = np.random.default_rng(4)
    centres = np.array([[-2.0, 0.0], [2.0, 1.0], [0.0, -2.5]])
    data = tf.constant(
        centres[rng.integers(0, 3, 60)] + 0.6 * rng.normal(size=(60, 2)), dtype=tf.float32
    )
    params = {
        "logits": tf.Variable(tf.zeros(3)),
        "means": tf.Variable([[-1.0, 1.0], [1.0, 0.0], [0.5, -1.0]]),
        "log_scales": tf.Variable(tf.zeros((3, 2))),
    }
    curve = []
    for _ in range(15):
        with tf.GradientTape() as tape:
            z = (data[:, None, :] - params["means"]) * tf.exp(-params["log_scales"])
            log_density = tf.reduce_sum(
                -0.5 * z**2 - params["log_scales"] - 0.5 * np.log(2 * np.pi), axis=-1
            )
            joint = log_density + tf.nn.log_softmax(params["logits"])
            responsibility = tf.stop_gradient(tf.nn.softmax(joint, axis=1))
            expected = tf.reduce_mean(tf.reduce_sum(responsibility * joint, axis=1))
        tf.nest.map_structure(
            lambda p, g: p.assign_add(0.4 * g), params, tape.gradient(expected, params)
        )
        curve.append(tf.reduce_mean(tf.reduce_logsumexp(joint, axis=1)))
    return tf.stack(curve), params


def case_model_agnostic_meta_learning():
    rng = np.random.default_rng(5)
    weights = [tf.Variable(0.5 * _normal(rng, *shape)) for shape in ((1, 10), (10,), (10, 1), (1,))]
    inner_rate = tf.Variable(0.05)
    optimizer = tf.keras.optimizers.Adam(0.01)

    def error(params, x, y):
        w1, b1, w2, b2 = params
        return tf.reduce_mean(tf.square(tf.tanh(x @ w1 + b1) @ w2 + b2 - y))

    curve = []
    for _ in range(6):
        with tf.GradientTape() as outer:
            task_losses = []
            for _ in range(3):
                x = rng.uniform(-2, 2, size=(12, 1)).astype(np.float32)
                y = rng.uniform(0.5, 2) * np.sin(x + rng.uniform(0, 3))
                fast = weights
                for _ in range(2):
                    with tf.GradientTape() as inner:
                        inner.watch(fast)
                        support = error(fast, x[:6], y[:6])
                    fast = [w - inner_rate * g for w, g in zip(fast, inner.gradient(support, fast))]
                task_losses.append(error(fast, x[6:], y[6:]))
            loss = tf.reduce_mean(task_losses)
        grads = outer.gradient(loss, weights + [inner_rate])
        optimizer.apply_gradients(zip(grads, weights + [inner_rate]))
        curve.append(loss)
    return tf.stack(curve), inner_rate, grads[0], weights[2]


def case_double_deep_q_learning():
    rng = np.random.default_rng(6)
    online, target = _mlp(rng, 4, 12, 3, activation="relu"), _mlp(rng, 4, 12, 3, activation="relu")
    target.set_weights(online.get_weights())
    optimizer, huber = (
        tf.keras.optimizers.Adam(learning_rate=0.01, clipnorm=0.5),
        tf.keras.losses.Huber(),
    )
    states, actions = _normal(rng, 64, 4), rng.integers(0, 3, 64)
    following = states + 0.2 * _normal(rng, 64, 4)
    rewards, done = states[np.arange(64), actions], rng.uniform(size=64) < 0.2

    @tf.function
    def learn(state, action, reward, next_state, finished):
        choice = tf.argmax(online(next_state), axis=1)
        future = tf.gather(target(next_state), choice, batch_dims=1)
        goal = reward + 0.9 * (1.0 - tf.cast(finished, tf.float32)) * future
        with tf.GradientTape() as tape:
            taken = tf.reduce_sum(online(state) * tf.one_hot(action, 3), axis=1)
            loss = huber(goal, taken)
        optimizer.apply_gradients(
            zip(tape.gradient(loss, online.trainable_variables), online.trainable_variables)
        )
        return loss

    curve = []
    for step in range(12):
        rows = rng.choice(64, 16, replace=False)
        curve.append(learn(states[rows], actions[rows], rewards[rows], following[rows], done[rows]))
        if step % 4 == 3:
            target.set_weights(online.get_weights())
    return tf.stack(curve), online(states[:3])


def case_convolutional_classifier_then_grad_cam():
    rng = np.random.default_rng(7)
    labels = rng.integers(0, 2, 12)
    images = 0.5 * _normal(rng, 12, 8, 8, 1)
    images[labels == 0, 2, :] += 1.5
    images[labels == 1, :, 5] += 1.5

    class Classifier(tf.keras.Model):
        def __init__(self):
            super().__init__()
            self.features = tf.keras.Sequential(
                [
                    layers.Conv2D(3, 3, padding="same", use_bias=False),
                    layers.BatchNormalization(momentum=0.6),
                    layers.ReLU(),
                    layers.MaxPooling2D(2),
                    layers.Conv2D(4, 2, activation="relu"),
                ]
            )
            self.head = tf.keras.Sequential([layers.GlobalAveragePooling2D(), layers.Dense(2)])

        def call(self, x, training=False):
            return self.head(self.features(x, training=training))

    model = Classifier()
    model(images)
    _initialise(model, rng)
    optimizer = tf.keras.optimizers.SGD(0.1, momentum=0.9)
    accuracy = tf.keras.metrics.SparseCategoricalAccuracy()

    @tf.function
    def step(x, y):
        with tf.GradientTape() as tape:
            logits = model(x, training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits))
        optimizer.apply_gradients(
            zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        )
        accuracy.update_state(y, logits)
        return loss

    curve = tf.stack([step(images, labels) for _ in range(8)])
    with tf.GradientTape() as tape:
        maps = model.features(images[:1], training=False)
        logits = model.head(maps)
        winner = logits[:, tf.argmax(logits[0])]
    importance = tf.reduce_mean(tape.gradient(winner, maps), axis=(0, 1, 2))
    heat = tf.squeeze(maps[0] @ importance[..., tf.newaxis])
    return curve, accuracy.result(), model.non_trainable_weights, heat / tf.reduce_max(tf.abs(heat))


def case_causal_transformer_language_model():
    rng = np.random.default_rng(8)
    vocabulary, width, heads, length = 7, 8, 2, 6

    class Block(layers.Layer):
        def __init__(self):
            super().__init__()
            self.norms = [layers.LayerNormalization(epsilon=1e-5) for _ in range(2)]
            self.project = layers.Dense(3 * width, use_bias=False)
            self.merge = layers.Dense(width)
            self.expand = layers.Dense(2 * width, activation="gelu")
            self.contract = layers.Dense(width)

        def call(self, x):
            batch, steps = tf.shape(x)[0], tf.shape(x)[1]
            parts = tf.split(self.project(self.norms[0](x)), 3, axis=-1)
            q, k, v = [
                tf.transpose(tf.reshape(p, (batch, steps, heads, width // heads)), [0, 2, 1, 3])
                for p in parts
            ]
            scores = tf.matmul(q, k, transpose_b=True) / tf.sqrt(
                tf.cast(tf.shape(k)[-1], tf.float32)
            )
            scores += (1 - tf.linalg.band_part(tf.ones((steps, steps)), -1, 0)) * -1e9
            mixed = tf.einsum("bhqk,bhkd->bqhd", tf.nn.softmax(scores), v)
            x = x + self.merge(tf.reshape(mixed, (batch, steps, width)))
            return x + self.contract(self.expand(self.norms[1](x)))

    class LanguageModel(tf.keras.Model):
        def __init__(self):
            super().__init__()
            self.tokens, self.positions = (
                layers.Embedding(vocabulary, width),
                layers.Embedding(length, width),
            )
            self.block = Block()

        def call(self, ids):
            x = self.block(self.tokens(ids) + self.positions(tf.range(tf.shape(ids)[1])))
            return tf.matmul(x, self.tokens.embeddings, transpose_b=True)

    text = (rng.integers(0, 6, (8, 1)) + np.arange(length + 1)) % 6 + 1
    text[::3, -2:] = 0
    model = LanguageModel()
    model(text[:, :-1])
    _initialise(model, rng)
    optimizer = tf.keras.optimizers.AdamW(
        tf.keras.optimizers.schedules.CosineDecay(0.02, 12), weight_decay=0.05
    )
    per_token = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True, reduction="none")

    @tf.function
    def step(ids):
        mask = tf.cast(tf.not_equal(ids[:, 1:], 0), tf.float32)
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(per_token(ids[:, 1:], model(ids[:, :-1])) * mask) / tf.reduce_sum(
                mask
            )
        grads, norm = tf.clip_by_global_norm(tape.gradient(loss, model.trainable_variables), 1.0)
        optimizer.apply_gradients(zip(grads, model.trainable_variables))
        return loss, norm

    curve, norms = zip(*[step(text) for _ in range(10)])
    return tf.stack(curve), tf.stack(norms), model(text[:1, :3])[0, -1]


def case_hand_written_gated_recurrent_unit():
    """Truncated backpropagation through time, with gradients accumulated over two windows."""
    rng = np.random.default_rng(9)

    class Cell(tf.Module):
        def __init__(self, inputs, units):
            super().__init__()
            self.gates = tf.Variable(0.4 * _normal(rng, inputs + units, 2 * units))
            self.candidate = tf.Variable(0.4 * _normal(rng, inputs + units, units))
            self.bias = tf.Variable(tf.zeros([units]))
            self.readout = tf.Variable(0.4 * _normal(rng, units, 1))

        def __call__(self, x, h):
            update, reset = tf.split(tf.sigmoid(tf.concat([x, h], -1) @ self.gates), 2, axis=-1)
            proposal = tf.tanh(tf.concat([x, reset * h], -1) @ self.candidate + self.bias)
            h = update * h + (1 - update) * proposal
            return h @ self.readout, h

    cell, optimizer = Cell(1, 5), tf.keras.optimizers.RMSprop(0.01)
    waves = np.sin(rng.uniform(0, 6, (4, 1, 1)) + 0.5 * np.arange(11)[:, None]).astype(np.float32)
    totals = [tf.Variable(tf.zeros_like(v), trainable=False) for v in cell.trainable_variables]
    curve = []
    for _ in range(6):
        h = tf.zeros((4, 5))
        for start in (0, 5):
            with tf.GradientTape() as tape:
                outputs = []
                for x in tf.unstack(waves[:, start : start + 5], axis=1):
                    y, h = cell(x, h)
                    outputs.append(y)
                loss = tf.reduce_mean(
                    (tf.stack(outputs, axis=1) - waves[:, start + 1 : start + 6]) ** 2
                )
            for total, grad in zip(totals, tape.gradient(loss, cell.trainable_variables)):
                total.assign_add(grad / 2)
            curve.append(loss)
        optimizer.apply_gradients(
            zip([tf.clip_by_norm(t, 0.25) for t in totals], cell.trainable_variables)
        )
        for total in totals:
            total.assign(tf.zeros_like(total))
    return tf.stack(curve), h, cell.readout


def case_newtons_method_for_logistic_regression():
    rng = np.random.default_rng(10)
    x = np.c_[rng.normal(size=(40, 3)), np.ones(40)]
    y = (rng.uniform(size=40) < 1 / (1 + np.exp(-x @ [1.5, -1.0, 0.5, 0.2]))).astype(np.float64)
    w = tf.Variable(0.1 * rng.normal(size=4))

    @tf.function
    def step():
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                logits = tf.linalg.matvec(x, w)
                loss = tf.reduce_sum(tf.nn.softplus(logits) - y * logits) + 0.1 * tf.tensordot(
                    w, w, 1
                )
            slope = inner.gradient(loss, w)
        hessian = outer.jacobian(slope, w)
        w.assign_sub(tf.linalg.solve(hessian, slope[:, None])[:, 0])
        return loss, hessian

    curve, hessians = zip(*[step() for _ in range(5)])
    return tf.stack(curve), w, tf.sqrt(tf.linalg.diag_part(tf.linalg.inv(hessians[-1])))


def case_matrix_factorisation():
    rng = np.random.default_rng(11)
    users, items = rng.integers(0, 8, 48), rng.integers(0, 6, 48)
    ratings = (
        3 + np.sum(rng.normal(size=(8, 2))[users] * rng.normal(size=(6, 2))[items], axis=1)
    ).astype(np.float32)
    p, q = tf.Variable(0.3 * _normal(rng, 8, 2)), tf.Variable(0.3 * _normal(rng, 6, 2))
    item_bias, mean = tf.Variable(tf.zeros(6)), tf.Variable(ratings.mean())
    variables, optimizer = [p, q, item_bias, mean], tf.keras.optimizers.SGD(0.2, momentum=0.8)
    curve = []
    for step in range(15):
        rows = slice(16 * (step % 3), 16 * (step % 3 + 1))
        with tf.GradientTape() as tape:
            left, right = tf.nn.embedding_lookup(p, users[rows]), tf.gather(q, items[rows])
            prediction = (
                mean + tf.gather(item_bias, items[rows]) + tf.reduce_sum(left * right, axis=1)
            )
            loss = tf.reduce_mean(tf.square(ratings[rows] - prediction)) + 0.01 * (
                tf.nn.l2_loss(left) + tf.nn.l2_loss(q)
            )
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables))
        curve.append(loss)
    return (
        tf.stack(curve),
        item_bias,
        tf.math.top_k(tf.linalg.matvec(q, p[0]) + item_bias, k=3).indices,
    )


def case_gaussian_process_regression():
    rng = np.random.default_rng(12)
    x = rng.uniform(-3, 3, size=(14, 1))
    y = np.sin(x) + 0.2 * rng.normal(size=(14, 1))
    raw = tf.Variable([0.5, 0.5, -1.0], dtype=tf.float64)

    def kernel(a, b):
        amplitude, scale, _ = tf.unstack(tf.nn.softplus(raw))
        return amplitude**2 * tf.exp(
            -0.5 * tf.reduce_sum(tf.square((a[:, None] - b[None]) / scale), axis=-1)
        )

    def factor():
        return tf.linalg.cholesky(
            kernel(x, x) + tf.nn.softplus(raw[2]) ** 2 * tf.eye(14, dtype=tf.float64)
        )

    curve = []
    for _ in range(10):
        with tf.GradientTape() as tape:
            lower = factor()
            white = tf.linalg.triangular_solve(lower, y)
            loss = (
                0.5 * tf.reduce_sum(white**2)
                + tf.reduce_sum(tf.math.log(tf.linalg.diag_part(lower)))
                + 7 * np.log(2 * np.pi)
            )
        raw.assign_sub(0.05 * tape.gradient(loss, raw))
        curve.append(loss)
    return (
        tf.stack(curve),
        raw,
        kernel(np.array([[-1.0], [0.5]]), x) @ tf.linalg.cholesky_solve(factor(), y),
    )


def case_checkpoint_and_resume():
    """A fresh model and optimizer, restored before either is built, continue the same run."""
    rng = np.random.default_rng(13)
    x, y = _normal(rng, 16, 3), _normal(rng, 16, 1)

    def new_run():
        net = tf.keras.Sequential([layers.Dense(5, activation="tanh"), layers.Dense(1)])
        optimizer = tf.keras.optimizers.Adam(
            tf.keras.optimizers.schedules.ExponentialDecay(0.05, 4, 0.5)
        )
        return tf.train.Checkpoint(step=tf.Variable(0), net=net, optimizer=optimizer)

    def train(run):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((run.net(x) - y) ** 2)
        run.optimizer.apply_gradients(
            zip(tape.gradient(loss, run.net.trainable_variables), run.net.trainable_variables)
        )
        run.step.assign_add(1)
        return loss

    with tempfile.TemporaryDirectory() as folder:
        first = new_run()
        manager = tf.train.CheckpointManager(first, folder, max_to_keep=2)
        at_start = manager.latest_checkpoint
        first.restore(at_start)
        first.net(x)
        _initialise(first.net, rng)
        curve = []
        for _ in range(3):
            curve += [train(first), train(first)]
            manager.save()
        uninterrupted = [train(first) for _ in range(3)]
        second = new_run()
        second.restore(tf.train.latest_checkpoint(folder)).expect_partial()
        resumed = [train(second) for _ in range(3)]
        kept = [os.path.basename(path) for path in manager.checkpoints]
    return at_start, tf.stack(curve), tf.stack(uninterrupted), tf.stack(resumed), second.step, kept


# Adam's bias correction loses digits in float32: correct versions differ by about 1e-5 a step.
case_physics_informed_burgers.slack = 5
case_model_agnostic_meta_learning.slack = 5
case_double_deep_q_learning.slack = 5
