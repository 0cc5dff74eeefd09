"""Keras models of the kinds that people write, each with random data of its shape."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers, ops

RANDOM = np.random.default_rng(0)
Array = np.ndarray[Any, Any]


class Job(NamedTuple):
    model: keras.Model
    x: Array | list[Array]
    y: Array
    batch: int
    loss: str = "sparse_categorical_crossentropy"
    metrics: tuple[str, ...] = ()


MODELS: dict[str, Callable[[], Job]] = {}


def listed(make: Callable[[], Job]) -> Callable[[], Job]:
    MODELS[make.__name__] = make
    return make


def floats(*shape: int) -> Array:
    return RANDOM.random(shape, dtype=np.float32)


def ids(limit: int, *shape: int) -> Array:
    return RANDOM.integers(limit, size=shape, dtype=np.int32)


def padded_text(words: int, samples: int, length: int) -> Array:
    """As in real text, a few words are most of it, and the rest of a row is padding."""
    text = np.minimum(RANDOM.zipf(1.2, (samples, length)), words - 1).astype(np.int32)
    return text * (np.arange(length) <= ids(length, samples, 1))


def chain(x: Any, *stack: Callable[[Any], Any]) -> Any:
    for layer in stack:
        x = layer(x)
    return x


def classifier(x: Array, batch: int, *stack: Callable[[Any], Any], classes: int = 10) -> Job:
    """With a label for each sample, or for each of its positions if the stack keeps them."""
    given = keras.Input(x.shape[1:], dtype=str(x.dtype))
    scores = chain(given, *stack, layers.Dense(classes, "softmax", dtype="float32"))
    return Job(keras.Model(given, scores), x, ids(classes, len(x), *scores.shape[1:-1]), batch)


def scored(job: Job) -> Job:
    return job._replace(metrics=("accuracy",))


def application(build: Callable[..., keras.Model], side: int = 224) -> Job:
    body = build(weights=None, include_top=False, pooling="avg", input_shape=(side, side, 3))
    return classifier(floats(256, side, side, 3), 32, body)


def with_own_head(build: Callable[..., keras.Model], side: int, batch: int, steps: int) -> Job:
    model = build(weights=None, input_shape=(side, side, 3), classes=100)
    return scored(Job(model, floats(batch * steps, side, side, 3), ids(100, batch * steps), batch))


def normed_conv(filters: int, size: int = 3, strides: int = 1) -> Callable[[Any], Any]:
    convolve = layers.Conv2D(filters, size, strides, "same", use_bias=False)
    return lambda x: chain(x, convolve, layers.BatchNormalization(), layers.ReLU())


def encoder(count: int, heads: int, causal: bool = False) -> Callable[[Any], Any]:
    def blocks(x: Any) -> Any:
        width = x.shape[-1]
        for _ in range(count):
            seen = layers.LayerNormalization()(x)
            x += layers.MultiHeadAttention(heads, width // heads, dropout=0.1)(seen, seen, use_causal_mask=causal)
            x += chain(x, layers.LayerNormalization(), layers.Dense(4 * width, "gelu"), layers.Dense(width))
        return x

    return blocks


def mean_of_positions(x: Any) -> Any:
    return ops.mean(x, tuple(range(1, len(x.shape) - 1)))


@listed
def mlp() -> Job:
    stack = [layers.Flatten(), layers.Dense(128, "relu"), layers.Dropout(0.2)]
    return scored(classifier(floats(60000, 28, 28), 32, *stack))


@listed
def bilstm() -> Job:
    both_ways = [layers.Bidirectional(layers.LSTM(64, return_sequences=is_inner)) for is_inner in (True, False)]
    return scored(classifier(ids(20000, 640, 200), 32, layers.Embedding(20000, 128), *both_ways, classes=2))


@listed
def recommender() -> Job:
    stack = [layers.Embedding(1_000_000, 32), layers.Flatten(), layers.Dense(256, "relu")]
    return scored(classifier(ids(1_000_000, 40960, 26), 4096, *stack, classes=2))


@listed
def transformer() -> Job:
    def block(x: Any) -> Any:
        x = layers.LayerNormalization()(x + layers.Dropout(0.1)(layers.MultiHeadAttention(8, 32)(x, x)))
        inner = chain(x, layers.Dense(1024, "gelu"), layers.Dense(256), layers.Dropout(0.1))
        return layers.LayerNormalization()(x + inner)

    stack = [layers.Embedding(20000, 256), *[block] * 4, layers.GlobalAveragePooling1D()]
    return scored(classifier(ids(20000, 1280, 256), 64, *stack, classes=2))


@listed
def resnet50_small() -> Job:
    return with_own_head(keras.applications.ResNet50, side=32, batch=64, steps=30)


@listed
def mobilenet_v3() -> Job:
    return with_own_head(keras.applications.MobileNetV3Large, side=224, batch=32, steps=10)


@listed
def densenet121() -> Job:
    return with_own_head(keras.applications.DenseNet121, side=224, batch=32, steps=6)


@listed
def gru_tagger() -> Job:
    both_ways = layers.Bidirectional(layers.GRU(100, return_sequences=True))
    return classifier(padded_text(30000, 1280, 80), 64, layers.Embedding(30000, 100, mask_zero=True), both_ways)


@listed
def lstm_dropout() -> Job:
    lstm = layers.LSTM(128, dropout=0.2, recurrent_dropout=0.2)
    return classifier(padded_text(20000, 640, 80), 32, layers.Embedding(20000, 128), lstm)


@listed
def lstm_forecast() -> Job:
    model = keras.Sequential([keras.Input((720, 7)), layers.LSTM(32), layers.Dense(1)])
    return Job(model, floats(5120, 720, 7), floats(5120, 1), 256, "mse")


@listed
def wide_gru() -> Job:
    return classifier(ids(65, 640, 100), 64, layers.Embedding(65, 256), layers.GRU(512, return_sequences=True))


@listed
def text_cnn() -> Job:
    convolutions = [layers.Conv1D(128, 7, strides=3, activation="relu") for _ in range(2)]
    stack = [layers.Embedding(20000, 128), layers.Dropout(0.5), *convolutions, layers.GlobalMaxPooling1D()]
    return classifier(padded_text(20000, 1280, 500), 32, *stack)


@listed
def wavenet() -> Job:
    def gated(x: Any) -> Any:
        for dilation in (1, 2, 4, 8, 16, 32):
            signal, gate = ops.split(layers.Conv1D(96, 2, padding="causal", dilation_rate=dilation)(x), 2, -1)
            x += layers.Conv1D(48, 1)(ops.tanh(signal) * ops.sigmoid(gate))
        return x

    return classifier(floats(320, 4000, 1), 16, layers.Conv1D(48, 1), gated)


@listed
def small_gpt() -> Job:
    return classifier(ids(8000, 320, 256), 32, layers.Embedding(8000, 256), encoder(4, 4, causal=True), classes=8000)


@listed
def vit() -> Job:
    patches = [layers.Conv2D(64, 6, 6), layers.Reshape((144, 64))]
    return classifier(floats(2560, 72, 72, 3), 256, *patches, encoder(8, 4), mean_of_positions)


@listed
def mlp_mixer() -> Job:
    def mixing(x: Any) -> Any:
        for _ in range(4):
            across = [layers.Permute((2, 1)), layers.Dense(64, "gelu"), layers.Dense(64), layers.Permute((2, 1))]
            x += chain(x, layers.LayerNormalization(), *across)
            x += chain(x, layers.LayerNormalization(), layers.Dense(512, "gelu"), layers.Dense(256))
        return x

    patches = [layers.Conv2D(256, 8, 8), layers.Reshape((64, 256))]
    return classifier(floats(2560, 64, 64, 3), 128, *patches, mixing, mean_of_positions)


@listed
def unet() -> Job:
    def down_and_up(x: Any, widths: Sequence[int] = (32, 64, 128, 256)) -> Any:
        x = chain(x, normed_conv(widths[0]), normed_conv(widths[0]))
        if len(widths) == 1:
            return x
        below = layers.Conv2DTranspose(widths[0], 2, 2)(down_and_up(layers.MaxPooling2D()(x), widths[1:]))
        return chain(layers.Concatenate()([x, below]), normed_conv(widths[0]))

    return classifier(floats(160, 128, 128, 3), 16, down_and_up, classes=3)


@listed
def autoencoder() -> Job:
    down = [layers.Conv2D(width, 3, 2, "same", activation="relu") for width in (30, 70)]
    up = [layers.Conv2DTranspose(width, 4, 2, "same", activation="relu") for width in (70, 30)]
    model = keras.Sequential([keras.Input((64, 64, 3)), *down, *up, layers.Conv2D(3, 3, 1, "same")])
    images = floats(2560, 64, 64, 3)
    return Job(model, images, images, 128, "mse")


@listed
def upsampler() -> Job:
    stack = [layers.Conv2D(64, 5, 1, "same"), layers.GroupNormalization(8), layers.PReLU(shared_axes=(1, 2))]
    stack += [layers.UpSampling2D(2, interpolation="bilinear"), layers.Conv2D(3, 3, 1, "same")]
    model = keras.Sequential([keras.Input((64, 64, 3)), *stack])
    return Job(model, floats(320, 64, 64, 3), floats(320, 128, 128, 3), 16, "mae")


@listed
def video_cnn() -> Job:
    stack = []
    for width in (32, 64, 128):
        stack += [layers.Conv3D(width, 3, activation="relu"), layers.MaxPooling3D(), layers.BatchNormalization()]
    return classifier(floats(80, 32, 64, 64, 1), 8, *stack, mean_of_positions)


@listed
def point_net() -> Job:
    stack = []
    for width in (32, 64, 512):
        stack += [layers.Conv1D(width, 1), layers.BatchNormalization(), layers.ReLU()]
    return classifier(floats(640, 2048, 3), 32, *stack, layers.GlobalMaxPooling1D(), layers.Dense(256, "relu"))


@listed
def two_towers() -> Job:
    user, item = (keras.Input((), dtype="int32") for _ in range(2))
    score = layers.Dot(1)([layers.Embedding(200_000, 50)(user), layers.Embedding(50_000, 50)(item)])
    count = 409_600
    return Job(
        keras.Model([user, item], score), [ids(200_000, count), ids(50_000, count)], floats(count, 1), 8192, "mse"
    )


@listed
def tabular() -> Job:
    stack = []
    for width in (300, 150, 75):
        stack += [layers.Dense(width, "relu"), layers.BatchNormalization(), layers.Dropout(0.3)]
    return classifier(floats(128_000, 45), 256, *stack)


@listed
def xception() -> Job:
    return application(keras.applications.Xception, 160)


@listed
def efficientnet() -> Job:
    return application(keras.applications.EfficientNetB0)


@listed
def convnext() -> Job:
    return application(keras.applications.ConvNeXtTiny)


@listed
def inception() -> Job:
    return application(keras.applications.InceptionV3)
