"""Keras layers, losses, metrics, optimizers and schedules, as custom training loops use them."""

import numpy as np
import tensorflow as tf

layers, losses, metrics, optimizers = (
    tf.keras.layers,
    tf.keras.losses,
    tf.keras.metrics,
    tf.keras.optimizers,
)


def _normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def _randomise(layer, seed):
    """Give the trainable weights reproducible values."""
    rng = np.random.default_rng(seed)
    for weight in layer.trainable_weights:
        weight.assign(0.5 * rng.normal(size=tuple(weight.shape)).astype(np.float32))
    return layer


def _through(layer, x, seed=1, **options):
    """The output, the input gradient and the weight gradients."""
    x = tf.constant(x)
    layer(x)
    _randomise(layer, seed)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = layer(x, **options)
        loss = tf.reduce_sum(y * _normal(seed + 100, *y.shape))
    return y, tape.gradient(loss, [x] + layer.trainable_variables)


def _descend(optimizer, steps=5):
    """Where an optimizer takes two variables on a stretched bowl."""
    w, b = tf.Variable([[1.0, -2.0], [0.5, 3.0]]), tf.Variable(-1.0)
    for _ in range(steps):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum([[1.0, 0.1], [2.0, 0.5]] * (w - b) ** 2) + 0.1 * b**2
        optimizer.apply_gradients(zip(tape.gradient(loss, [w, b]), [w, b]))
    return w, b


def _error(action):
    """The exception that the action raises."""
    try:
        action()
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


# Layers


def case_dense():
    return (
        _through(layers.Dense(2), _normal(0, 2, 3)),
        _through(layers.Dense(units=2, activation="tanh", use_bias=False), _normal(0, 2, 2, 3)),
        _through(layers.Dense(3, activation=tf.nn.softmax), _normal(0, 2, 2)),
    )


def case_layers_cast_float_inputs_to_their_own_dtype():
    doubles = np.random.default_rng(2).normal(size=(2, 3))
    single, double = layers.Dense(2), layers.Dense(2, dtype="float64")
    for layer in (single, double):
        layer.build((None, 3))
        layer.set_weights([np.arange(6.0).reshape(3, 2) / 4, np.array([0.5, -0.5])])
    return (
        single(doubles),
        single(tf.constant(doubles)),
        double(doubles),
        double(tf.ones((1, 3))),
        single.get_weights(),
    )


def case_activation_layers_and_names():
    x = _normal(3, 2, 3)
    named = {
        name: layers.Activation(name)(x)
        for name in "relu sigmoid softmax softplus elu gelu swish linear".split()
    }
    return named, [
        _through(layer, x)
        for layer in (layers.ReLU(), layers.LeakyReLU(), layers.LeakyReLU(0.1), layers.Softmax())
    ]


def case_initializers():
    def kernel(initializer):
        layer = layers.Dense(50, kernel_initializer=initializer)
        layer.build((None, 70))
        return layer.kernel.numpy()

    default = layers.Dense(50)
    default.build((None, 70))
    glorot, he, orthogonal = default.kernel.numpy(), kernel("he_normal"), kernel("orthogonal")
    small = kernel(tf.keras.initializers.RandomNormal(stddev=0.02))
    assert (
        0.95 < np.abs(glorot).max() / np.sqrt(6 / 120) <= 1.001 and not default.bias.numpy().any()
    )
    assert 0.9 < he.std() / np.sqrt(2 / 70) < 1.1 and 0.9 < small.std() / 0.02 < 1.1
    assert np.allclose(orthogonal.T @ orthogonal, np.eye(50), atol=1e-3)
    return kernel("ones")[0, :2], kernel(tf.keras.initializers.Constant(0.25))[0, :2]


def case_conv2d():
    image = _normal(4, 1, 4, 5, 2)
    return (
        _through(layers.Conv2D(2, 3, activation="relu"), image),
        _through(
            layers.Conv2D(filters=1, kernel_size=(3, 2), strides=2, padding="same", use_bias=False),
            image,
        ),
        _through(layers.Conv2D(1, 2, padding="same", dilation_rate=2), image),
    )


