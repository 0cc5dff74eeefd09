"""`GradientTape`, `ops.grad`, `custom_gradient` and `remat`, against derivatives worked out by hand."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from numpy.testing import assert_allclose

import keras_tinsmith
from keras_tinsmith import GradientTape

X = np.array([[1.0, 2.0], [3.0, 0.5]], "float32")


def test_sources_are_variables_watched_tensors_or_results():
    weight, frozen, x = keras.Variable(3.0), keras.Variable(2.0, trainable=False), ops.array(X)
    with GradientTape() as tape:
        tape.watch(x)
        middle = x * weight
        y = ops.sum(middle**2) * frozen
    assert [v is weight for v in tape.watched_variables()] == [True]
    found = tape.gradient(y, {"weight": weight, "frozen": frozen, "others": (x, middle)})
    assert found["frozen"] is None
    assert_allclose(found["weight"], 12 * (X**2).sum())
    assert_allclose(found["others"], [36 * X, 12 * X])
    with pytest.raises(RuntimeError, match="persistent"):
        tape.gradient(y, x)


def test_tensorflows_options():
    x, unused = ops.array(X), keras.Variable([1.0, 2.0])
    with GradientTape(persistent=True, watch_accessed_variables=False) as tape:
        tape.watch(x)
        with tape.stop_recording():
            constant = x * x
        y = x * constant + ops.sum(unused)
    assert_allclose(tape.gradient(y, x, output_gradients=X), X**3)
    assert_allclose(tape.gradient([y, y], x), 2 * X**2)
    assert_allclose(tape.gradient(y, unused, unconnected_gradients="zero"), [0, 0])
    assert_allclose(tape.jacobian(y, x).numpy().reshape(4, 4), np.diag(X.ravel() ** 2))
    assert_allclose(tape.batch_jacobian(y, x), [np.diag(row**2) for row in X])


def test_second_derivatives_by_nested_tapes_and_by_one_that_is_persistent():
    x = ops.array(X)
    with GradientTape() as outer:
        outer.watch(x)
        with GradientTape() as inner:
            inner.watch(x)
            y = x**3
        slope = inner.gradient(y, x)
    assert_allclose(outer.gradient(slope, x), 6 * X, rtol=1e-5)
    with GradientTape(persistent=True) as tape:
        tape.watch(x)
        slope = tape.gradient(ops.sin(x), x)
    assert_allclose(tape.gradient(slope, x), -np.sin(X), rtol=1e-5)
    assert_allclose(ops.grad(ops.grad(lambda x: x**3))(X), 6 * X, rtol=1e-5)


def test_grad_reaches_a_variable_whether_it_is_passed_on_or_used_in_place():
    dense = layers.Dense(1, use_bias=False)
    dense.build((None, 2))
    for loss in (lambda weights: dense(X), lambda weights: dense.stateless_call(weights, [], X)[0]):
        assert_allclose(ops.grad(loss)(dense.trainable_weights)[0], X.sum(0)[:, None])


def test_numpy_never_cuts_a_gradient_silently():
    x = ops.array(X)
    with GradientTape() as tape:
        tape.watch(x)
        with pytest.raises(TypeError, match="keras.ops.exp"):
            np.exp(x)
        with pytest.warns(keras_tinsmith.TinsmithWarning, match="No gradient flows"):
            x.numpy()
        assert_allclose(np.exp(ops.stop_gradient(x)), np.exp(X))
        y = np.sum(X * x)
    assert_allclose(tape.gradient(y, x), X)


def test_tensorflow_works_on_results_and_otherwise_its_replacement_is_named():
    tf = pytest.importorskip("tensorflow")
    model = keras.Sequential([keras.Input((2,)), layers.Dense(3, activation=tf.nn.relu), layers.Dense(1)])
    model.compile("sgd", "mse")
    assert_allclose(tf.nn.relu(ops.array(X) - 1), np.maximum(X - 1, 0))
    with pytest.raises(TypeError, match="`keras.ops.relu` for `tf.nn.relu`"):
        model.fit(X, X[:, :1], verbose=0)
    with pytest.raises(TypeError, match="keras_tinsmith.GradientTape"), tf.GradientTape():
        model(X)
    with pytest.raises(TypeError, match="keras_tinsmith.function"):
        tf.function(model.layers[1])(np.ones((2, 3), "float32"))


def test_custom_gradients_in_each_frameworks_form():
    def rules(x, y):
        yield lambda upstream: (upstream * 2, upstream * y)
        yield lambda *args, upstream: (upstream * 2, upstream * args[1])

    for form in range(2):
        add = ops.custom_gradient(lambda x, y, form=form: (x + y, list(rules(x, y))[form]))
        assert_allclose(ops.grad(add, (0, 1))(X, X * 3), [np.full_like(X, 2), X * 3])


def test_a_custom_gradient_must_account_for_the_variables_that_it_uses():
    weight = keras.Variable(2.0)
    with GradientTape() as tape:
        with pytest.raises(TypeError, match="would get none"):
            ops.custom_gradient(lambda x: (x * weight, lambda upstream: upstream))(ops.array(X))
        y = ops.custom_gradient(lambda x: (x * weight, lambda upstream, variables: (upstream, [7.0])))(ops.array(X))
    assert float(tape.gradient(y, weight)) == 7


def test_remat_gives_the_same_gradients_and_state_in_less_memory():
    def run(wrap):
        keras.utils.set_random_seed(0)
        parts = [layers.Dense(64, "tanh", activity_regularizer="l2"), layers.BatchNormalization(), layers.Dropout(0.5)]
        block = keras.Sequential([keras.Input((64,)), *parts])
        x, call = ops.array(np.random.rand(512, 64)), wrap(lambda x: block(x, training=True))
        with GradientTape() as tape:
            y = call(x)
            loss = ops.mean(y**2) + sum(block.losses)
        float(loss)
        held = keras_tinsmith.memory_usage(x.device.is_gpu and "gpu" or "cpu")["active"]
        gradients = [g.numpy() for g in tape.gradient(loss, block.trainable_weights)]
        return held, gradients + [v.numpy() for v in block.variables]

    (plain_bytes, plain), (fewer_bytes, recomputed) = run(lambda f: f), run(keras.remat)
    assert fewer_bytes < plain_bytes
    for got, wanted in zip(recomputed, plain, strict=True):
        assert_allclose(got, wanted, rtol=1e-4, atol=1e-6)


def test_remat_passes_a_gradient_through_padding_before_a_convolution():
    pad, convolve = layers.ZeroPadding2D(), layers.Conv2D(2, 3)
    image = ops.array(np.random.default_rng(0).random((2, 5, 5, 3), "float32"))

    def gradient(wrap):
        with GradientTape() as tape:
            tape.watch(image)
            total = ops.sum(wrap(convolve)(pad(image * 2)) ** 2)
        return tape.gradient(total, image).numpy()

    assert_allclose(gradient(lambda f: f), gradient(keras.remat), atol=1e-5)
