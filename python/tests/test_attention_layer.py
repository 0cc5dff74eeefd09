"""`MultiHeadAttention` with dropout, on the fused kernel, beside Keras's own code for it."""

import keras_tinsmith  # isort: skip

import numpy as np
import pytest
from keras import layers, ops

X = np.float32(np.random.default_rng(0).normal(size=(2, 40, 8)))
# The first query of each sample sees nothing.
SEEN = np.tril(np.random.default_rng(1).random((2, 40, 40)), -1)


def output_and_gradient(layer, **arguments):
    x = ops.array(X)
    with keras_tinsmith.GradientTape() as tape:
        tape.watch(x)
        output = layer(x, x, **arguments)
        output = output[0] if isinstance(output, tuple) else output
        total = ops.sum(output * X)
    return output.numpy(), tape.gradient(total, x).numpy()


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    "mask", [None, SEEN > 0.3, np.float32(SEEN), SEEN[0] > 0.3], ids=["no", "bool", "float", "one"]
)
def test_inference_is_that_of_the_plain_form(mask, causal, monkeypatch):
    layer, arguments = layers.MultiHeadAttention(2, 4, dropout=0.5), {"attention_mask": mask, "use_causal_mask": causal}
    # Asking for the scores takes Keras's code.
    expected = output_and_gradient(layer, return_attention_scores=True, **arguments)
    monkeypatch.setattr(layer._softmax, "call", None)
    np.testing.assert_allclose(output_and_gradient(layer, **arguments), expected, atol=1e-5)


def test_training_has_the_mean_and_the_spread_of_the_plain_form():
    layer, x = layers.MultiHeadAttention(2, 4, dropout=0.3, seed=1), np.repeat(X[:1], 400, 0)
    fused, again = (layer(x, x, training=True).numpy() for _ in range(2))
    plain = layer(x, x, training=True, return_attention_scores=True)[0].numpy()
    assert not np.allclose(fused, again)
    assert fused.std(0).mean() == pytest.approx(plain.std(0).mean(), rel=0.03)
    assert np.abs(fused.mean(0) - layer(X[:1], X[:1]).numpy()).max() < 5 * plain.std(0).max() / np.sqrt(len(x))