def case_conv2d_transpose_and_causal_conv1d():
    return (
        _through(layers.Conv2DTranspose(1, 3, strides=2, padding="same"), _normal(5, 1, 2, 2, 2)),
        _through(layers.Conv1D(2, 2, padding="causal", dilation_rate=2), _normal(6, 1, 5, 2)),
    )


def case_pooling():
    image = _normal(7, 1, 5, 4, 2)
    pools = (
        layers.MaxPooling2D(),
        layers.MaxPool2D(pool_size=3, strides=2, padding="same"),
        layers.AveragePooling2D(2, padding="same"),
        layers.GlobalAveragePooling2D(),
    )
    return [_through(pool, image) for pool in pools], _through(
        layers.GlobalAveragePooling1D(), image[0, :2]
    )


def case_flatten_and_reshape():
    x = _normal(8, 2, 2, 3, 2)
    return (
        _through(layers.Flatten(), x),
        _through(layers.Reshape((-1, 4)), x),
        layers.Lambda(lambda t: t[:, 0, 0] * 2.0)(x),
    )


def case_embedding():
    embedding = layers.Embedding(input_dim=5, output_dim=3)
    tokens = np.array([[4, 1, 1], [0, 4, 1]])
    embedding(tokens)
    embedding.set_weights([_normal(9, 5, 3)])
    with tf.GradientTape() as tape:
        vectors = embedding(tokens)
        loss = tf.reduce_sum(tf.sin(vectors))
    return vectors, tape.gradient(loss, embedding.trainable_variables), embedding.embeddings[1]


def case_layer_normalization():
    x = 0.1 * _normal(10, 2, 2, 4)
    return (
        _through(layers.LayerNormalization(), x),
        _through(layers.LayerNormalization(epsilon=1e-6, center=False), x),
        _through(layers.LayerNormalization(axis=[1, 2]), x),
    )


def case_batch_normalization_training_then_inference():
    norm = layers.BatchNormalization()
    training = _through(norm, 2.0 + _normal(11, 4, 3), training=True)
    after_one_batch = norm.get_weights()
    return (
        training,
        after_one_batch,
        _through(norm, _normal(12, 2, 3), training=False),
        norm.non_trainable_weights,
    )


def case_batch_normalization_of_images_and_when_frozen():
    norm = layers.BatchNormalization(momentum=0.5, epsilon=1e-5)
    for seed in range(3):
        y = norm(1.0 + 2.0 * _normal(seed, 2, 2, 2, 2), training=True)
    moving = [norm.moving_mean.numpy(), norm.moving_variance.numpy()]
    norm.trainable = False
    frozen = norm(_normal(13, 1, 2, 2, 2), training=True)
    return y, moving, frozen, norm.moving_mean, len(norm.trainable_variables)


def case_dropout():
    dropout, x = layers.Dropout(0.25), tf.ones((50, 80))
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = dropout(x, training=True)
    kept = y.numpy() != 0
    assert 0.7 < kept.mean() < 0.8 and np.allclose(y.numpy()[kept], 1 / 0.75)
    assert np.allclose(tape.gradient(y, x).numpy(), y.numpy())

    @tf.function
    def step():
        return dropout(x, training=True)

    assert (step().numpy() != step().numpy()).any()
    return _through(dropout, _normal(14, 2, 3)), _through(
        dropout, _normal(14, 2, 3), training=False
    )


def case_multi_head_attention_causal():
    attention, x = (
        layers.MultiHeadAttention(num_heads=2, key_dim=2),
        tf.constant(_normal(15, 2, 3, 4)),
    )
    attention(x, x)
    _randomise(attention, 16)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y, scores = attention(x, x, use_causal_mask=True, return_attention_scores=True)
        loss = tf.reduce_mean(y**2)
    return y, scores, tape.gradient(loss, [x] + attention.trainable_variables)


