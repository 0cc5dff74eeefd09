"""`fit`, `evaluate` and `predict` on each kind of data, against gradient descent in NumPy and against Keras on JAX."""

import contextlib
import json
import pickle

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers
from numpy.testing import assert_allclose

import keras_tinsmith

X = np.random.default_rng(0).normal(size=(70, 3))
Y = X @ [[1.0], [-2.0], [0.5]]
BATCHES = [(X[at : at + 8], Y[at : at + 8]) for at in range(0, 70, 8)]


def linear(**options):
    model = keras.Sequential([keras.Input((3,)), layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.05), "mse", **options)
    return model


def descend(batches):
    kernel = np.zeros((3, 1))
    for x, y in batches:
        kernel -= 0.05 * 2 * x.T @ (x @ kernel - y) / len(x)
    return kernel


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return len(BATCHES)

    def __getitem__(self, at):
        return BATCHES[at]


def tf_data():
    return {"x": pytest.importorskip("tensorflow").data.Dataset.from_tensor_slices((X, Y)).batch(8)}


DATA = {
    "arrays": lambda: {"x": X, "y": Y, "batch_size": 8},
    "tensors": lambda: {"x": keras.ops.array(X), "y": keras.ops.array(Y), "batch_size": 8},
    "pandas": lambda: {"x": pd.DataFrame(X), "y": pd.Series(Y[:, 0]), "batch_size": 8},
    "PyDataset": lambda: {"x": Batches()},
    "forked workers": lambda: {"x": Batches(workers=2, use_multiprocessing=True)},
    "generator": lambda: {"x": (batch for batch in BATCHES * 3), "steps_per_epoch": len(BATCHES)},
    "tf.data": tf_data,
}


@pytest.mark.parametrize("kind", DATA)
def test_each_kind_of_data_gives_the_same_steps(kind):
    model = linear()
    model.fit(**DATA[kind](), epochs=3, shuffle=False, verbose=0)
    assert_allclose(model.get_weights()[0], descend(BATCHES * 3), rtol=1e-5)


@pytest.mark.parametrize("limit", [None, "1MB"])
def test_arrays_are_shuffled_as_keras_does_whether_or_not_they_fit_on_the_device(limit):
    x = np.random.default_rng(1).normal(size=(40_000, 3))
    orders = [np.random.default_rng(seed).permutation(len(x)) for seed in (1, 2)]
    keras.backend.clear_session()
    model = linear()
    model.get_weights()
    used = keras_tinsmith.memory_usage("cpu")["active"]
    keras_tinsmith.set_memory_limit(limit and used + 1_000_000)
    try:
        # A GPU needs more than this limit for its transfers alone.
        with keras.device("cpu") if limit else contextlib.nullcontext():
            model.fit(x, x[:, :1] ** 2, batch_size=3000, epochs=2, verbose=0)
    finally:
        keras_tinsmith.set_memory_limit(None)
    rows = [order[at : at + 3000] for order in orders for at in range(0, len(x), 3000)]
    assert_allclose(model.get_weights()[0], descend((x[each], x[each, :1] ** 2) for each in rows), rtol=1e-3)


def test_an_epoch_of_fewer_steps_goes_on_where_the_last_ended():
    model = linear()
    with pytest.warns(UserWarning, match="ran out of data"):
        model.fit(X, Y, batch_size=8, epochs=4, steps_per_epoch=4, shuffle=False, verbose=0)
    assert_allclose(model.get_weights()[0], descend(BATCHES + BATCHES[:4]), rtol=1e-5)


def test_a_callback_may_change_the_data_between_epochs():
    model, y = linear(), Y.copy()
    flip = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: np.negative(y, out=y))
    model.fit(X, y, batch_size=8, epochs=2, shuffle=False, verbose=0, callbacks=[flip])
    assert_allclose(model.get_weights()[0], descend(BATCHES + [(x, -y) for x, y in BATCHES]), rtol=1e-5)


def test_batch_hooks_see_each_step_and_logs_that_are_plain_numbers():
    seen = []
    hook = keras.callbacks.LambdaCallback(on_train_batch_end=lambda step, logs: seen.append((step, logs)))
    linear().fit(X, Y, batch_size=8, shuffle=False, verbose=0, callbacks=[hook])
    errors = [((x @ descend(BATCHES[:at]) - y) ** 2).sum() for at, (x, y) in enumerate(BATCHES)]
    means = np.cumsum(errors) / np.minimum(np.arange(1, 10) * 8, 70)
    readers = [
        dict,
        lambda logs: {**logs},
        lambda logs: json.loads(json.dumps(logs)),
        lambda logs: pickle.loads(pickle.dumps(logs)),
    ]
    losses = [readers[step % 4](logs)["loss"] for step, logs in seen]
    assert [step for step, _ in seen] == list(range(9)) and {type(loss) for loss in losses} == {float}
    assert_allclose(losses, means, rtol=1e-5)


def test_predictions_line_up_across_many_batches_and_named_inputs():
    inputs = {"b": keras.Input((3,), name="b"), "a": keras.Input((1,), name="a")}
    model = keras.Model(inputs, {"sum": inputs["b"] + inputs["a"], "same": layers.Identity()(inputs["a"])})
    b, a = np.arange(3003.0).reshape(-1, 3), np.arange(1001.0)[:, None]
    outputs = model.predict({"b": b, "a": a}, batch_size=4, verbose=0)
    assert_allclose(outputs["sum"], a + b)
    assert_allclose(outputs["same"], a)


