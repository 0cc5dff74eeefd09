"""Writes keras.jsonl: each layer's outputs, masks, gradients and new state, from Keras 3 on JAX.

The gradients are those of the sum of each output times cos(0), cos(1), and so on.
"""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

os.environ["KERAS_BACKEND"] = "jax"

import jax
import keras
import numpy as np
from keras import layers
from keras.src.backend.common import get_keras_mask, set_keras_mask

RANDOM = np.random.default_rng(0)
# Padding at the end, and at the start and in the middle.
STEPS = np.array([[1, 1, 1, 0], [0, 1, 0, 1]], bool)
KEYS = np.array([[1, 1, 0], [1, 0, 1]], bool)
TOKENS = np.array([[3, 1, 3, 0], [0, 4, 0, 2]], "i4")
SEEN = np.array([[[1, 0, 1], [1, 1, 0], [0, 1, 1], [1, 1, 1]], [[0, 0, 1], [1, 1, 1], [1, 0, 0], [0, 1, 1]]], bool)
LINES: list[str] = []

Call = Callable[..., Any]


def draw(shape: Sequence[int]) -> Any:
    """Values from -1 to 1 that differ even as halves, so that no maximum is a tie."""
    return RANDOM.permutation(np.linspace(-1, 0.97, int(np.prod(shape)))).reshape(shape).round(3).astype("f4")


def array(values: Any) -> dict[str, Any] | None:
    if values is None:
        return None
    values = np.asarray(values)
    return {"shape": values.shape, "kind": values.dtype.kind, "values": [float(f"{v:.6g}") for v in values.flat]}


def case(name: str, layer: Any, *given: Any, masks: Sequence[Any] = (), call: Call | None = None) -> None:
    """Each of `given` is an input or its shape. `call` takes the layer and the inputs."""
    inputs = [draw(x) if isinstance(x, list) else x for x in given]
    floats = [at for at, x in enumerate(inputs) if x.dtype.kind == "f"]

    def forward(values: list[Any]) -> list[Any]:
        xs = [jax.numpy.array(x) for x in inputs]
        for at, x in zip(floats, values, strict=True):
            xs[at] = jax.numpy.array(x)
        for x, mask in zip(xs, masks, strict=False):
            set_keras_mask(x, None if mask is None else jax.numpy.array(mask))
        return list(keras.tree.flatten(call(layer, *xs) if call else layer(*xs, training=True)))

    values = [inputs[at] for at in floats]
    # Keras 3.16's recurrent layers say what their output's mask is, and then drop it with a warning. Ours keep it.
    for part in layer._flatten_layers():
        if isinstance(part, layers.RNN | layers.Bidirectional):
            part.supports_masking = True
    with keras.StatelessScope():
        jax.eval_shape(forward, values)
    for weight in layer.weights:
        weight.assign(draw(weight.shape) * 0.6 + (1 if weight.name in ("gamma", "moving_variance") else 0))
    weights = [{"path": weight.path, **(array(weight.numpy()) or {})} for weight in layer.weights]

    def total(values: list[Any], trained: list[Any]) -> tuple[Any, Any]:
        with keras.StatelessScope(list(zip(layer.trainable_weights, trained, strict=True))) as scope:
            outputs = forward(values)
        after = [scope.get_current_value(weight) for weight in layer.non_trainable_weights]
        state = [w.value if new is None else new for w, new in zip(layer.non_trainable_weights, after, strict=True)]
        waves = sum((y.flatten() * np.cos(np.arange(y.size))).sum() for y in outputs)
        return waves, (outputs, get_keras_mask(outputs[0]), state)

    trained = [weight.value for weight in layer.trainable_weights]
    gradients, (outputs, out_mask, state) = jax.jit(jax.grad(total, (0, 1), has_aux=True))(values, trained)
    lists = {"inputs": inputs, "masks": masks, "outputs": outputs, "gradients": [*gradients[0], *gradients[1]]}
    record = {key: [array(x) for x in arrays] for key, arrays in {**lists, "state": state}.items()}
    LINES.append(
        json.dumps({"name": name, "weights": weights, "mask": array(out_mask), **record}, separators=(",", ":"))
    )


