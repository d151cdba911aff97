"""Layers and models: what the comparison with Keras's numbers cannot show."""

import copy
import weakref

import numpy as np
import pytest

import cutape as tf
from cutape import keras
from cutape.keras import layers
from tests.support import HOST_TRIPS, assert_close, count, device_events, normal

X = normal(3, 4)


class Gate(layers.Layer):
    def build(self, input_shape):
        self.built_for = input_shape
        self.calls = self.add_weight(shape=(), initializer="zeros", trainable=False, name="calls")
        self.w = self.add_weight(
            shape=input_shape[-1:], initializer=tf.ones_initializer(), name="w"
        )

    def call(self, x):
        self.calls.assign_add(1)
        return x * self.w


class Probe(layers.Layer):
    def call(self, x, training=False):
        return x + (1.0 if training else 0.0)


class Net(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.blocks = [layers.Dense(3, name="first"), layers.BatchNormalization(name="norm")]
        self.heads = {"out": layers.Dense(2, name="out")}

    def call(self, x):
        return self.heads["out"](self.blocks[1](self.blocks[0](x)))


def functional():
    x = keras.Input((4,))
    return keras.Model(x, layers.Dense(2)(x + layers.Dense(4)(x)))


def sequential():
    return keras.models.Sequential([keras.Input((4,)), layers.Dense(3), layers.Dense(2)])


MODELS = pytest.mark.parametrize("make", [Net, functional, sequential])


def test_a_layer_builds_once_and_names_its_weights():
    gate = Gate(name="gate")
    assert (gate.built, gate.weights) == (False, [])
    gate(X), gate(X)
    gate.build((None, 4))
    assert gate.built_for == (3, 4)
    assert [v.name for v in gate.variables] == ["gate/w:0", "gate/calls:0"]
    assert [v.path for v in gate.trainable_variables] == ["gate/w"]
    assert [float(v) for v in gate.non_trainable_variables] == [2]
    assert isinstance(gate.w, keras.Variable)
    assert gate.count_params() == 5


def test_default_names_count_up():
    first, second = (layers.Conv2DTranspose(1, 1).name for _ in range(2))
    assert first != second
    assert second.rpartition("_")[0] == "conv2d_transpose"


def test_a_failed_build_leaves_no_weights():
    class Picky(layers.Layer):
        def build(self, shape):
            self.add_weight(shape=(1,))
            self.add_weight(shape=shape[-1:])

    layer = Picky()
    with pytest.raises(ValueError, match="fully known shape"):
        layer.build((None,))
    layer.build((2,))
    assert [w.shape for w in layer.weights] == [(1,), (2,)]


def test_plain_variables_and_modules_are_weights_but_metrics_and_optimizers_are_not():
    model, module = sequential(), tf.Module()
    module.inner = tf.Variable(2.0)
    model.extra, model.module = [tf.Variable(1.0)], module
    model.tracker, model.optimizer = keras.metrics.Mean(), keras.optimizers.SGD()
    model.noise = layers.Dropout(0.5, seed=1)
    assert len(model.weights) == len(model.trainable_weights) == 6
    holder = tf.Module()
    holder.a, holder.b = model, model.layers[0]
    assert len(holder.trainable_variables) == 6


def test_freezing_reaches_sublayers_and_thaws_only_what_learned():
    net = Net()
    net(X)
    net.trainable = False
    before = net.get_weights()
    net(X, training=True)
    assert_close(net.get_weights(), before)
    assert (len(net.trainable_weights), len(net.non_trainable_weights)) == (0, 8)
    net.trainable = True
    assert (len(net.trainable_weights), len(net.non_trainable_weights)) == (6, 2)


def test_set_weights_changes_all_or_nothing():
    dense = layers.Dense(2)
    dense.build((None, 4))
    before = dense.get_weights()
    with pytest.raises(ValueError, match=r"bias:0 has shape \(2,\)"):
        dense.set_weights([np.ones((4, 2)), np.ones(3)])
    with pytest.raises(ValueError, match="has 2 weights, but got 1"):
        dense.set_weights([np.ones((4, 2))])
    assert_close(dense.get_weights(), before)
    dense.set_weights([np.ones((4, 2)), [1, 2]])
    assert_close(dense(X), X.sum(1, keepdims=True) + np.array([1, 2]))
    assert_close(dense.kernel, np.ones((4, 2)))


def test_the_training_flag_is_inherited_and_a_sibling_does_not_leak_its_own():
    class Outer(layers.Layer):
        def __init__(self):
            super().__init__()
            self.probe = Probe()

        def call(self, x):
            return self.probe(x, False), self.probe(x), self.probe(x, None)

    outer, x = Outer(), tf.constant(0.0)
    assert_close(outer(x, training=True), [0, 1, 1])
    assert_close(outer(x), [0, 0, 0])


def test_the_training_flag_may_be_a_tensor():
    model = keras.Sequential([layers.BatchNormalization(momentum=0.5), layers.Dropout(0.5)])
    step = tf.function(model, jit_compile=True)
    assert_close(step(X, training=tf.constant(False)), X / np.sqrt(1.001))
    assert not model.layers[0].moving_mean.numpy().any()
    assert (step(X, training=tf.constant(True)).numpy() == 0).any()
    assert_close(model.layers[0].moving_mean, X.mean(0) / 2)


def test_recomputation_inherits_the_training_flag():
    class Thrifty(layers.Layer):
        def __init__(self):
            super().__init__()
            self.dropout = layers.Dropout(0.5)

        def call(self, x):
            return tf.recompute_grad(self.dropout)(x)

    x = tf.ones((4, 8))
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = Thrifty()(x, training=True)
    assert_close(tape.gradient(y, x), y)


def test_losses_last_until_the_next_outermost_call():
    class Penalty(layers.Layer):
        def call(self, x):
            self.add_loss(tf.reduce_sum(x))
            return x

    shared = Penalty()
    dense = layers.Dense(1, kernel_initializer="ones", kernel_regularizer=keras.regularizers.L2(2))
    model = keras.Sequential([keras.Input((4,)), shared, shared, dense])
    assert_close(model.losses, [8])
    model(2 * X), model(X)
    assert_close(model.losses, [X.sum(), X.sum(), 8])
    dense.trainable = False
    assert len(model.losses) == 2


@pytest.mark.parametrize("seed", [None, 3])
def test_dropout(seed):
    layer, x = layers.Dropout(0.25, noise_shape=(None, 1), seed=seed), tf.ones((2000, 2))
    step = tf.function(lambda: layer(x, training=True))
    first, second = step().numpy(), step().numpy()
    assert_close(np.unique(first), [0, 4 / 3])
    assert 0.21 < (first == 0).mean() < 0.29
    assert (first[:, 0] == first[:, 1]).all()
    assert (first != second).any()
    tf.random.set_seed(0 if seed is None else 99)
    assert_close(layers.Dropout(0.25, (None, 1), seed)(x, training=True), first)


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.LSTM(2, dropout=0.5),
        lambda: layers.GRU(2, recurrent_dropout=0.5, seed=1),
        lambda: layers.MultiHeadAttention(2, 2, dropout=0.5),
    ],
)
def test_inner_dropout_acts_only_in_training(make):
    layer = make()
    inputs = [normal(2, 4, 2)] * (2 if isinstance(layer, layers.MultiHeadAttention) else 1)
    assert_close(layer(*inputs), layer(*inputs, training=False))
    assert not np.allclose(layer(*inputs), layer(*inputs, training=True))


