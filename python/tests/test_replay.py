"""Nothing freezes: whatever a step depends on, its results are those of `run_eagerly=True`."""

import contextlib
import inspect
import itertools
import random
import time
import types
import warnings
import weakref

import keras
import numpy as np
import pytest
import scipy.stats
from keras import layers, ops

import keras_tinsmith
from keras_tinsmith.src.replay import recording

X = np.random.default_rng(0).normal(size=(83, 5)).astype("float32")
Y = X[:, :1] * 2 - X[:, 1:2]
SCALE = 1.0


class Options(dict):
    scale = 1.0


OPTIONS = Options()
SETTINGS = types.SimpleNamespace(scale=1.0, table={"scale": 1.0}, scales=[1.0], array=np.ones(1, "float32"))


@pytest.fixture
def recordings(monkeypatch):
    made, make = [], recording.Recording.__init__
    monkeypatch.setattr(recording.Recording, "__init__", lambda *args: (made.append(1), make(*args))[1])
    return made


def train(middle, eagerly, callback=None, optimizer="adam", loss="mse", epochs=3):
    """The weights, the losses and the notes after training a model that has the layer which `middle` makes."""
    global SCALE
    OPTIONS.scale = 1.0
    SCALE = SETTINGS.scale = SETTINGS.table["scale"] = SETTINGS.scales[0] = SETTINGS.array[0] = Scaled.shared = 1.0
    keras.backend.clear_session(free_memory=False)
    keras.utils.set_random_seed(1)
    model = keras.Sequential([keras.Input((5,)), layers.Dense(4), middle(), layers.Dense(1)])
    model.compile(optimizer() if callable(optimizer) else optimizer, loss, run_eagerly=eagerly)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        history = model.fit(X, Y, batch_size=8, epochs=epochs, verbose=0, callbacks=callback and [callback(model)])
    notes = [each for each in caught if each.category is keras_tinsmith.TinsmithWarning]
    return model.get_weights(), history.history["loss"], notes


def compare(middle, **options):
    (weights, losses, notes), (expected, expected_losses, _) = (
        train(middle, eagerly, **options) for eagerly in (False, True)
    )
    np.testing.assert_allclose(losses, expected_losses, rtol=1e-5)
    for got, wanted in zip(weights, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-6)
    return notes


def at_step(step, change):
    """A callback that changes something once, in the middle of the second epoch."""

    def make(model):
        steps = itertools.count()
        return keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: next(steps) == step and change(model))

    return make


class Scaled(layers.Layer):
    shared = 1.0

    def __init__(self):
        super().__init__()
        self.own = 1.0

    def call(self, x):
        settings = SETTINGS.scale * SETTINGS.table["scale"] * SETTINGS.scales[0] * SETTINGS.array
        return x * (self.own * self.shared * SCALE * OPTIONS.scale * settings)


def test_a_stock_model_is_recorded_twice_for_each_shape(recordings):
    assert not compare(lambda: layers.Dropout(0.3), epochs=5)
    assert len(recordings) == 4