def case_multi_head_attention_across_sequences_with_a_mask():
    attention = layers.MultiHeadAttention(2, key_dim=3, value_dim=2, use_bias=False)
    query, key, value = _normal(17, 2, 2, 3), _normal(18, 2, 4, 2), _normal(19, 2, 4, 5)
    mask = np.array([[[True, True, False, False]], [[True, True, True, False]]]).repeat(2, axis=1)
    attention(query, value, key)
    _randomise(attention, 20)
    with tf.GradientTape() as tape:
        y = attention(query=query, value=value, key=key, attention_mask=mask)
        loss = tf.reduce_mean(y**2)
    return y, tape.gradient(loss, attention.trainable_variables)


# Composition


def case_sequential():
    model = tf.keras.Sequential(
        [tf.keras.Input(shape=(3,)), layers.Dense(4, activation="relu", name="hidden")]
    )
    model.add(layers.BatchNormalization())
    model.add(layers.Dense(2))
    shapes = [list(w.shape) for w in model.weights]
    lazy = tf.keras.models.Sequential([layers.Dense(2), layers.Dense(1)])
    declared = tf.keras.Sequential([layers.Dense(2, input_shape=(3,)), layers.Dense(1)])
    return (
        shapes,
        [model.count_params(), len(model.layers), len(lazy.weights), len(declared.weights)],
        model.get_layer("hidden") is model.layers[0],
        _through(model, _normal(21, 4, 3), training=False),
        _error(lambda: model(tf.ones((1, 5)))),
        _error(lambda: model.set_weights([np.zeros(2)])),
    )


def case_subclassed_layer_builds_once():
    built_for = []

    class Gate(layers.Layer):
        def __init__(self, units, **kwargs):
            super().__init__(**kwargs)
            self.units = units

        def build(self, input_shape):
            built_for.append(list(input_shape))
            self.total = self.add_weight(
                name="total", shape=(), initializer="zeros", trainable=False
            )
            self.w = self.add_weight(
                name="w", shape=(input_shape[-1], self.units), initializer="glorot_uniform"
            )
            self.b = self.add_weight(
                name="b", shape=(self.units,), initializer=tf.zeros_initializer()
            )

        def call(self, inputs):
            self.total.assign_add(tf.reduce_sum(inputs))
            return tf.sigmoid(tf.matmul(inputs, self.w) + self.b)

    gate = Gate(2, name="gate")
    before = [gate.built, len(gate.weights)]
    result = _through(gate, _normal(22, 2, 3))
    return before, result, built_for, gate.built, gate.name, gate.get_weights()


def case_subclassed_model_tracks_sublayers_in_creation_order():
    class Net(tf.keras.Model):
        def __init__(self):
            super().__init__()
            self.stem = layers.Dense(3)
            self.blocks = []
            for width in (4, 3):
                self.blocks.append(layers.Dense(width, activation="tanh"))
            self.heads = {"value": layers.Dense(1), "policy": layers.Dense(2)}
            self.shared = self.stem
            self.gain = self.add_weight(shape=(), initializer="ones")

        def call(self, x):
            h = self.stem(x)
            for block in self.blocks:
                h = block(h)
            h = self.shared(h) * self.gain
            return tf.concat([self.heads["value"](h), self.heads["policy"](h)], axis=-1)

    net = Net()
    result = _through(net, _normal(23, 2, 3))
    net.blocks[0].trainable = False
    return (
        result,
        [list(v.shape) for v in net.trainable_variables],
        len(net.non_trainable_variables),
    )


def case_training_flag_reaches_nested_layers():
    class Probe(layers.Layer):
        def call(self, x, training=False):
            return x + (100.0 if training else 1.0)

    class Silent(tf.keras.Model):
        def __init__(self):
            super().__init__()
            self.inner = tf.keras.Sequential([Probe()])
            self.pinned = Probe()

        def call(self, x):
            return self.inner(x), self.pinned(x, training=False)

    model, x = Silent(), tf.zeros((1, 1))
    return model(x), model(x, training=True), model(x, training=False), model(x)


