"""Recurrent layers: the fused ones beside the general loop, and that beside JAX's."""

import keras_tinsmith  # isort: skip

from typing import Any

import keras
import numpy as np
import pytest
from beside_jax import check, jax_ops
from keras import layers, ops
from keras.src.backend.jax import rnn as jax_rnn

# Keras 3.16 says this of its own recurrent layers, on any back end.
pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")

X = np.float32(np.random.default_rng(0).normal(size=(3, 5, 4)))
MASK = np.array([[1, 1, 1, 0, 0], [0, 1, 0, 1, 1], [0, 0, 0, 0, 0]], bool)
OPTIONS: list[dict[str, Any]] = [
    {},
    {"return_sequences": True, "use_bias": False},
    {"return_sequences": True, "go_backwards": True, "zero_output_for_mask": True},
    {"zero_output_for_mask": True},
    {"stateful": True},
    {"return_sequences": True, "dtype": "mixed_float16"},
    {"dtype": "mixed_bfloat16"},
]


def results(layer: Any, **arguments: Any) -> list[np.ndarray]:
    """The outputs of a second call, and their gradients."""
    layer.build(X.shape)
    random = np.random.default_rng(1)
    for weight in layer.trainable_weights:
        weight.assign(random.normal(0, 0.4, weight.shape))
    x = ops.array(X)
    layer(x, **arguments)
    with keras_tinsmith.GradientTape() as tape:
        tape.watch(x)
        outputs = [ops.cast(each, "float32") for each in layer(x, **arguments)]
        total = sum(ops.sum(each * random.normal(size=each.shape)) for each in outputs)
    return [each.numpy() for each in outputs + tape.gradient(total, [x, *layer.trainable_weights])]


def assert_same(fused: Any, general: Any, **arguments: Any) -> None:
    tolerance = {"float32": 1e-5, "float16": 1e-2, "bfloat16": 1e-1}[fused.compute_dtype]
    for found, expected in zip(results(fused, **arguments), results(general, **arguments), strict=True):
        np.testing.assert_allclose(found, expected, atol=tolerance, rtol=tolerance, equal_nan=False, strict=True)


@pytest.mark.parametrize("mask", [None, MASK], ids=["whole", "masked"])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("kind", ["LSTM", "GRU", "GRU that resets first"])
def test_a_fused_layer_equals_the_general_loop(kind: str, options: dict[str, Any], mask: Any) -> None:
    make = layers.LSTM if kind == "LSTM" else layers.GRU
    options = {**options, "return_state": True, **({"reset_after": False} if "first" in kind else {})}
    states = None if "stateful" in options else [ops.array(X[:, at, :2]) for at in range(2 if kind == "LSTM" else 1)]
    # With `use_cudnn=True`, Keras raises an error if the back end declines.
    assert_same(*(make(2, use_cudnn=fuses, **options) for fuses in (True, False)), mask=mask, initial_state=states)


@pytest.mark.parametrize("mask", [None, MASK], ids=["whole", "masked"])
@pytest.mark.parametrize("make", [layers.LSTM, layers.GRU])
def test_both_directions_are_fused(make: Any, mask: Any) -> None:
    inner = (make(2, use_cudnn=fuses, return_sequences=True, return_state=True) for fuses in (True, False))
    assert_same(*map(layers.Bidirectional, inner), mask=mask)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("mask", [None, MASK], ids=["whole", "masked"])
@pytest.mark.parametrize("cell", [layers.LSTMCell, layers.GRUCell])
def test_recurrent_dropout_is_fused_with_the_masks_of_the_general_loop(cell, mask, training, monkeypatch) -> None:
    own_cell = type("Own", (cell,), {})
    cells = [each(6, dropout=0.3, recurrent_dropout=0.4, seed=5) for each in (cell, own_cell)]
    monkeypatch.setattr(cells[0], "call", None)
    fused, general = (layers.RNN(each, return_sequences=True, return_state=True) for each in cells)
    assert_same(fused, general, mask=mask, training=training)


def test_other_activations_take_the_general_loop() -> None:
    with pytest.raises(ValueError, match="use_cudnn"):
        layers.LSTM(2, activation="relu", use_cudnn=True)(X)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"mask": MASK},
        {"mask": MASK, "unroll": True},
        {"mask": MASK, "go_backwards": True, "zero_output_for_mask": True},
    ],
)
def test_the_general_loop_agrees_with_jax(options: dict[str, Any]) -> None:
    def run(b: Any, x: Any, state: Any, kernel: Any) -> Any:
        def step(inputs: Any, states: Any) -> Any:
            output = b.nn.tanh(inputs + states[0] @ kernel)
            return output, [output]

        last, outputs, states = (jax_rnn if b is jax_ops else keras.src.backend.rnn).rnn(step, x, [state], **options)
        return b.numpy.concatenate([last[:, None], outputs, states[0][:, None]], 1)

    check(run, [X, (3, 4), (4, 4)])