CHANGES = {
    "attribute": lambda model: setattr(model.layers[1], "own", 0.5),
    "class attribute": lambda model: setattr(Scaled, "shared", 0.5),
    "new attribute": lambda model: setattr(model.layers[1], "shared", 0.5),
    "global": lambda model: globals().update(SCALE=0.5),
    "object": lambda model: setattr(SETTINGS, "scale", 0.5),
    "dictionary": lambda model: SETTINGS.table.update(scale=0.5),
    "dictionary's attribute": lambda model: setattr(OPTIONS, "scale", 0.5),
    "list": lambda model: SETTINGS.scales.__setitem__(0, 0.5),
    "array": lambda model: SETTINGS.array.fill(0.5),
    "activation": lambda model: setattr(model.layers[0], "activation", keras.activations.tanh),
    "trainable": lambda model: setattr(model.layers[0], "trainable", False),
    "weights": lambda model: model.layers[0].kernel.assign(np.ones((5, 4))),
    "rate": lambda model: setattr(model.optimizer, "learning_rate", 0.1),
    "optimizer": lambda model: setattr(model.optimizer, "beta_1", 0.5),
    "compile": lambda model: model.compile("sgd", "mae", run_eagerly=model.run_eagerly),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_callbacks_change_counts_from_the_next_step(change, recordings):
    assert not compare(Scaled, callback=at_step(16, CHANGES[change]))
    assert len(recordings) <= 12
    assert train(Scaled, False)[1][-1] != train(Scaled, False, at_step(16, CHANGES[change]))[1][-1]


def test_a_dictionary_and_a_list_are_followed_through_proxies():
    table, items = Options(scale=1.0), type("Items", (list,), {})([1.0])
    proxies = weakref.proxy(table), weakref.proxy(items)

    def middle():
        table["scale"] = items[0] = 1.0
        return layers.Lambda(lambda x: x * proxies[0]["scale"] * proxies[1][0])

    assert not compare(middle, callback=at_step(16, lambda _: table.update(scale=0.5)))
    assert not compare(middle, callback=at_step(16, lambda _: items.__setitem__(0, 0.5)))


def test_a_stock_layers_attribute_and_a_closure_are_followed():
    assert not compare(
        lambda: layers.Dropout(0.1), callback=at_step(16, lambda model: setattr(model.layers[1], "rate", 0.6))
    )
    rate = None

    def lower(model):
        nonlocal rate
        rate = 0.001

    def optimizer():
        nonlocal rate
        rate = 0.05
        return keras.optimizers.SGD(lambda: rate)

    assert not compare(layers.Identity, optimizer=optimizer, callback=at_step(16, lower))


class Counts(layers.Layer):
    calls = 0

    def call(self, x):
        self.calls += 1  # the line
        return x * (0.5 if self.calls > 20 else 1.0)


class Draws(layers.Layer):
    def call(self, x):
        return x + np.random.normal(size=4).astype("float32")  # the line


class SeldomDraws(layers.Layer):
    def call(self, x):
        return x * (0.5 if random.random() < 0.1 else 1.0)  # the line


class SciPyDraws(layers.Layer):
    def call(self, x):
        return x * (0.5 if scipy.stats.bernoulli.rvs(0.1) else 1.0)  # the line


class OwnGenerator(layers.Layer):
    def build(self, shape):
        self.generator = np.random.default_rng(0)

    def call(self, x):
        return x * self.generator.uniform(0.5, 1)  # the line


class Branches(layers.Layer):
    def call(self, x):
        if ops.mean(x) > 0:  # the line
            return x
        return x * 0.5


class Prints(layers.Layer):
    def call(self, x):
        print("step")  # the line
        return x


class Ticks(layers.Layer):
    def build(self, shape):
        self.ticks = itertools.count()

    def call(self, x):
        return x * (1 + 0.01 * next(self.ticks)) + 0 * time.time()  # the line


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (Counts, "changes `Counts.calls`"),
        (Draws, "random numbers"),
        (SeldomDraws, "random numbers"),
        (SciPyDraws, "random numbers"),
        (OwnGenerator, "random numbers"),
        (Branches, "reads a tensor's value"),
        (Prints, "prints"),
        (Ticks, "differs at every step"),
    ],
)
def test_a_step_that_cannot_be_replayed_runs_eagerly_with_one_note(kind, cause, capsys):
    (note,) = compare(kind)
    lines, first = inspect.getsourcelines(kind)
    line = first + next(at for at, text in enumerate(lines) if "# the line" in text)
    assert cause in str(note.message) and (note.filename, note.lineno) == (__file__, line)
    if kind is Prints:
        capsys.readouterr()
        counts = [(train(kind, eagerly), capsys.readouterr().out.count("step"))[1] for eagerly in (False, True)]
        assert counts[0] == counts[1] >= 33


def test_a_stock_layer_that_reads_values_is_named():
    mix = keras_tinsmith.function(layers.AugMix(num_chains=1, chain_depth=1, all_ops=False))
    with pytest.warns(keras_tinsmith.TinsmithWarning, match="Keras's `AugMix` reads"):
        for _ in range(3):
            mix(np.ones((1, 4, 4, 3), "float32"))


def test_an_attribute_that_changes_at_every_step_is_named():
    def anneal(model):
        return keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda step, logs: setattr(model.layers[1], "own", 1 / (step + 1))
        )

    (note,) = compare(Scaled, callback=anneal)
    assert "`Scaled.own` changes at every step" in str(note.message)


class Keeps(layers.Layer):
    def call(self, x):
        self.last, self.maps = x, {"both": [x, x * 2]}
        self.add_loss(ops.mean(x**2))
        return x


def test_tensors_that_a_step_keeps_are_kept_up_to_date(recordings):
    seen = []

    def look(model):
        layer = model.layers[1]
        return keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda *_, **__: seen.append(
                [float(ops.sum(each)) for each in (layer.last, layer.maps["both"][1], layer.losses[0])]
            )
        )

    assert not compare(Keeps, callback=look)
    np.testing.assert_allclose(seen[:33], seen[33:], rtol=1e-4, atol=1e-5)
    assert len(recordings) <= 8


class Carries(layers.Layer):
    state = 0.0

    def call(self, x, training=False):
        if training:
            self.state = ops.stop_gradient(ops.mean(x)) + self.state * 0.5
        return x + self.state


def test_a_tensor_that_is_carried_between_steps_is_not_frozen():
    assert len(compare(Carries)) == 1


