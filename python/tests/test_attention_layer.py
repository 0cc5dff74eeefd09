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


@pytest.mark.parametrize("use_bias", [False, True])
@pytest.mark.parametrize("is_cross", [False, True])
def test_one_product_gives_what_keras_gets_from_three(use_bias, is_cross, monkeypatch):
    layer = layers.MultiHeadAttention(2, 4, value_dim=3, use_bias=use_bias, bias_initializer="random_normal")
    layer.build(X.shape, X.shape)

    def results(copy):
        x, other = ops.array(X), ops.array(X[:, :9])
        with keras_tinsmith.GradientTape() as tape:
            tape.watch(x)
            output = layer(other if is_cross else x, copy(x), copy(x))
            total = ops.sum(output**2)
        return [output, *tape.gradient(total, [x, *layer.trainable_weights])]

    # Tensors that are only equal take Keras's code.
    expected = results(lambda x: x * 1)
    monkeypatch.setattr(type(layer._value_dense), "call", all_but(layer._value_dense))
    for got, wanted in zip(results(lambda x: x), expected, strict=True):
        np.testing.assert_allclose(got.numpy(), wanted.numpy(), atol=1e-5)


def all_but(excluded):
    """The `call` of its class, which fails for this one layer."""
    plain = type(excluded).call

    def call(self, inputs, training=None):
        assert self is not excluded
        return plain(self, inputs, training)

    return call