def spatial() -> None:
    line, image, volume = [2, 7, 2], [2, 5, 4, 2], [1, 3, 4, 3, 2]
    case("conv1d causal", layers.Conv1D(3, 3, padding="causal", dilation_rate=2), line)
    case("conv2d", layers.Conv2D(3, (3, 2), strides=2, padding="same", activation="tanh"), image)
    case("conv2d groups", layers.Conv2D(4, 2, groups=2, use_bias=False), image)
    case("conv3d", layers.Conv3D(2, 2, strides=(1, 2, 1)), volume)
    case("conv1d transpose", layers.Conv1DTranspose(3, 3, strides=2, output_padding=1), line)
    case("conv2d transpose", layers.Conv2DTranspose(1, (4, 3), strides=2, padding="same"), image)
    case("conv3d transpose", layers.Conv3DTranspose(1, 2), volume)
    case("depthwise1d", layers.DepthwiseConv1D(3, strides=2), line)
    case("depthwise2d", layers.DepthwiseConv2D(3, padding="same", depth_multiplier=2), image)
    for rank, shape in enumerate([line, image, volume], 1):
        case(f"max{rank}d", getattr(layers, f"MaxPooling{rank}D")(2), shape)
        case(f"average{rank}d", getattr(layers, f"AveragePooling{rank}D")(3, 2, "same"), shape)
        case(f"global max{rank}d", getattr(layers, f"GlobalMaxPooling{rank}D")(keepdims=True), shape)
        case(f"global average{rank}d", getattr(layers, f"GlobalAveragePooling{rank}D")(), shape)
        case(f"up{rank}d", getattr(layers, f"UpSampling{rank}D")(2), [1, *[2] * rank, 2])
        case(f"pad{rank}d", getattr(layers, f"ZeroPadding{rank}D")(1), [1, *[2] * rank, 1])
    case("global average masked", layers.GlobalAveragePooling1D(), [2, 4, 3], masks=[STEPS])
    case("up2d bilinear", layers.UpSampling2D((2, 3), interpolation="bilinear"), [1, 3, 2, 2])
    case("pad2d uneven", layers.ZeroPadding2D(((0, 1), (2, 0))), [1, 2, 2, 2])
    case("resizing", layers.Resizing(3, 6), image)
    case("reshape", layers.Reshape((-1, 7)), line)
    case("leaky relu", layers.LeakyReLU(), [2, 4, 3], masks=[STEPS])


def norms() -> None:
    image, steps = [2, 3, 2, 4], [2, 4, 3]
    case("batch", layers.BatchNormalization(momentum=0.8), image)
    case("batch axis", layers.BatchNormalization(1, center=False, epsilon=0.1), image)
    case("batch masked", layers.BatchNormalization(momentum=0.5), steps, masks=[STEPS])
    case("batch inference", layers.BatchNormalization(), image, call=lambda layer, x: layer(x))
    case("batch frozen", layers.BatchNormalization(trainable=False), image)
    case("layer", layers.LayerNormalization(), steps, masks=[STEPS])
    case("layer axes", layers.LayerNormalization([1, 3], scale=False), image)
    case("rms", layers.RMSNormalization(), steps, masks=[STEPS])
    case("group", layers.GroupNormalization(2), image)
    case("group axis", layers.GroupNormalization(2, axis=1), steps)
    case("instance", layers.GroupNormalization(-1), image)


def attention() -> None:
    query, value, key = [2, 4, 3], [2, 3, 2], [2, 3, 5]

    def causal(layer: Any, x: Any) -> Any:
        return layer(x, x, use_causal_mask=True)

    def cross(layer: Any, *xs: Any) -> Any:
        return layer(*xs[:3], attention_mask=xs[3])

    # A padded query gathers the mean of the values, or zeros if the layer has a dropout rate.
    for name, rate in [("self masked", 0), ("self masked dropout", 0.5)]:
        case(name, layers.MultiHeadAttention(2, 2, dropout=rate), query, masks=[STEPS], call=lambda f, x: f(x, x))
    case("self causal", layers.MultiHeadAttention(2, 4, use_bias=False), query, call=causal)
    case("self image", layers.MultiHeadAttention(2, 2), [1, 2, 3, 3], call=lambda f, x: f(x, x))
    layer = layers.MultiHeadAttention(2, 3, value_dim=2, output_shape=(2, 2), dropout=0.5)
    case("cross", layer, query, value, key, SEEN, masks=[None, KEYS], call=cross)
    case("grouped", layers.GroupQueryAttention(2, 4, 2), query, call=causal)