class Noisy(layers.Layer):
    def call(self, x, training=False):
        return x + keras.random.normal(ops.shape(x), stddev=0.1) if training else x


class Guarded(layers.Layer):
    """The branch that is not taken has a gradient that is NaN, and an index that is out of range."""

    def call(self, x):
        mean = ops.mean(x)
        index = ops.cast(mean < 0, "int32") * 100
        return ops.cond(mean > 0, lambda: x * ops.sqrt(mean) + ops.take(x, index), lambda: x)


@pytest.mark.parametrize("middle", [Noisy, Guarded, layers.BatchNormalization])
def test_state_and_branches_on_the_device_are_replayed(middle):
    assert not compare(middle)


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda: keras.optimizers.Adam(
            keras.optimizers.schedules.CosineDecay(0.1, 20, warmup_steps=5, warmup_target=0.2)
        ),
        lambda: keras.optimizers.SGD(keras.optimizers.schedules.PiecewiseConstantDecay([10], [0.05, 0.01])),
        lambda: keras.optimizers.AdamW(gradient_accumulation_steps=3, global_clipnorm=1.0),
        lambda: keras.optimizers.RMSprop(use_ema=True, ema_overwrite_frequency=4),
        lambda: keras.optimizers.LossScaleOptimizer(
            keras.optimizers.Adam(), initial_scale=2.0**127, dynamic_growth_steps=4
        ),
    ],
)
def test_optimizers_with_schedules_and_branches_are_replayed(optimizer):
    assert not compare(layers.Identity, optimizer=optimizer)


def test_a_variable_that_no_layer_owns_is_state():
    weight = keras.Variable(1.0, trainable=False)

    def callback(model):
        weight.assign(1.0)
        return at_step(16, lambda model: weight.assign(5.0))(model)

    assert not compare(layers.Identity, loss=lambda y, predicted: weight * (y - predicted) ** 2, callback=callback)


def test_a_column_that_was_made_by_transposing_can_be_assigned_between_replays():
    column = keras.Variable(ops.transpose(ops.convert_to_tensor(X[:1])))
    product = keras_tinsmith.function(lambda x: ops.matmul(x, column))
    for row in (0, 0, 0, 0, 1):
        if row:
            column.assign(X[row].reshape(5, 1))
        np.testing.assert_allclose(product(X), X @ X[row, :, None], atol=1e-5)


def test_a_function_replays_a_loop_of_ones_own(recordings):
    def losses(wrap):
        keras.utils.set_random_seed(0)
        model, optimizer = (
            keras.Sequential([layers.Dense(8, "tanh"), layers.Dropout(0.1), layers.Dense(1)]),
            keras.optimizers.Adam(),
        )

        @wrap
        def step(x, y, training=True):
            with keras_tinsmith.GradientTape() as tape:
                loss = ops.mean((model(x, training=training) - y) ** 2)
            optimizer.apply_gradients(
                zip(tape.gradient(loss, model.trainable_weights), model.trainable_weights, strict=True)
            )
            return {"loss": loss}

        # They are read afterwards, so that a later run could have overwritten them.
        results = [step(X[at : at + 4], Y[at : at + 4], training=at < 60) for at in range(0, 80, 4)]
        return [float(result["loss"]) for result in results]

    np.testing.assert_allclose(losses(keras_tinsmith.function), losses(lambda step: step), rtol=1e-5)
    assert len(recordings) == 4


def test_a_function_that_is_a_method_belongs_to_its_object():
    class Total:
        def __init__(self, factor):
            self.factor, self.total = factor, keras.Variable(0.0)

        @keras_tinsmith.function(jit_compile=True)
        def add(self, x):
            return self.total.assign_add(self.factor * x)

    totals = Total(1), Total(10)
    for x in np.arange(10, dtype="float32"):
        for total in totals:
            total.add(x)
    assert [float(total.total) for total in totals] == [45, 450]


def test_a_number_that_differs_at_every_call_is_not_frozen():
    scale = keras_tinsmith.function(lambda x, factor: x * factor)
    with pytest.warns(keras_tinsmith.TinsmithWarning, match="Pass numbers as tensors"):
        assert [float(scale(np.float32(2), factor)) for factor in range(12)] == list(range(0, 24, 2))


def test_an_error_in_a_recorded_step_is_raised_once_and_loses_nothing():
    total, settings = keras.Variable(0.0), {"fails": False}

    @keras_tinsmith.function
    def add(x):
        if settings["fails"]:
            raise KeyError("mine")
        total.assign_add(x)

    for step in range(12):
        settings["fails"] = step == 6
        with pytest.raises(KeyError, match="mine") if step == 6 else contextlib.nullcontext():
            add(np.float32(1))
    assert float(total) == 11