def test_default_starting_values():
    lstm, attention = layers.LSTM(2), layers.MultiHeadAttention(8, 8)
    lstm.build((None, None, 3))
    attention.build((None, None, 64), (None, None, 64))
    assert_close(lstm.bias, [0, 0, 1, 1, 0, 0, 0, 0])
    assert_close(lstm.recurrent_kernel.numpy() @ lstm.recurrent_kernel.numpy().T, np.eye(2))
    for kernel in attention.get_weights()[::2]:
        assert np.abs(kernel).max() == pytest.approx(np.sqrt(6 / 128), rel=0.01)
    assert_close(layers.Embedding(3, 4, weights=X).embeddings, X)


@pytest.mark.parametrize("body", ["recurrent", "attention"])
def test_padding_changes_no_result(body):
    """Keras 3.16 loses the mask on the way through each of these."""
    tokens = keras.Input((None,), dtype="int32")
    x = layers.Embedding(5, 2, "random_normal", mask_zero=True)(tokens)
    if body == "recurrent":
        y = layers.GRU(2)(layers.LSTM(2, return_sequences=True)(x))
    else:
        x = layers.Add()([x, layers.MultiHeadAttention(1, 2)(x, x)])
        y = layers.GlobalAveragePooling1D()(x)
    model = keras.Model(tokens, y)
    assert_close(tf.function(model)(np.array([[3, 1, 0, 0]])), model(np.array([[3, 1]])))


