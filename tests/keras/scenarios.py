"""Programs that run on both cutape and TensorFlow. Each takes the module to use as `tf`.

What real Keras returns is kept in reference.json. To write that again, with TensorFlow installed:

    python -m tests.keras.scenarios
"""

import json
import warnings
from pathlib import Path

import numpy as np

REFERENCE = Path(__file__).with_name("reference.json")
SCENARIOS = {}
TOKENS = np.array([[3, 1, 0, 0], [0, 2, 0, 4]], np.int32)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def table(prefix, run, **rows):
    for name, row in rows.items():
        SCENARIOS[f"{prefix}_{name}"] = lambda tf, row=row: run(tf, row)


def describe(value):
    """Each leaf as its dtype, its shape and its elements."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, (list, tuple)):
        return [leaf for item in value for leaf in describe(item)]
    if value is None or isinstance(value, str):
        return [value]
    array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
    elements = [float(f"{x:.7g}") for x in array.astype(np.float64).ravel()]
    return [[array.dtype.name, list(array.shape), elements]]


def through(tf, layer, *inputs, **options):
    """The outputs, the gradients for float inputs and the weights, and the statistics."""
    inputs = tf.nest.map_structure(tf.constant, inputs)
    layer(*inputs, **options)
    for i, weight in enumerate(layer.weights):
        values = 0.5 * normal(*weight.shape, seed=i)
        weight.assign(values if weight.trainable else np.abs(values))
    sources = [x for x in tf.nest.flatten(inputs) if x.dtype.is_floating]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        outputs = tf.nest.flatten(layer(*inputs, **options))
        terms = [tf.cast(y, tf.float32) * normal(*y.shape, seed=9) for y in outputs]
        loss = tf.add_n([tf.reduce_sum(term) for term in terms] + layer.losses)
    gradients = tape.gradient(loss, sources + layer.trainable_weights)
    dense = [g if g is None else tf.convert_to_tensor(g) for g in gradients]
    return outputs, dense, layer.losses, layer.non_trainable_weights


IMAGE, STEPS, ROWS = normal(2, 4, 3, 2), normal(2, 4, 2), normal(3, 4)
PADDED = TOKENS != 0


def one_layer(tf, row):
    name, arguments, *rest = row
    inputs = [x for x in rest if not isinstance(x, dict)]
    options = rest[-1] if isinstance(rest[-1], dict) else {}
    options = {k: tf.constant(x) if isinstance(x, np.ndarray) else x for k, x in options.items()}
    return through(tf, getattr(tf.keras.layers, name)(**arguments), *inputs, **options)


TRAINING = {"training": True}
SEQUENCES = {"units": 2, "return_sequences": True, "return_state": True}
HEADS = {"num_heads": 2, "key_dim": 2}
WINDOW = {"filters": 2, "kernel_size": 2}
table(
    "layer",
    one_layer,
    dense=("Dense", {"units": 2, "activation": "tanh"}, STEPS),
    dense_integers=("Dense", {"units": 2, "use_bias": False}, TOKENS),
    dense_penalties=(
        "Dense",
        {"units": 2, "kernel_regularizer": "l1", "activity_regularizer": "l2"},
        ROWS,
    ),
    embedding=("Embedding", {"input_dim": 5, "output_dim": 2}, TOKENS),
    conv1d=("Conv1D", WINDOW | {"strides": 2, "padding": "same"}, STEPS),
    conv1d_causal=("Conv1D", WINDOW | {"padding": "causal", "dilation_rate": 2}, STEPS),
    conv2d=("Conv2D", WINDOW | {"strides": (2, 1), "padding": "same"}, IMAGE),
    conv2d_groups=("Conv2D", WINDOW | {"groups": 2}, IMAGE),
    transpose_same=("Conv2DTranspose", WINDOW | {"strides": (1, 2), "padding": "same"}, IMAGE),
    transpose_gaps=("Conv2DTranspose", WINDOW | {"strides": 3}, IMAGE[:1, :2, :2]),
    transpose_padded=(
        "Conv2DTranspose",
        {"filters": 1, "kernel_size": 3, "strides": 2, "padding": "same", "output_padding": (0, 1)},
        IMAGE[:1],
    ),
    depthwise=("DepthwiseConv2D", {"kernel_size": 2, "depth_multiplier": 2}, IMAGE),
    depthwise_strided=(
        "DepthwiseConv2D",
        {"kernel_size": 3, "strides": 2, "padding": "same", "activation": "relu"},
        IMAGE,
    ),
    depthwise_dilated=("DepthwiseConv2D", {"kernel_size": 2, "dilation_rate": 2}, IMAGE),
    max_pool=("MaxPool2D", {}, IMAGE),
    max_pooling=("MaxPooling2D", {"pool_size": 3, "strides": 2, "padding": "same"}, IMAGE),
    average_pooling=("AveragePooling2D", {"pool_size": 2, "padding": "same"}, IMAGE),
    global_1d=("GlobalAveragePooling1D", {}, STEPS),
    global_1d_masked=("GlobalAveragePooling1D", {"keepdims": True}, STEPS, {"mask": PADDED}),
    global_2d=("GlobalAveragePooling2D", {"keepdims": True}, IMAGE),
    upsampling=("UpSampling2D", {"size": (1, 2)}, IMAGE[:1]),
    upsampling_bilinear=("UpSampling2D", {"interpolation": "bilinear"}, IMAGE[:1, :2]),
    zero_padding=("ZeroPadding2D", {"padding": ((1, 0), (0, 2))}, IMAGE[:1]),
    batch_norm=("BatchNormalization", {"momentum": 0.6}, IMAGE, TRAINING),
    batch_norm_inference=("BatchNormalization", {"center": False}, ROWS),
    batch_norm_axis=("BatchNormalization", {"axis": 1, "scale": False}, STEPS, TRAINING),
    batch_norm_masked=("BatchNormalization", {}, STEPS, TRAINING | {"mask": PADDED}),
    layer_norm=("LayerNormalization", {}, ROWS),
    layer_norm_trailing=("LayerNormalization", {"axis": [1, 2]}, STEPS),
    layer_norm_middle=("LayerNormalization", {"axis": 1, "epsilon": 0.1}, STEPS),
    group_norm=("GroupNormalization", {"groups": 2}, normal(2, 2, 2, 4)),
    group_norm_instance=("GroupNormalization", {"groups": -1, "center": False}, STEPS),
    group_norm_axis=("GroupNormalization", {"groups": 2, "axis": 1}, STEPS),
    attention=("MultiHeadAttention", HEADS, STEPS, normal(2, 3, 3), normal(2, 3, 1)),
    attention_causal=(
        "MultiHeadAttention",
        HEADS | {"value_dim": 1, "output_shape": (1, 3)},
        STEPS,
        STEPS,
        {"use_causal_mask": True},
    ),
    attention_masked=(
        "MultiHeadAttention",
        HEADS,
        STEPS,
        STEPS,
        {"attention_mask": PADDED[:, None] & PADDED[..., None], "return_attention_scores": True},
    ),
    attention_shared_mask=(
        "MultiHeadAttention",
        HEADS,
        STEPS,
        STEPS,
        {"attention_mask": np.tri(4, dtype=bool).T},
    ),
    attention_images=("MultiHeadAttention", HEADS, IMAGE[:1, :2], IMAGE[1:, :3]),
    lstm=("LSTM", {"units": 2}, STEPS),
    lstm_backwards=("LSTM", SEQUENCES | {"go_backwards": True, "use_bias": False}, STEPS),
    lstm_masked=("LSTM", SEQUENCES, STEPS, {"mask": PADDED}),
    lstm_initial=("LSTM", SEQUENCES | {"activation": "relu"}, STEPS, [ROWS[:2, :2], ROWS[:2, 2:]]),
    gru=("GRU", SEQUENCES, STEPS, ROWS[:2, :2]),
    gru_reset_before=("GRU", {"units": 2, "reset_after": False}, STEPS),
    gru_masked=("GRU", {"units": 2, "use_bias": False}, STEPS, {"mask": PADDED}),
    gru_zeroed=("GRU", SEQUENCES | {"zero_output_for_mask": True}, STEPS, {"mask": PADDED}),
    dropout_at_inference=("Dropout", {"rate": 0.5}, ROWS),
    activation=("Activation", {"activation": "swish"}, ROWS),
    relu=("ReLU", {"max_value": 0.5, "negative_slope": 0.1, "threshold": 0.2}, ROWS),
    leaky_relu=("LeakyReLU", {}, ROWS),
    softmax=("Softmax", {"axis": (1, 2)}, STEPS),
    softmax_masked=("Softmax", {}, ROWS[:2], {"mask": PADDED}),
    flatten=("Flatten", {}, STEPS),
    flatten_vector=("Flatten", {}, ROWS[0]),
    reshape=("Reshape", {"target_shape": (-1, 4)}, STEPS),
    function=("Lambda", {"function": lambda x, k: x * k, "arguments": {"k": 3.0}}, ROWS),
    add=("Add", {}, [STEPS, STEPS**2, ROWS[:2, :2]]),
    concatenate=("Concatenate", {"axis": 1}, [STEPS, STEPS[:, :1]]),
)


@scenario
def activations(tf):
    x, module = tf.constant([[-2.0, -0.5, 0.0, 0.5, 6.0, 7.0]]), tf.keras.activations
    names = "linear relu relu6 leaky_relu elu selu gelu silu softplus tanh exponential sigmoid"
    functions = [module.get(name) for name in (*names.split(), "softmax", "log_softmax")]
    functions += [
        lambda x: module.relu(x, negative_slope=0.5),
        lambda x: module.relu(x, max_value=0.5),
        lambda x: module.relu(x, threshold=0.5),
        lambda x: module.gelu(x, approximate=True),
        lambda x: module.elu(x, alpha=0.5),
    ]
    return [through(tf, tf.keras.layers.Activation(f), x) for f in functions]


@scenario
def stateful_lstm(tf):
    layer = tf.keras.layers.LSTM(2, stateful=True)
    layer(STEPS)
    layer.set_weights([normal(*w.shape) for w in layer.weights])
    layer.reset_state()
    outputs = [layer(STEPS), layer(STEPS)]
    layer.reset_state()
    return outputs, layer(STEPS)


# Models


def masked(tf, make):
    layers = tf.keras.layers
    tokens = tf.keras.Input((None,), dtype="int32")
    outputs = make(layers, layers.Embedding(5, 2, mask_zero=True)(tokens))
    return through(tf, tf.keras.Model(tokens, outputs), TOKENS, training=True)


table(
    "mask",
    masked,
    recurrent=lambda nn, x: nn.LSTM(2, return_sequences=True)(nn.Dense(2)(x)),
    pooled=lambda nn, x: nn.GlobalAveragePooling1D()(nn.BatchNormalization()(nn.ReLU()(x))),
    attended=lambda nn, x: nn.GlobalAveragePooling1D()(
        nn.LayerNormalization()(nn.MultiHeadAttention(1, 2)(x, x))
    ),
    added=lambda nn, x: nn.Add()([x, nn.Dense(2)(x)]),
    joined=lambda nn, x: nn.GRU(1)(nn.Concatenate()([x, nn.Dense(1)(x)])),
    dropped_by_operators=lambda nn, x: nn.GRU(1)(x * 2.0),
)


@scenario
def mask_reaches_losses_and_metrics(tf):
    keras = tf.keras
    model = keras.Sequential([keras.layers.Embedding(5, 2, mask_zero=True), keras.layers.Dense(5)])
    through(tf, model, TOKENS)
    logits, labels, weights = model(TOKENS), TOKENS[::-1].copy(), np.abs(ROWS[:2])
    results = []
    for reduction in ("sum_over_batch_size", "mean_with_sample_weight", "sum", "none"):
        loss = keras.losses.SparseCategoricalCrossentropy(True, reduction=reduction)
        results += [loss(labels, logits), loss(labels, logits, weights)]
    metric = keras.metrics.SparseTopKCategoricalAccuracy(3)
    return results, metric(labels, logits), metric(labels, logits, weights)


@scenario
def functional_branches(tf):
    nn = tf.keras.layers
    a, b = tf.keras.Input((4,), name="a"), tf.keras.Input((None, 2), name="b")
    shared = nn.Dense(2, name="shared")
    side = nn.Dense(3, name="side")(a)
    deep = nn.Dense(4, name="deep")(nn.GRU(2, name="gru")(b))
    joined = nn.Concatenate(name="join")([shared(a), side, shared(deep) * 2.0 + a[:, :2]])
    outputs = {"y": nn.Dense(1, name="y")(joined), "steps": nn.Conv1D(1, 2, name="conv")(b)}
    model = tf.keras.Model([a, b], outputs)
    shapes = [str(tuple(x.shape)) for x in model.outputs], [x.name for x in model.layers]
    paths = [w.path for w in model.weights if "gru" not in w.path]
    result = through(tf, model, [ROWS[:2], STEPS])
    inner = tf.keras.Model(model.get_layer("a").output, [model.get_layer("side").output])
    ends = str((inner.input_shape, inner.output_shape, tf.is_tensor(inner(ROWS))))
    return shapes, ends, paths, result, model({"b": STEPS, "a": ROWS[:2]}), inner(ROWS)


@scenario
def functional_nested_and_frozen(tf):
    nn = tf.keras.layers
    base = tf.keras.Sequential(
        [nn.InputLayer((4,)), nn.Dense(3), nn.BatchNormalization(), nn.Dropout(0.5)]
    )
    x = tf.keras.Input((4,))
    model = tf.keras.Model(x, nn.Dense(1)(base(x, training=False)))
    result = through(tf, model, ROWS)
    base.trainable = False
    frozen = [len(model.trainable_weights), len(model.non_trainable_weights)]
    base.trainable = True
    return result, frozen, len(model.trainable_weights), model.count_params()


@scenario
def subclass_orders_weights_as_they_joined(tf):
    nn = tf.keras.layers

    class Net(tf.keras.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.norms, self.heads = [], [], {}
            for width in (3, 2):
                self.dense.append(nn.Dense(width))
                self.norms.append(nn.LayerNormalization())
            self.heads["z"], self.heads["a"] = nn.Dense(1), nn.Dense(4)
            self.gain = self.add_weight(shape=(1,), initializer="ones")

        def call(self, x):
            for dense, norm in zip(self.dense, self.norms, strict=True):
                x = norm(dense(x))
            return self.heads["a"](x) + self.heads["z"](x) * self.gain

    return through(tf, Net(), ROWS)


def mixed(tf, policy):
    keras, nn = tf.keras, tf.keras.layers

    class Gain(nn.Layer):
        def build(self, shape):
            self.gain = self.add_weight(shape=shape[-1:], initializer="ones")

        def call(self, x):
            return x * (1.0 + self.gain)

    keras.mixed_precision.set_global_policy(policy)
    try:
        tokens = keras.Input((4,), dtype="int32")
        x = Gain()(nn.Embedding(5, 4)(tokens))
        x = nn.LayerNormalization()(nn.Add()([x, nn.MultiHeadAttention(2, 2)(x, x)]))
        x = nn.Dense(3, "tanh", kernel_regularizer="l2")(nn.BatchNormalization()(x))
        model = keras.Model(tokens, [nn.GRU(2)(x), nn.Dense(1, dtype="float32")(x)])
    finally:
        keras.mixed_precision.set_global_policy("float32")
    return through(tf, model, TOKENS)


table("mixed", mixed, float16="mixed_float16", bfloat16="mixed_bfloat16")

# Losses and metrics

LOGITS, LABELS = 2 * normal(3, 4, seed=1), np.array([2, 0, 3])
ONE_HOT, WEIGHTS = np.eye(4, dtype=np.float32)[LABELS], np.array([1.0, 0.0, 3.0], np.float32)
CHANCES = 1 / (1 + np.exp(-LOGITS))
FROM_LOGITS = {"from_logits": True}


def scored(tf, row):
    name, arguments, truth, prediction = row
    loss, prediction = getattr(tf.keras.losses, name), tf.constant(prediction)
    with tf.GradientTape() as tape:
        tape.watch(prediction)
        if isinstance(loss, type):
            values = [loss(**arguments)(truth, prediction, w) for w in (None, WEIGHTS, 0.5)]
        else:
            values = [loss(truth, prediction, **arguments)]
    return values, tape.gradient(values, prediction)


table(
    "loss",
    scored,
    squared=("MeanSquaredError", {}, ROWS, LOGITS),
    squared_column=("MeanSquaredError", {"reduction": None}, ROWS[:, 0], LOGITS[:, :1]),
    absolute=("MeanAbsoluteError", {"reduction": "sum"}, ROWS, LOGITS),
    huber=("Huber", {"delta": 0.7, "reduction": "mean"}, ROWS, LOGITS),
    kl=("KLDivergence", {}, ONE_HOT, CHANCES),
    binary=("BinaryCrossentropy", {"label_smoothing": 0.2}, ONE_HOT, CHANCES),
    binary_logits=("BinaryCrossentropy", FROM_LOGITS, ONE_HOT[:, 0], LOGITS[:, :1]),
    binary_saturated=("BinaryCrossentropy", {}, ONE_HOT, np.round(CHANCES)),
    categorical=("CategoricalCrossentropy", {"label_smoothing": 0.1}, ONE_HOT, CHANCES),
    categorical_axis=("CategoricalCrossentropy", FROM_LOGITS | {"axis": 0}, ONE_HOT.T, LOGITS.T),
    sparse=("SparseCategoricalCrossentropy", {}, LABELS[:, None], CHANCES),
    sparse_ignored=(
        "SparseCategoricalCrossentropy",
        FROM_LOGITS | {"ignore_class": -1},
        np.array([2, 1, -1]),
        LOGITS,
    ),
    mse=("MSE", {}, ROWS, LOGITS),
    mae=("MAE", {}, ROWS, LOGITS),
    binary_function=("binary_crossentropy", FROM_LOGITS | {"axis": 0}, ONE_HOT, LOGITS),
    categorical_function=("categorical_crossentropy", {}, ONE_HOT, CHANCES),
    sparse_function=("sparse_categorical_crossentropy", FROM_LOGITS, LABELS * 1.0, LOGITS),
)


@scenario
def loss_after_a_saturated_activation(tf):
    losses, activations, x = tf.keras.losses, tf.keras.activations, tf.constant(30 * LOGITS)
    with tf.GradientTape() as tape:
        tape.watch(x)
        values = [
            losses.BinaryCrossentropy()(ONE_HOT, activations.sigmoid(x)),
            losses.CategoricalCrossentropy()(ONE_HOT, tf.keras.layers.Softmax()(x)),
            losses.SparseCategoricalCrossentropy()(LABELS, activations.softmax(x)),
        ]
    return values, tape.gradient(values, x)


@scenario
def loss_subclass(tf):
    class Quartic(tf.keras.losses.Loss):
        def call(self, y_true, y_pred):
            return (y_true - y_pred) ** 4

    weighted = Quartic(reduction="mean_with_sample_weight")
    return Quartic()(ROWS, LOGITS), weighted(ROWS, LOGITS, CHANCES)


def measured(tf, row):
    name, arguments, *data = row
    metric = getattr(tf.keras.metrics, name)(**arguments)
    history = [metric.name, metric.result(), metric(*data), metric(*[x[:1] for x in data])]
    metric.update_state(*data, sample_weight=WEIGHTS[-len(data[0]) :])
    history.append(metric.result())
    metric.reset_state()
    return history, metric(*data, sample_weight=2.0)


table(
    "metric",
    measured,
    mean=("Mean", {}, ROWS),
    absolute=("MeanAbsoluteError", {}, ROWS, LOGITS),
    squared=("MeanSquaredError", {"name": "mse"}, ROWS[:, 0], LOGITS[:, :1]),
    binary=("BinaryAccuracy", {"threshold": 0.7}, ONE_HOT, CHANCES),
    binary_column=("BinaryAccuracy", {}, LABELS % 2, CHANCES[:, :1]),
    categorical=("CategoricalAccuracy", {}, ONE_HOT, LOGITS + 3 * ONE_HOT),
    sparse=("SparseCategoricalAccuracy", {}, LABELS[:, None], LOGITS + 3 * ONE_HOT),
    sparse_steps=("SparseCategoricalAccuracy", {}, TOKENS % 2, STEPS),
    top_k=("SparseTopKCategoricalAccuracy", {"k": 2}, LABELS, np.round(LOGITS / 2)),
)

# Optimizers


def descend(tf, optimizer, overflows=()):
    w = tf.keras.Variable(np.array([[1.0, -2.0], [0.5, 3.0]], np.float32), name="kernel")
    b = tf.keras.Variable(np.array([-1.0, 0.5], np.float32), name="bias")
    path = []
    for step in range(7):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((w - b) ** 2 * [1.0, 0.1]) + tf.reduce_sum(b * b)
            loss = optimizer.scale_loss(loss) * (np.inf if step in overflows else 1.0)
        optimizer.apply_gradients(zip(tape.gradient(loss, [w, b]), [w, b], strict=True))
        path.append(b.numpy())
    optimizer.finalize_variable_values([w, b])
    return np.stack(path), w, b, optimizer.iterations, optimizer.learning_rate


table(
    "optimizer",
    lambda tf, row: descend(tf, getattr(tf.keras.optimizers, row[0])(0.1, **row[1])),
    sgd=("SGD", {}),
    momentum=("SGD", {"momentum": 0.9, "weight_decay": 0.5}),
    nesterov=("SGD", {"momentum": 0.9, "nesterov": True, "clipvalue": 1.0}),
    adam=("Adam", {"clipnorm": 1.0}),
    amsgrad=("Adam", {"amsgrad": True, "beta_1": 0.0, "beta_2": 0.3, "epsilon": 0.1}),
    adamw=("AdamW", {"weight_decay": 0.3, "global_clipnorm": 1.0}),
    rmsprop=("RMSprop", {"loss_scale_factor": 8.0}),
    centered=("RMSprop", {"centered": True, "momentum": 0.5, "rho": 0.8, "epsilon": 0.1}),
    adagrad=("Adagrad", {"initial_accumulator_value": 2.0}),
    averaged=("SGD", {"use_ema": True, "ema_momentum": 0.6}),
    overwritten=("SGD", {"use_ema": True, "ema_momentum": 0.6, "ema_overwrite_frequency": 3}),
    accumulated=("AdamW", {"gradient_accumulation_steps": 3, "clipnorm": 2.0}),
    accumulated_average=(
        "SGD",
        {"gradient_accumulation_steps": 2, "use_ema": True, "ema_overwrite_frequency": 3},
    ),
)


@scenario
def optimizer_spares_variables_from_decay(tf):
    optimizer = tf.keras.optimizers.AdamW(0.1, weight_decay=2.0)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return descend(tf, optimizer)


@scenario
def optimizer_skips_overflows(tf):
    inner = tf.keras.optimizers.AdamW(0.1, clipnorm=1.0)
    optimizer = tf.keras.mixed_precision.LossScaleOptimizer(inner, 1024.0, 2)
    return descend(tf, optimizer, overflows=(0, 4)), optimizer.dynamic_scale, inner.variables


@scenario
def optimizer_subclass(tf):
    class Signs(tf.keras.optimizers.Optimizer):
        def build(self, variables):
            super().build(variables)
            self.totals = [self.add_variable_from_reference(v, "total") for v in variables]

        def update_step(self, gradient, variable, learning_rate):
            total = self.totals[self._get_variable_index(variable)]
            self.assign_add(total, gradient)
            self.assign_sub(variable, learning_rate * tf.sign(total))

    return descend(tf, Signs(0.25))


def scheduled(tf, row):
    schedule = getattr(tf.keras.optimizers.schedules, row[0])(*row[1:-1], **row[-1])
    rates = [float(schedule(step)) for step in range(9)]
    return np.array(rates, np.float32), descend(tf, tf.keras.optimizers.SGD(schedule))


table(
    "schedule",
    scheduled,
    exponential=("ExponentialDecay", 0.1, 2, 0.5, {}),
    staircase=("ExponentialDecay", 0.1, 3, 0.5, {"staircase": True}),
    piecewise=("PiecewiseConstantDecay", [1, 3], [0.1, 0.05, 0.01], {}),
    polynomial=("PolynomialDecay", 0.1, 4, {"power": 0.5}),
    cycle=("PolynomialDecay", 0.1, 3, {"cycle": True}),
    cosine=("CosineDecay", 0.1, 4, {"alpha": 0.1}),
    warmup=("CosineDecay", 0.01, 3, {"warmup_target": 0.1, "warmup_steps": 2}),
)

if __name__ == "__main__":
    import tensorflow

    warnings.simplefilter("ignore")
    lines = [
        f'"{name}": {json.dumps(describe(run(tensorflow)), separators=(",", ":"))}'
        for name, run in SCENARIOS.items()
    ]
    REFERENCE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