def test_steps_on_batches_are_those_of_fit():
    model = linear()
    for x, y in BATCHES * 2:
        model.train_on_batch(x, y)
    kernel = descend(BATCHES * 2)
    assert_allclose(model.predict_on_batch(X), X @ kernel, rtol=1e-4, atol=1e-5)
    assert_allclose(model.test_on_batch(X, Y), ((X @ kernel - Y) ** 2).mean(), rtol=1e-4)


def test_a_model_with_a_step_of_its_own_needs_no_call():
    class Own(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(1, use_bias=False, kernel_initializer="zeros")

        def train_step(self, data):
            with keras_tinsmith.GradientTape() as tape:
                loss = keras.ops.mean((self.dense(data[0]) - data[1]) ** 2)
            self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
            return {"mine": loss}

    model = Own()
    model.compile(keras.optimizers.SGD(0.05), metrics=["mae"])
    history = model.fit(X, Y, batch_size=8, epochs=2, shuffle=False, verbose=0).history
    assert_allclose(model.dense.kernel, descend(BATCHES * 2), rtol=1e-5)
    assert list(history) == ["mine"]


TRAINING = """
import keras, numpy as np
rng = np.random.default_rng(0)
images, tokens, labels = rng.random((40, 8, 8, 1)), rng.integers(5, size=(40, 6)), rng.integers(3, size=40)
model = keras.saving.load_model("start.keras")
model.fit([images, tokens], labels, batch_size=8, epochs=2, class_weight={0: 2.0, 1: 1.0, 2: 0.5}, verbose=0)
model.save(keras.backend.backend() + ".keras")
"""


def test_a_saved_model_trains_as_on_jax_and_comes_back(run_script, tmp_path):
    keras.utils.set_random_seed(0)
    image, tokens = keras.Input((8, 8, 1)), keras.Input((6,), dtype="int32")
    seen = layers.GlobalAveragePooling2D()(layers.BatchNormalization()(layers.Conv2D(4, 3, activation="gelu")(image)))
    words = layers.Embedding(5, 4, mask_zero=True)(tokens)
    words = layers.LayerNormalization()(words + layers.MultiHeadAttention(2, 2)(words, words))
    joined = layers.Concatenate()([seen, layers.Bidirectional(layers.LSTM(3))(words)])
    model = keras.Model([image, tokens], layers.Dense(3, "softmax")(joined))
    model.compile(keras.optimizers.SGD(0.05, momentum=0.9), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.save(tmp_path / "start.keras")
    for source, env in ((TRAINING, {"KERAS_BACKEND": "jax"}), ("import keras_tinsmith" + TRAINING, {})):
        done = run_script(source, **env)
        assert done.returncode == 0 and "eagerly" not in done.stderr, done.stderr
    ours, jaxs = (keras.saving.load_model(tmp_path / f"{name}.keras") for name in ("tinsmith", "jax"))
    for got, wanted in zip(
        ours.weights + ours.optimizer.variables, jaxs.weights + jaxs.optimizer.variables, strict=True
    ):
        assert_allclose(got, wanted, rtol=1e-3, atol=2e-5, err_msg=got.path)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_follows_float32(policy):
    def losses(policy):
        keras.utils.set_random_seed(0)
        keras.config.set_dtype_policy(policy)
        try:
            stack = [layers.Dense(16), layers.BatchNormalization(), layers.ReLU(), layers.LayerNormalization()]
            model = keras.Sequential([keras.Input((3,)), *stack, layers.Dense(2, "softmax")])
            model.compile(keras.optimizers.SGD(0.05), "sparse_categorical_crossentropy")
        finally:
            keras.config.set_dtype_policy("float32")
        if policy == "mixed_float16":
            # So that no step is skipped.
            model.optimizer.initial_scale = 256.0
        return model.fit(X, Y[:, 0] > 0, batch_size=14, epochs=4, verbose=0).history["loss"]

    assert_allclose(losses(policy), losses("float32"), rtol=0.03)


def test_each_validation_of_a_few_steps_takes_the_same_batches():
    model = linear()
    model.optimizer.learning_rate = 0.0
    history = model.fit(X, Y, batch_size=8, epochs=3, validation_data=(X, Y), validation_steps=2, verbose=0).history
    assert_allclose(history["val_loss"], [(Y[:16] ** 2).mean()] * 3, rtol=1e-5)


def test_a_callback_may_change_a_data_frame_between_epochs():
    model, y = linear(), pd.DataFrame(Y.copy())
    flip = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: y.update(-y))
    model.fit(X, y, batch_size=8, epochs=2, shuffle=False, verbose=0, callbacks=[flip])
    assert_allclose(model.get_weights()[0], descend(BATCHES + [(x, -y) for x, y in BATCHES]), rtol=1e-5)


def test_logs_that_are_read_later_hold_what_a_variable_held_then():
    class Counts(keras.Sequential):
        def train_step(self, data):
            return {**super().train_step(data), "steps": self.optimizer.iterations}

    model, seen = Counts([layers.Dense(1)]), []
    model.compile("sgd", "mse")
    keep = keras.callbacks.LambdaCallback(on_train_batch_end=lambda step, logs: seen.append(logs))
    model.fit(X, Y, batch_size=8, verbose=0, callbacks=[keep])
    assert [logs["steps"] for logs in seen] == list(range(1, 10))