def test_an_empty_batch_leaves_the_moving_statistics_alone():
    layer = layers.BatchNormalization()
    layer(X[:0], training=True)
    assert_close(layer.non_trainable_weights, [np.zeros(4), np.ones(4)])


def test_a_layer_that_drops_a_mask_says_so():
    x = layers.Embedding(5, 2, mask_zero=True)(np.array([[1, 0]]))
    with pytest.warns(UserWarning, match="drops the mask"):
        layers.Flatten()(x)


# Models


def test_sequential_builds_as_soon_as_it_knows_its_input():
    model = keras.Sequential([layers.Dense(3, input_shape=(4,), name="hidden")], name="net")
    model.add(layers.Dense(1))
    assert model.count_params() == 19
    assert model.outputs[0].shape == (None, 1)
    assert model.get_layer("hidden") is model.get_layer(index=0) is model.layers[0]
    assert model.weights[0].path == "net/hidden/kernel"
    features = keras.Model(model.inputs, model.get_layer("hidden").output)
    assert_close(features(X), model.layers[0](X))


@pytest.mark.parametrize("make", [Net, lambda: keras.Sequential([Gate(), layers.Dense(2)])])
def test_build_makes_every_weight_and_runs_nothing(make):
    built, called = make(), make()
    built.build((None, 4))
    called(X)
    assert built.count_params() == called.count_params()
    assert not built.non_trainable_weights[0].numpy().any()


def test_placeholders_keep_unknown_sizes():
    class Positions(layers.Layer):
        def call(self, x):
            return x + tf.zeros((10, 4))[: tf.shape(x)[1]]

    class Opaque(layers.Layer):
        def call(self, x):
            return tf.constant(x.numpy()[:, :1])

        def compute_output_shape(self, shape):
            return shape[0], 1

    image = layers.Conv2D(4, 5, strides=2)(keras.Input((None, 9, 3), batch_size=2))
    assert image.shape == (2, None, 3, 4)
    assert Positions()(keras.Input((None, 4))).shape == (None, None, 4)
    assert Opaque()(keras.Input((4,))).shape == (None, 1)
    assert layers.Lambda(np.sum, output_shape=(7,))(keras.Input((4,))).shape == (None, 7)


def test_a_subclass_may_be_functional():
    class Doubler(keras.Model):
        def __init__(self):
            x = keras.Input((4,))
            super().__init__(inputs=x, outputs=[2 * x, -x[:, 0]], name="doubler")

    assert_close(Doubler()(X), [2 * X, -X[:, 0]])


def test_summary(capsys):
    net = Net(name="net")
    net(X)
    net.summary()
    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert rows[0] == 'Model: "net"'
    assert rows[3:5] == ["first (Dense) (3, 3) 15", "norm (BatchNormalization) (3, 3) 12"]
    assert rows[-3:] == ["Total params: 35", "Trainable params: 29", "Non-trainable params: 6"]
    printed = []
    keras.Sequential([sequential()]).summary(print_fn=printed.append, expand_nested=True)
    assert "(None, 3)" in printed[0]