def recurrent() -> None:
    x, state = [2, 4, 3], [2, 2]
    every = {"return_sequences": True, "return_state": True}

    def resume(layer: Any, x: Any, *state: Any) -> Any:
        # Beside a state, Keras does not look for the mask by itself.
        return layer(x, initial_state=list(state), mask=get_keras_mask(x))

    def stacked(model: Any, x: Any, *state: Any) -> Any:
        y, *first = resume(model.layers[0], x, *state[:4])
        y, *second = resume(model.layers[1], y, *state[4:])
        return y, first, second

    case("simple", layers.SimpleRNN(2), x)
    case("simple state", layers.SimpleRNN(2, **every), x, state, masks=[STEPS], call=resume)
    case("lstm", layers.LSTM(2, use_bias=False, activation="softsign", recurrent_activation="hard_sigmoid"), x)
    case("lstm state", layers.LSTM(2, **every), x, state, state, masks=[STEPS], call=resume)
    case("lstm backwards", layers.LSTM(2, go_backwards=True, return_sequences=True), x, masks=[STEPS])
    case("gru state", layers.GRU(2, **every), x, state, masks=[STEPS], call=resume)
    case("gru reset before", layers.GRU(2, reset_after=False, go_backwards=True), x, masks=[STEPS])
    case("both ways", layers.Bidirectional(layers.LSTM(2, return_sequences=True)), x, masks=[STEPS])
    for mode in ("sum", "mul", "ave"):
        case(f"both ways {mode}", layers.Bidirectional(layers.GRU(2), mode), x, masks=[STEPS])
    two = keras.Layer()
    two.layers = [layers.Bidirectional(layers.LSTM(5, **every)) for _ in range(2)]
    case("two layers both ways", two, [2, 4, 5], *[[2, 5]] * 8, call=stacked)


def models() -> None:
    def loss(model: Any, x: Any, labels: Any) -> Any:
        return keras.losses.SparseCategoricalCrossentropy()(labels, model(x, training=True))

    def slope(model: Any, x: Any) -> Any:
        """A gradient penalty's inner gradient, whose own gradients are of the second order."""
        model(x)

        def total(x: Any) -> Any:
            with keras.StatelessScope(list(zip(model.weights, [w.value for w in model.weights], strict=True))):
                return model(x, training=True).sum()

        return jax.grad(total)(x)

    def embedded(*rest: Any) -> Any:
        return keras.Sequential([layers.Embedding(5, 3, mask_zero=True), *rest])

    case("embedding", layers.Embedding(5, 3), TOKENS)
    middle = [layers.Dense(4), layers.Dropout(0), layers.LayerNormalization(), layers.Activation("tanh")]
    tagger = embedded(*middle, layers.GRU(2, return_sequences=True), layers.Dense(3, "softmax"))
    case("mask to loss", tagger, TOKENS, TOKENS % 3, call=loss)
    case("mask to pooling", embedded(layers.BatchNormalization(), layers.GlobalAveragePooling1D()), TOKENS)

    def critic(*first: Any) -> Any:
        return keras.Sequential([*first, layers.Flatten(), layers.Dense(1, "tanh")])

    case("penalty dense", critic(layers.Dense(4, "tanh"), layers.LayerNormalization()), [3, 3], call=slope)
    down = [layers.Conv2D(4, 3, 2, "same", activation="tanh"), layers.GroupNormalization(2), layers.MaxPooling2D(2)]
    case("penalty conv", critic(*down), [2, 4, 4, 2], call=slope)
    up = [layers.Conv1DTranspose(3, 2, 2, activation="tanh"), layers.BatchNormalization(), layers.RMSNormalization()]
    case("penalty batch", critic(*up, layers.AveragePooling1D(2)), [3, 2, 2], call=slope)


if __name__ == "__main__":
    for group in (spatial, norms, attention, recurrent, models):
        group()
    Path(__file__).with_name("keras.jsonl").write_text("\n".join(LINES) + "\n")
