"""Indexing against NumPy's, with seeded random keys."""

import keras_tinsmith  # isort: skip
import numpy as np
import pytest
from keras import ops


def random_part(generator, sizes):
    """One entry of a key for the axes of these sizes, now and then a wrong one, and how many axes it uses."""
    size = sizes[0]

    def bound():
        return None if generator.random() < 0.4 else int(generator.integers(-size - 2, size + 3))

    def positions(shape):
        slack = generator.random() < 0.05
        return generator.integers(-size - slack, max(size + slack, 1), shape)

    match generator.integers(8):
        case 0:
            return None, 0
        case 1:
            return int(positions(())), 1
        case 2:
            return positions([(), (2,), (1,), (3, 1), (3, 2)][generator.integers(5)]), 1
        case 3:
            return positions(2).tolist(), 1
        case 4:
            rank = int(generator.integers(1, len(sizes) + 1))
            return generator.random(sizes[:rank]) < 0.6, rank
        case _:
            return slice(bound(), bound(), [None, 1, 2, 3, -1, -2][generator.integers(6)]), 1


def random_key(generator, shape):
    key, axis = [], 0
    ellipsis_at = generator.integers(2 * len(shape) + 1)
    while axis < len(shape) and generator.random() < 0.9:
        if len(key) == ellipsis_at:
            part, used = Ellipsis, int(generator.integers(len(shape) - axis + 1))
        else:
            part, used = random_part(generator, shape[axis:])
        key.append(part)
        axis += used
    return tuple(key)


@pytest.mark.parametrize("seed", range(10))
def test_random_keys(seed):
    generator = np.random.default_rng(seed)
    for _ in range(200):
        shape = tuple(generator.choice(5, generator.integers(5), p=[0.03, 0.17, 0.3, 0.3, 0.2]).tolist())
        array = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        key, x = random_key(generator, shape), ops.convert_to_tensor(array, "float32")
        ours = tuple(
            ops.convert_to_tensor(part) if isinstance(part, np.ndarray) and generator.random() < 0.5 else part
            for part in key
        )
        try:
            expected = array[key]
        except IndexError:
            # The device checks only the indices that it uses, and an empty result uses none: it fails at `flat`.
            with pytest.raises(IndexError):
                x[ours].numpy().flat[0]
            continue
        with keras_tinsmith.GradientTape() as tape:
            tape.watch(x)
            y = x[ours]
        gradient = tape.gradient(y, x, unconnected_gradients="zero")
        uses = np.bincount(np.ravel(expected), minlength=array.size).reshape(shape)
        for actual, wanted in ((y, expected), (gradient, uses)):
            np.testing.assert_array_equal(actual.numpy(), np.float32(wanted), f"{shape} {key}", strict=True)


@pytest.mark.parametrize("key", [(0, 0, 0), (..., ...), 0.5, np.array([0.0]), np.ones(3, bool), ([0, 1], [0, 1, 2])])
def test_bad_keys(key):
    with pytest.raises((IndexError, TypeError)):
        ops.ones((2, 3))[key]