@MODELS
def test_a_copy_has_weights_of_its_own(make):
    model = make()
    before = model(X)
    twin = copy.deepcopy(model)
    assert_close(twin.get_weights(), model.get_weights())
    model.set_weights([0 * w for w in model.get_weights()])
    assert_close(twin(X), before)


def test_depth_is_not_limited_by_recursion():
    model = keras.Sequential([keras.Input((4,)), *[Probe() for _ in range(300)]])
    for deep in (model, keras.Model(model.input, model.output)):
        assert_close(copy.deepcopy(deep)(X, training=False), X)


@MODELS
@pytest.mark.usefixtures("_without_collector")
def test_a_dropped_model_frees_its_weights_at_once(make):
    model = make()
    model(X)
    weights = list(map(weakref.ref, model.weights))
    del model
    assert [w() for w in weights] == [None] * len(weights)


@MODELS
def test_weights_are_saved_and_loaded_whatever_the_layers_are_called(make, tmp_path):
    pytest.importorskip("safetensors")
    first, second = make(), make()
    first(X), second(X)
    first.save_weights(tmp_path / "model.weights.safetensors")
    second.load_weights(tmp_path / "model.weights.safetensors")
    assert_close(second(X), first(X))


def test_a_waiting_checkpoint_is_loaded_before_the_first_use():
    gate = Gate()
    gate._on_built = lambda: gate._checkpoint_children()["w"].assign(tf.fill((4,), 2.0))
    assert_close(tf.function(gate)(X), 2 * X)


def built(layer, *shape):
    layer.build((None, *shape))
    return layer


def disconnected():
    return keras.Model(keras.Input((1,)), layers.Dense(1)(keras.Input((1,), name="other")))


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: layers.Dense(0), ValueError, "units must be a positive integer"),
        (lambda: layers.Dense(1, lora_rank=2), ValueError, "lora_rank"),
        (lambda: layers.Dense(1, "rellu"), ValueError, "Unknown activation 'rellu'.*relu"),
        (lambda: layers.Dense(1, dtype="mixed"), ValueError, "Unknown dtype policy"),
        (lambda: layers.Dense(1)(X[0]), ValueError, "at least 2 axes"),
        (lambda: layers.Dense(1)([X, X]), ValueError, "takes one tensor"),
        (lambda: built(layers.Dense(1), 5)(X), ValueError, r"\(None, 5\), but got \(3, 4\)"),
        (lambda: layers.Dense(1).count_params(), ValueError, "not built"),
        (lambda: layers.Dense(1).kernel, AttributeError, "no weights yet"),
        (lambda: layers.Dense(1).output, AttributeError, "keras.Input"),
        (lambda: layers.Conv2D(1, (1, 2, 3)), ValueError, "kernel_size"),
        (lambda: layers.Conv2D(1, 1, padding="causal"), ValueError, "padding"),
        (lambda: layers.Conv2D(1, 1, data_format="channels_first"), ValueError, "data_format"),
        (lambda: layers.Conv2D(1, 1)(X), ValueError, "need 4 axes"),
        (lambda: built(layers.Conv1D(3, 1, groups=2), 5, 4), ValueError, "groups=2"),
        (lambda: layers.MaxPool2D()(X), ValueError, "expected inputs of shape"),
        (lambda: layers.Dropout(1.5), ValueError, "rate"),
        (lambda: layers.Reshape((3,))(X), ValueError, r"shape \(4,\) the shape \(3,\)"),
        (lambda: layers.Add()(X), ValueError, "list of tensors"),
        (lambda: layers.Add()([X, X.T]), ValueError, "cannot add"),
        (lambda: layers.Concatenate()([X, X.T]), ValueError, "concatenate"),
        (lambda: layers.GroupNormalization(3)(X), ValueError, "3 groups"),
        (lambda: built(layers.LayerNormalization(), 1)(X), ValueError, r"\(None, 1\)"),
        (lambda: layers.LSTM(2)(X[None], [X]), ValueError, "initial state"),
        (lambda: layers.GRU(2, stateful=True)(keras.Input((1, 1))), ValueError, "batch_size"),
        (
            lambda: layers.MultiHeadAttention(1, 1)(X[None], X[None], attention_mask=X > 0),
            ValueError,
            "attention_mask",
        ),
        (lambda: layers.Layer()(X), NotImplementedError, "must define call"),
        (lambda: keras.Sequential([tf.exp]), ValueError, "Lambda"),
        (lambda: keras.Sequential([Probe(name="a"), Probe(name="a")]), ValueError, "named 'a'"),
        (lambda: sequential()(X.T), ValueError, r"\(None, 4\), but got shape \(4, 3\)"),
        (lambda: sequential().get_layer("x"), ValueError, "no layer 'x'"),
        (lambda: functional()([X, X]), ValueError, "1 inputs, but got 2"),
        (disconnected, ValueError, "name=other"),
        (lambda: tf.exp(keras.Input((1,))), ValueError, "Lambda"),
        (lambda: sequential().compile("adam"), NotImplementedError, "docs/training.md"),
        (lambda: sequential().fit(X, X), NotImplementedError, "docs/training.md"),
    ],
)
def test_errors(action, error, message):
    with pytest.raises(error, match=message):
        action()