def case_regularizers_and_add_loss():
    class Sparse(layers.Layer):
        def call(self, x):
            self.add_loss(0.1 * tf.reduce_sum(tf.abs(x)))
            return x

    model = tf.keras.Sequential(
        [
            layers.Dense(3, kernel_regularizer=tf.keras.regularizers.l2(0.05)),
            Sparse(),
            layers.Dense(1, bias_regularizer=tf.keras.regularizers.L1(0.2)),
        ]
    )
    x = _normal(24, 2, 2)
    model(x)
    _randomise(model, 42)
    results = []
    for scale in (1.0, 2.0):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(scale * x) ** 2) + tf.add_n(model.losses)
        results.append((len(model.losses), loss, tape.gradient(loss, model.trainable_variables)))
    return results


# Losses and metrics


def _scored(loss, truth, prediction, **options):
    prediction = tf.constant(prediction)
    with tf.GradientTape() as tape:
        tape.watch(prediction)
        value = loss(truth, prediction, **options)
    return value, tape.gradient(value, prediction)


def case_regression_losses():
    truth, prediction = _normal(26, 3, 2).astype(np.float64), 2.0 * _normal(27, 3, 2)
    table = {
        "squared": losses.MeanSquaredError(),
        "absolute": losses.MeanAbsoluteError(),
        "huber": losses.Huber(delta=0.5),
        "summed": losses.MeanSquaredError(reduction="sum"),
        "per example": losses.MeanSquaredError(reduction="none"),
        "function": losses.MSE,
    }
    return (
        {name: _scored(loss, truth, prediction) for name, loss in table.items()},
        _scored(
            losses.MeanSquaredError(), truth, prediction, sample_weight=np.array([1.0, 0.0, 3.0])
        ),
        _scored(losses.MeanSquaredError(), truth[:, 0], prediction[:, :1]),
    )


def case_categorical_losses():
    labels, logits = np.array([2, 0, 1]), _normal(28, 3, 3)
    one_hot = np.eye(3, dtype=np.float32)[labels]

    def after_softmax(loss):
        return lambda truth, z: loss(truth, tf.nn.softmax(z))

    return (
        _scored(losses.SparseCategoricalCrossentropy(from_logits=True), labels, logits),
        _scored(
            losses.SparseCategoricalCrossentropy(from_logits=True, reduction="none"),
            labels[:, None],
            logits,
        ),
        _scored(after_softmax(losses.SparseCategoricalCrossentropy()), labels, logits),
        _scored(
            losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1), one_hot, logits
        ),
        _scored(after_softmax(losses.categorical_crossentropy), one_hot, logits),
        _scored(losses.sparse_categorical_crossentropy, labels, logits, from_logits=True),
        _scored(after_softmax(losses.KLDivergence()), 0.7 * one_hot + 0.1, logits),
    )


def case_binary_losses():
    labels, logits = np.array([[1, 0], [0, 0], [1, 1]]), _normal(29, 3, 2)
    probabilities = 1 / (1 + np.exp(-logits))
    return (
        _scored(losses.BinaryCrossentropy(from_logits=True), labels, logits),
        _scored(losses.BinaryCrossentropy(), labels, probabilities),
        _scored(losses.binary_crossentropy, labels, probabilities),
    )


def case_metrics_accumulate_and_reset():
    mean, sparse, binary = (
        metrics.Mean(name="loss"),
        metrics.SparseCategoricalAccuracy(),
        metrics.BinaryAccuracy(),
    )
    dense, absolute = metrics.CategoricalAccuracy(), metrics.MeanAbsoluteError()
    every = (mean, sparse, binary, dense, absolute)

    @tf.function
    def observe(labels, logits):
        mean(logits)
        sparse.update_state(labels, logits)
        dense.update_state(tf.one_hot(labels, 3), logits)
        binary.update_state(tf.one_hot(labels, 3), tf.sigmoid(logits))
        absolute.update_state(tf.one_hot(labels, 3), logits)

    history = [[m.result() for m in every]]
    for seed, size in ((30, 5), (31, 2), (32, 5)):
        observe(np.arange(size) % 3, _normal(seed, size, 3))
        history.append([m.result() for m in every])
    mean.reset_state()
    mean.update_state([1.0, 5.0], sample_weight=[3.0, 1.0])
    return history, mean.result(), mean(7.0), mean.name


