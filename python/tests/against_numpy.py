"""Compares a function of tensors with one of arrays: its values, and its gradients by finite differences."""

import keras_tinsmith  # isort: skip
import numpy as np
from keras import ops, tree


def draw(*shapes, low=-2.0, high=2.0):
    generator = np.random.default_rng(7)
    return [generator.uniform(low, high, shape).astype("float32") for shape in shapes]


def check_values(actual, expected, tolerance=2e-5):
    for ours, theirs in zip(tree.flatten(actual), tree.flatten(expected), strict=True):
        assert tuple(ours.shape) == np.shape(theirs)
        np.testing.assert_allclose(ops.convert_to_numpy(ours), theirs, rtol=tolerance, atol=tolerance)


def check_with_gradients(function, reference, arrays, tolerance=2e-5):
    tensors, wide = [ops.convert_to_tensor(x) for x in arrays], [x.astype("float64") for x in arrays]
    with keras_tinsmith.GradientTape() as tape:
        tape.watch(tensors)
        outputs = tree.flatten(function(*tensors))
    check_values(outputs, reference(*wide), tolerance)
    weights = draw(*(y.shape for y in outputs))
    gradients = tape.gradient(outputs, tensors, weights, unconnected_gradients="zero")

    def total():
        return sum(np.sum(y * weight) for y, weight in zip(tree.flatten(reference(*wide)), weights, strict=True))

    for x, gradient in zip(wide, gradients, strict=True):
        slopes = np.zeros(x.shape)
        for at in np.ndindex(x.shape):
            x[at] += 1e-6
            above = total()
            x[at] -= 2e-6
            slopes[at] = (above - total()) / 2e-6
            x[at] += 1e-6
        check_values(gradient, slopes, 20 * tolerance)