# Whole steps


def train(policy, wrap, steps=3):
    keras.utils.set_random_seed(1)
    keras.mixed_precision.set_global_policy(policy)
    assert keras.mixed_precision.global_policy().name == policy
    stack = [layers.Dense(3, use_bias=False), layers.BatchNormalization(), layers.Dropout(0.1)]
    model = keras.Sequential([*stack, Gate(), layers.Dense(2)])
    optimizer = keras.optimizers.SGD(0.1, momentum=0.5)
    if policy == "mixed_float16":
        optimizer = keras.mixed_precision.LossScaleOptimizer(optimizer, initial_scale=256.0)
    loss_of, mean = keras.losses.SparseCategoricalCrossentropy(True), keras.metrics.Mean()
    x, labels = tf.constant(X), tf.constant(np.array([0, 1, 1]))

    @wrap
    def step():
        with tf.GradientTape() as tape:
            loss = loss_of(labels, model(x, training=True))
            scaled = optimizer.scale_loss(loss)
        optimizer.apply(tape.gradient(scaled, model.trainable_weights), model.trainable_weights)
        mean.update_state(loss)

    for _ in range(steps):
        step()
    return model, mean, step


@pytest.mark.parametrize(
    ("policy", "slack"), [("float32", 10), ("mixed_float16", 1e3), ("mixed_bfloat16", 5e3)]
)
def test_a_compiled_step_that_builds_the_model_matches_eager_float32(policy, slack):
    want, want_mean, _ = train("float32", lambda step: step)
    model, mean, _ = train(policy, tf.function(jit_compile=True))
    assert {w.dtype for w in model.weights} == {tf.float32}
    assert_close([mean.result(), *model.weights], [want_mean.result(), *want.weights], slack)
    assert model(X).dtype == policy.removeprefix("mixed_")


@pytest.mark.simulated
@pytest.mark.parametrize("wrap", [tf.function, lambda step: step])
def test_a_step_never_waits_for_the_device(wrap):
    *_, step = train("mixed_float16", wrap, steps=4)
    with device_events() as events:
        step()
    assert count(events, *HOST_TRIPS) == 0


def test_a_compiled_call_reads_master_weights_in_16_bits_under_a_tape():
    class Compiled(Gate):
        call = tf.function(Gate.call)

    layer = Compiled(dtype="mixed_bfloat16")
    assert layer(X).dtype == layer(X).dtype == tf.bfloat16
    with tf.GradientTape() as tape:
        y = layer(X)
    gradient = tape.gradient(y, layer.w)
    assert gradient.dtype == tf.float32
    assert_close(gradient, X.sum(0), slack=1e3)
    assert_close(layer.calls, 3)


def test_an_embedding_sums_its_gradient_in_float32():
    layer = layers.Embedding(2, 1, dtype="mixed_bfloat16")
    with tf.GradientTape() as tape:
        y = layer(np.ones(301, np.int32))
    assert_close(tape.gradient(y, layer.embeddings), [[0], [301]])