# Optimizers


def case_sgd():
    return [
        _descend(optimizers.SGD()),
        _descend(optimizers.SGD(0.05, momentum=0.9)),
        _descend(tf.optimizers.SGD(learning_rate=0.05, momentum=0.9, nesterov=True)),
    ]


def case_adam():
    return [
        _descend(optimizers.Adam()),
        _descend(optimizers.Adam(0.1, beta_1=0.5, beta_2=0.9)),
        _descend(optimizers.Adam(0.1, epsilon=0.1)),
        _descend(optimizers.Adam(0.3, beta_2=0.5, amsgrad=True)),
    ]


def case_adamw():
    return _descend(optimizers.AdamW(0.1)), _descend(
        optimizers.AdamW(learning_rate=0.1, weight_decay=0.3)
    )


def case_rmsprop_and_adagrad():
    return [
        _descend(optimizers.RMSprop(0.05)),
        _descend(optimizers.RMSprop(0.02, rho=0.8, momentum=0.5, epsilon=0.1)),
        _descend(optimizers.RMSprop(0.02, centered=True)),
        _descend(optimizers.Adagrad(0.1)),
    ]


def case_optimizer_clipping():
    return {
        option: _descend(optimizers.SGD(0.1, **{option: 1.5}))
        for option in ("clipnorm", "clipvalue", "global_clipnorm")
    }


def case_learning_rate_changed_between_steps():
    w, optimizer = tf.Variable([1.0, -2.0]), optimizers.SGD(0.1, momentum=0.9)

    @tf.function
    def step():
        optimizer.apply_gradients([(2.0 * w, w)])

    def advance():
        step()
        return w.numpy(), float(optimizer.learning_rate.numpy()), int(optimizer.iterations.numpy())

    first = advance()
    optimizer.learning_rate.assign(0.01)
    second = advance()
    optimizer.learning_rate = 0.2
    return first, second, advance()


def case_schedules():
    schedules = optimizers.schedules

    class Warmup(schedules.LearningRateSchedule):
        def __call__(self, step):
            step = tf.cast(step, tf.float32) + 1.0
            return 0.1 * tf.minimum(tf.math.rsqrt(step), step * 3.0**-1.5)

    table = {
        "exponential": schedules.ExponentialDecay(0.1, decay_steps=2, decay_rate=0.5),
        "staircase": schedules.ExponentialDecay(0.1, 2, 0.5, staircase=True),
        "piecewise": schedules.PiecewiseConstantDecay([1, 3], [0.1, 0.05, 0.01]),
        "polynomial": schedules.PolynomialDecay(0.1, 4, end_learning_rate=0.01, power=2.0),
        "cosine": schedules.CosineDecay(0.1, 4, alpha=0.1),
        "cosine with warmup": schedules.CosineDecay(0.0, 3, warmup_target=0.1, warmup_steps=2),
        "custom": Warmup(),
    }
    return {
        name: ([float(s(step)) for step in range(6)], _descend(optimizers.SGD(s)))
        for name, s in table.items()
    }


def case_optimizer_skips_missing_gradients():
    a, b, stranger = tf.Variable(1.0), tf.Variable(1.0), tf.Variable(1.0)
    optimizer = optimizers.Adam(0.1)
    optimizer.apply_gradients([(tf.constant(2.0), a), (None, b)])
    optimizer.apply_gradients([(tf.constant(1.0), a), (tf.constant(1.0), b)])
    return (
        a,
        b,
        _error(lambda: optimizer.apply_gradients([(None, a), (None, b)])),
        _error(lambda: optimizer.apply_gradients([(tf.constant(1.0), stranger)])),
    )


# Adam's bias correction loses digits in float32: correct versions differ by about 1e-5 a step.
case_adam.slack = 3
case_adamw.slack = 3
