"""The models that Keras builds for the parity tests. A new layer, loss or optimizer needs one line here.

Then run `python parity.py make NAME`, where NAME is the case that changed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
from keras import constraints as C
from keras import layers as L
from keras import losses, ops
from keras import optimizers as O
from keras import regularizers as R

ROWS = 8  # Two batches of one shape, for which JAX compiles once.


@dataclass
class Case:
    model: Any
    x: list[Any]
    y: list[Any] | None = None  # By default, random numbers in the outputs' shapes.
    compile: dict[str, Any] = field(default_factory=lambda: {"optimizer": O.SGD(0.05), "loss": "mse"})
    warm: bool = False  # Whether Keras trains it before saving, so that the optimizer has state.


def floats(*shape: int) -> Any:
    return np.random.standard_normal((ROWS, *shape)).astype("float32")


def ints(top: int, *shape: int) -> Any:
    return np.random.randint(0, top, (ROWS, *shape)).astype("int32")


def tokens(vocabulary: int, length: int) -> Any:
    return (1 + ints(vocabulary - 1, length)) * (np.arange(length) <= ints(length, 1))


def flat(tensors: Any) -> Any:
    return L.Concatenate()([L.Flatten()(x) for x in keras.tree.flatten(tensors)])


def side_by_side(*branches: tuple[tuple[int, ...], Any]) -> Case:
    """Each branch is a sample's shape and a layer. A Dense before it shows the gradient that the layer passes back."""
    x = keras.Input((3,))
    outputs = [layer(L.Reshape(shape)(L.Dense(math.prod(shape))(x))) for shape, layer in branches]
    return Case(keras.Model(x, flat(outputs)), [floats(3)])


def halves(function: Callable[[Any, Any], Any]) -> Callable[[Any], Any]:
    return lambda x: function(*ops.split(x, 2, axis=-1))


def merged(layer: Any) -> Callable[[Any], Any]:
    return halves(lambda a, b: layer([a, b]))


def core() -> Case:
    names = """celu elu exponential gelu glu hard_shrink hard_sigmoid hard_silu hard_tanh leaky_relu linear log_sigmoid
        log_softmax mish relu relu6 selu sigmoid silu soft_shrink softmax softplus softsign sparse_plus sparse_sigmoid
        sparsemax squareplus tanh tanh_shrink"""
    return side_by_side(
        *[((4,), L.Activation(name)) for name in names.split()],
        ((4,), L.LeakyReLU(0.1)),
        ((2, 3), L.Dense(2, L.LeakyReLU(0.4), use_bias=False, kernel_initializer="he_normal")),
        ((3,), L.Dense(2, L.ReLU(6), bias_initializer=keras.initializers.Constant(0.5))),
        ((3,), L.Dense(2, "tanh", trainable=False)),
        ((3,), lambda x: L.Dropout(0.5, seed=3)(x, training=False)),
    )


def convolution() -> Case:
    return side_by_side(
        ((6, 2), L.Conv1D(2, 2, padding="causal", dilation_rate=2)),
        ((4, 5, 4), L.Conv2D(2, (2, 3), (2, 1), "same", groups=2, activation="relu")),
        ((3, 3, 3, 1), L.Conv3D(2, 2, use_bias=False)),
        ((3, 2), L.Conv1DTranspose(2, 3, 2, output_padding=1)),
        ((2, 3, 2), L.Conv2DTranspose(1, 3, 2, "same")),
        ((2, 2, 2, 1), L.Conv3DTranspose(1, 2)),
        ((5, 2), L.DepthwiseConv1D(2, depth_multiplier=2)),
        ((4, 4, 2), L.DepthwiseConv2D(3, 2, "same")),
    )


def pooling_and_reshaping() -> Case:
    line, square, cube = (5, 2), (3, 4, 2), (2, 3, 2, 1)
    return side_by_side(
        (line, L.MaxPooling1D(3, 2, "same")),
        (square, L.MaxPooling2D()),
        (cube, L.MaxPooling3D()),
        (line, L.AveragePooling1D(2, 1)),
        (square, L.AveragePooling2D((2, 3), padding="same")),
        (cube, L.AveragePooling3D(2)),
        (line, L.GlobalMaxPooling1D()),
        (square, L.GlobalMaxPooling2D(keepdims=True)),
        (cube, L.GlobalMaxPooling3D()),
        (line, L.GlobalAveragePooling1D(keepdims=True)),
        (square, L.GlobalAveragePooling2D()),
        (cube, L.GlobalAveragePooling3D()),
        (line, L.Reshape((-1, 5))),
        (line, L.UpSampling1D(2)),
        (square, L.UpSampling2D((1, 2), interpolation="bilinear")),
        (cube, L.UpSampling3D((2, 1, 1))),
        (line, L.ZeroPadding1D((1, 2))),
        (square, L.ZeroPadding2D(((0, 1), (2, 0)))),
        (cube, L.ZeroPadding3D((1, 0, 0))),
        (square, L.Resizing(4, 3)),
    )


def more_core() -> Case:
    slopes = keras.initializers.RandomNormal()
    return side_by_side(
        *[((6,), layer) for layer in (L.ReLU(), L.ReLU(0.5), L.ReLU(None, 0.2), L.ReLU(0.9, 0.2, 0.3), L.ELU(0.4))],
        ((2, 3), L.PReLU()),
        ((2, 2, 3), L.PReLU(slopes, shared_axes=[1, 2], **rules("alpha"))),
        *[((2, 3), L.Softmax(axis)) for axis in (-1, 1, (1, 2))],
        ((2, 3), lambda x: L.Softmax()(x, mask=x > 0)),
        ((2,), L.Identity()),
        ((3,), L.ActivityRegularization(0.02, 0.03)),
        ((2, 3), L.EinsumDense("abc,cde->abde", (None, 2, 2), "tanh", "de", **rules("kernel", "bias"))),
        ((2, 3), L.EinsumDense("...x,xy->...y", 2, bias_axes="y")),
        ((2, 3), L.EinsumDense("ab...,bc->ac...", 4, bias_axes="c")),
        ((2, 3), L.EinsumDense("abc,bcd->adb", (3, 2))),
        ((5, 2), L.SeparableConv1D(3, 2, 2, depth_multiplier=2, **rules("depthwise", "pointwise", "bias"))),
        ((3, 4, 2), L.SeparableConv2D(2, 3, padding="same", dilation_rate=2, activation="relu", use_bias=False)),
        ((5, 2), L.Cropping1D((1, 2))),
        ((3, 4, 1), L.Cropping2D(((0, 1), (2, 0)))),
        ((3, 3, 2, 1), L.Cropping3D((1, 0, 0))),
        ((2, 3, 2), L.Permute((3, 1, 2))),
        ((2,), L.RepeatVector(3)),
        ((5, 2), L.AdaptiveAveragePooling1D(3)),
        ((4, 5, 1), L.AdaptiveAveragePooling2D(2)),
        ((2, 3, 2, 1), L.AdaptiveAveragePooling3D((1, 2, 2))),
        ((6, 2), L.AdaptiveMaxPooling1D(2)),
        ((5, 3, 1), L.AdaptiveMaxPooling2D((3, 2))),
        ((2, 3, 2, 1), L.AdaptiveMaxPooling3D(1)),
    )


def preprocessing() -> Case:
    adapted, whole = L.Normalization(), L.Normalization(axis=None, invert=True)
    adapted.adapt(3 * floats(2, 3) + 1)
    whole.adapt(3 * floats(3) + 1)
    image = (4, 5, 2)
    return side_by_side(
        ((2, 3), adapted),
        ((3,), whole),
        ((2, 3), L.Normalization(axis=1, mean=[0.5, -1.0], variance=[2.0, 0.3])),
        ((3,), L.Normalization(mean=0.5, variance=2.0)),
        ((3,), L.Rescaling(0.5, -1)),
        ((2, 3), L.Rescaling([1.0, 2.0, -0.5], np.array([0.0, 1.0, 2.0]))),
        ((2, 3), L.UnitNormalization()),
        ((2, 3), L.UnitNormalization((1, 2))),
        (image, L.CenterCrop(3, 2)),
        (image, L.CenterCrop(6, 3)),
        # A range of one value takes the chance out of training.
        (image, L.RandomTranslation((0.3, 0.3), (-0.45, -0.45))),
        (image, L.RandomTranslation((-0.4, -0.4), (0.55, 0.55), "wrap", "nearest")),
        (image, L.RandomRotation((0.1, 0.1), "constant", fill_value=0.7)),
        (image, L.RandomRotation((-0.7, -0.7), "nearest")),
        (image, L.RandomZoom((0.6, 0.6))),
        (image, L.RandomZoom((-0.3, -0.3), (0.4, 0.4), "constant")),
        (image, L.RandomBrightness((0.1, 0.1), (-1, 1))),
        (image, L.RandomContrast((-0.4, 0.4), (-1, 1))),
    )


def noise() -> Case:
    """It is not compiled: the two sides draw other numbers."""
    image = (3, 4, 2)
    case = side_by_side(
        *[((3,), layer) for layer in (L.AlphaDropout(0.3), L.GaussianDropout(0.3, seed=1), L.GaussianNoise(0.3))],
        ((2, 3), L.Dropout(0.3, noise_shape=(None, 1, 3))),
        ((3, 2), L.SpatialDropout1D(0.3)),
        (image, L.SpatialDropout2D(0.3)),
        ((2, 2, 2, 2), L.SpatialDropout3D(0.3)),
        *[(image, layer) for layer in (L.RandomFlip(), L.RandomFlip("horizontal"), L.RandomTranslation(0.2, 0.1))],
        *[(image, layer) for layer in (L.RandomRotation(0.1), L.RandomZoom(0.2), L.RandomContrast(0.2))],
        (image, lambda x: L.GlobalAveragePooling2D()(L.RandomCrop(2, 2)(x))),
        (image, keras.Sequential([L.RandomCrop(2, 3), L.CenterCrop(2, 3), L.Flatten(), L.Dense(2)])),
    )
    case.compile = {}
    return case


def wrappers() -> Case:
    block = keras.Sequential([L.Dense(2, activity_regularizer="l2"), L.Dense(2, **rules("kernel"))])
    return side_by_side(
        ((2, 3), L.TimeDistributed(L.Dense(2, "softmax"))),
        ((2, 3, 2), L.TimeDistributed(L.Conv1D(2, 2), trainable=False)),
        ((2, 3), L.TimeDistributed(L.Dense(2, trainable=False))),
        ((2, 3), L.TimeDistributed(block)),
        ((3, 2), L.TimeDistributed(L.BatchNormalization(momentum=0.5))),
        ((3,), L.SpectralNormalization(L.Dense(2))),
        ((3, 2), L.SpectralNormalization(L.Conv1D(3, 2), power_iterations=2)),
        ((2, 2), L.RNN(L.LSTMCell(2), return_state=True, go_backwards=True)),
        ((2, 2), L.RNN([L.GRUCell(3), L.SimpleRNNCell(2), L.GRUCell(1)], return_sequences=True)),
        ((2, 4, 1), L.ConvLSTM1D(1, 2, strides=2, return_state=True, go_backwards=True)),
        ((2, 3, 2, 1), L.ConvLSTM2D(2, 2, padding="same", return_sequences=True, **rules("kernel", "recurrent"))),
        ((2, 2, 2, 2, 1), L.ConvLSTM3D(1, (1, 2, 1), use_bias=False)),
    )


def stateful() -> Case:
    """One batch only: on JAX, Keras does not carry the state on."""
    recurrent = [L.LSTM(2, stateful=True, return_sequences=True), L.Bidirectional(L.GRU(2, stateful=True))]
    return Case(keras.Sequential([keras.Input((2, 3), batch_size=4), *recurrent]), [floats(2, 3)[:4]], compile={})


def padded_steps() -> Case:
    x = keras.Input((None, 2))
    a = L.Dense(2)(L.Masking(-1.0)(x))
    b = L.Dense(2)(L.Masking(-1.0)(ops.flip(x, 1)))
    passing = [L.ReLU(), L.ELU(), L.PReLU(shared_axes=[1]), L.Identity(), L.ActivityRegularization(0.01)]
    passing += [L.Rescaling(2.0), L.UnitNormalization(), L.Normalization(), L.SpatialDropout1D(0.0)]
    passing += [L.GaussianNoise(0.0), L.GaussianDropout(0.0), L.AlphaDropout(0.0)]
    dropping = [L.TimeDistributed(L.Dense(2)), L.EinsumDense("abc,cd->abd", (None, 2)), L.SeparableConv1D(2, 1)]
    dropping += [L.Cropping1D((0, 1)), L.SpectralNormalization(L.Dense(2))]
    sequences = [layer(a) for layer in passing + dropping]
    sequences += [L.Attention()([a, b]), L.AdditiveAttention()([a, b], use_causal_mask=True) * 1]
    attended, scores = L.MultiHeadAttention(1, 2)(L.Dense(2)(a), L.Dense(2)(b), return_attention_scores=True)
    outputs = [L.GlobalAveragePooling1D()(sequence) for sequence in [*sequences, attended * 1, scores[:, 0, :, :2]]]
    outputs += [L.RNN([L.SimpleRNNCell(2), L.LSTMCell(2)], go_backwards=True)(b)]
    return Case(keras.Model(x, flat(outputs)), [np.where(tokens(2, 4)[..., None], floats(4, 2), -1)])


def normalization() -> Case:
    return side_by_side(
        ((3, 4), L.BatchNormalization(momentum=0.5)),
        ((3, 4), L.BatchNormalization(axis=1, center=False)),
        ((4,), L.BatchNormalization(trainable=False, moving_mean_initializer="ones")),
        ((3, 4), L.LayerNormalization(axis=[1, 2], scale=False)),
        ((3, 4), L.GroupNormalization(2)),
        ((3, 4), L.GroupNormalization(-1, epsilon=0.1)),
        ((3, 4), L.RMSNormalization()),
    )


def recurrent() -> Case:
    return side_by_side(
        ((3, 2), L.SimpleRNN(2, "relu", go_backwards=True)),
        ((3, 2), L.LSTM(2, return_sequences=True, return_state=True)),
        ((3, 2), L.GRU(2, reset_after=False, use_bias=False, unroll=True)),
        ((3, 2), lambda x: L.LSTM(2)(x, initial_state=[x[:, 0], x[:, 1]])),
        ((3, 2), L.Bidirectional(L.GRU(2, return_state=True))),
        ((3, 2), L.Bidirectional(L.SimpleRNN(2, return_sequences=True), merge_mode="ave")),
        ((3, 2), L.Bidirectional(L.LSTM(2), backward_layer=L.LSTM(1, go_backwards=True))),
    )


def attention() -> Case:
    band = np.tri(3, 3, 1, dtype=bool)[None]
    # On JAX, Keras takes values of another size than the keys only if there is dropout.
    cross = L.MultiHeadAttention(1, 2, 3, dropout=0.1, output_shape=2)
    return side_by_side(
        ((3, 4), lambda x: L.MultiHeadAttention(2, 2)(x, x, use_causal_mask=True)),
        ((3, 4), lambda x: cross(query=x, value=x[:, 1:, 1:], key=x[:, 1:, 2:], training=False)),
        ((2, 2, 3), lambda x: L.MultiHeadAttention(1, 2, use_bias=False)(x, x)),
        ((3, 4), lambda x: L.GroupQueryAttention(2, 2, 1)(x, x, attention_mask=ops.convert_to_tensor(band))),
        ((3, 2), lambda x: L.MultiHeadAttention(2, 2)(x, x, use_causal_mask=True, return_attention_scores=True)),
        ((3, 2), lambda x: L.GroupQueryAttention(2, 4, 2)(x, x[:, 1:], return_attention_scores=True)),
        ((3, 2), lambda x: L.Attention(use_scale=True)([x, x[:, 1:, 1:], x[:, :2]], return_attention_scores=True)),
        ((3, 2), lambda x: L.Attention(True, "concat")([x, x], use_causal_mask=True)),
        ((3, 2), lambda x: L.AdditiveAttention()([x, x[:, 1:]])),
    )


def merging() -> Case:
    elementwise = [L.Add(), L.Subtract(), L.Multiply(), L.Average(), L.Maximum(), L.Minimum()]
    return side_by_side(
        *[((2, 4), merged(layer)) for layer in elementwise],
        ((2, 4), lambda x: L.Add()([x, x[:, 0], x])),
        ((2, 4), merged(L.Concatenate(axis=1))),
        ((6,), merged(L.Dot(1, normalize=True))),
        ((3, 6), merged(L.Dot((1, 2)))),
        ((2, 3, 4), halves(lambda a, b: L.Dot(-1)([a, b[:, 0, 0]]))),
    )


def arithmetic() -> Case:
    plain = """abs ceil cos erf exp expm1 floor negative relu relu6 selu sigmoid sign silu sin softplus softsign square
        stop_gradient tanh gelu elu leaky_relu hard_silu hard_sigmoid log_sigmoid softmax log_softmax normalize"""
    positive = "log log1p reciprocal rsqrt sqrt"
    reductions = "sum prod mean var std max min amax amin logsumexp norm"

    def each(x: Any) -> Any:
        a, b = ops.split(x, [2], axis=2)
        tests = [a > b, a >= 0, a < b, a <= 1, ops.equal(a, a), ops.not_equal(a, b), ops.isnan(a), ops.isfinite(a)]
        tests += [tests[0] & tests[1], tests[0] | tests[1], tests[0] ^ tests[1], ~tests[0]]
        tests += [ops.any(tests[0], axis=1), ops.all(tests[1], axis=(1, 2), keepdims=True)]
        return [
            *[getattr(ops, name)(a) for name in plain.split()],
            *[getattr(ops, name)(abs(a) + 0.5) for name in positive.split()],
            *[getattr(ops, name)(a, axis=-1, keepdims=len(name) == 3) for name in reductions.split()],
            *[ops.cast(test, "float32") for test in tests],
            *[a + b, 1 - a, a * np.array([1.0, -2.0]), a / (b * b + 1), a**2, a % 0.7, a // 0.7, ops.tan(a / 9)],
            *[ops.maximum(a, b), ops.minimum(a, 0.1), ops.clip(a, -0.5, 0.5), ops.round(a, 1), ops.cumsum(a, 1)],
            *[ops.exp(ops.where(a > 0, b, -np.inf)), ops.zeros_like(a), ops.ones_like(a), a @ ops.swapaxes(b, 1, 2)],
            *[ops.one_hot(ops.argmax(x, -1), 4), ops.cast(ops.argmin(x, 1, keepdims=True), "float32")],
            *[x[:, ::-1, 1:9:2], x[..., None, -1], x[:, -2:0:-1, :], ops.take(x, [0, -1], 2), ops.flip(x, 2)],
            *[ops.concatenate([a, b], 1), ops.stack([a, b], 2), ops.transpose(x, (0, 2, 1)), ops.reshape(x, (-1, 12))],
            *[ops.squeeze(ops.expand_dims(a, 1), 1), ops.repeat(a, 2, 1), ops.tile(a, (1, 2, 2))],
            ops.pad(a, ((0, 0), (1, 0), (0, 1)), constant_values=2.0),
        ]

    return side_by_side(((3, 4), each))


def contractions() -> Case:
    plain = (
        "celu cosh glu hard_shrink hard_tanh sinh soft_shrink sort sparse_plus sparse_sigmoid squareplus tanh_shrink"
    )
    matrix = np.arange(8, dtype="float32").reshape(4, 2) / 8

    def each(x: Any) -> Any:
        a, b = ops.split(x, 2, axis=2)
        return [
            *[getattr(ops, name)(a) for name in plain.split()],
            *[ops.einsum("bij,bkj->bik", a, b), ops.einsum("...j,jk", x, matrix), ops.einsum("bij->bj", x)],
            *[ops.einsum("bij,bik,bil->bjl", a, b, x), ops.dot(x, matrix), ops.tensordot(x, matrix.T, [[2], [1]])],
            *[ops.take_along_axis(a, ops.argsort(b), 2), ops.top_k(x, 2)[0], ops.tril(x), ops.triu(x, 1)],
            *[ops.roll(x, -1, 2), ops.moveaxis(ops.expand_dims(a, (1, -1)), 3, 1), *ops.unstack(a, axis=1)],
            *[*ops.moments(x, [1]), ops.log2(a * a + 1), ops.log10(a * a + 1), ops.logaddexp(a, b), ops.copy(a)],
            *[ops.divide_no_nan(a, ops.floor(b)), ops.cast(ops.isinf(a), "float32"), ops.elu(a, 0.3)],
            *[ops.threshold(a, 0.2, -1.0), ops.sparsemax(x), keras.activations.relu(a, 0.1)],
        ]

    return side_by_side(((3, 4), each))


def open_slices() -> Case:
    x = keras.Input((None, 2))
    parts = [x[:, :100], x[:, -100:], x[:, 1:-1:8], x[:, -5::-1], x[:, 60:1:-7], x[:, ::-2], ops.roll(x, 5, 1)]
    return Case(keras.Model(x, ops.concatenate(parts, 1)), [floats(11, 2)], compile={})


def truncation() -> Case:
    x = keras.Input((None, 2))
    outputs = [L.GlobalAveragePooling1D()(L.Conv1D(2, 3, 2, "same")(x[:, :30])), ops.var(x[:, -140:], 1)]
    return Case(keras.Model(x, flat(outputs)), [floats(3, 2)], compile={})


def long_slice() -> Case:
    x = keras.Input((None, 2), name="x")
    return Case(keras.Model(x, x[:, :100_000]), [floats(3, 2)], compile={})


def whole_pixels() -> Case:
    x = keras.Input((5, 5, 1), dtype="uint8")
    return Case(keras.Model(x, L.Rescaling(0.01)(L.Resizing(3, 3)(x))), [ints(256, 5, 5, 1)], compile={})


def masks() -> Case:
    x = keras.Input((None,), dtype="int32")
    a, b = (L.Embedding(6, 2, mask_zero=True)(words) for words in (x, ops.flip(x, 1)))
    plain = L.Embedding(6, 2)(x)
    sequences = [layer([a, b]) for layer in (L.Add(), L.Multiply(), L.Maximum(), L.Concatenate(), L.Concatenate(1))]
    sequences += [L.Minimum()([a, plain]), L.Add()([a, plain]), L.Concatenate(1)([a, plain]), a * 2]
    sequences += [L.BatchNormalization()(a), keras.Sequential([L.Dense(2)])(a)]
    # Attention takes its inputs' masks away from the layers that run after it, and leaves them to those before.
    query, value = L.Dense(2)(a), L.Dense(2)(b)
    attended = L.MultiHeadAttention(1, 2)(query, value)
    sequences += [attended, L.Add()([query, attended]), L.Dense(2)(value), L.Dense(2)(L.Dense(2)(L.Dense(2)(value)))]
    # Without a mask, what a padded query gathers counts.
    sequences += [L.GroupQueryAttention(2, 4, 2)(a, b) * 1]
    sequences += [L.MultiHeadAttention(1, 2, dropout=1e-9)(L.Dense(2)(a), L.Dense(2)(b)) * 1]
    outputs = [L.GlobalAveragePooling1D()(sequence) for sequence in sequences]
    outputs += [L.Bidirectional(L.LSTM(2))(a), L.GRU(2)(plain, mask=ops.not_equal(x, 1))]
    return Case(keras.Model(x, flat(outputs)), [tokens(6, 5)])


def first_state_and_mask() -> Case:
    """With a first state, Keras heeds only a mask that the call names."""
    x = keras.Input((4,), dtype="int32")
    words = L.Embedding(6, 2, mask_zero=True)(x)
    state = L.GlobalAveragePooling1D()(words)
    outputs = [
        L.GRU(2, return_sequences=True)(words, initial_state=state),
        L.GRU(2)(words, initial_state=state, mask=ops.not_equal(x, 0)),
        L.Bidirectional(L.SimpleRNN(2))(words, initial_state=[state, state * 2]),
        L.RNN(L.GRUCell(2))(words, initial_state=state),
    ]
    return Case(keras.Model(x, flat(outputs)), [tokens(6, 4)], compile={})


def stacked_masked() -> Case:
    """Keras 3.16.0 drops the mask after each of these, and so must a model that it saved."""
    inner = keras.Sequential([L.Bidirectional(L.SimpleRNN(2, return_sequences=True))])
    words = [keras.Input((4,), dtype="int32"), L.Embedding(6, 2, mask_zero=True)]
    model = keras.Sequential([*words, inner, L.GRU(2, return_sequences=True), L.Dense(1)])
    return Case(model, [tokens(6, 4)])


def rules(*weights: str) -> dict[str, Any]:
    """Another regularizer and constraint for each weight, so that a mix-up shows."""
    regularizers = [R.L2(0.03), R.L1(0.02), R.L1L2(0.01, 0.04)]
    constraints = [C.MaxNorm(0.4), C.MinMaxNorm(0.1, 0.3, 0.5, axis=-1), C.NonNeg()]
    options = {f"{weight}_regularizer": rule for weight, rule in zip(weights, regularizers, strict=False)}
    return options | {f"{weight}_constraint": rule for weight, rule in zip(weights, constraints, strict=False)}


def penalties() -> Case:
    both, active = rules("kernel", "bias"), {"activity_regularizer": R.L1L2(0.01, 0.02)}
    cell, shared = rules("kernel", "recurrent", "bias"), L.Dense(3, **both, **active)
    return side_by_side(
        ((3,), lambda x: shared(shared(x))),
        ((3,), L.Dense(4, kernel_regularizer=R.OrthogonalRegularizer(0.5), kernel_constraint=C.UnitNorm())),
        ((3,), L.Dense(2, kernel_regularizer=R.OrthogonalRegularizer(0.5, "columns"), bias_regularizer="l2")),
        ((3,), L.Dense(2, trainable=False, **both, **active)),
        ((3, 3, 1), L.Conv2D(2, 2, kernel_constraint=C.MaxNorm(0.5, [0, 1, 2]), **active)),
        ((2, 2), L.Conv1DTranspose(2, 2, **both)),
        ((3, 2), L.DepthwiseConv1D(2, **rules("depthwise", "bias"))),
        ((3,), lambda x: L.Embedding(3, 2, **rules("embeddings"))(ops.argmax(x, -1)) * x[:, 1:]),
        ((3,), L.BatchNormalization(**rules("gamma", "beta"))),
        ((3,), L.LayerNormalization(**rules("beta", "gamma"))),
        ((4,), L.GroupNormalization(2, **rules("gamma", "beta"))),
        ((2, 2), L.LSTM(2, return_state=True, **cell, **active)),
        ((2, 2), L.Bidirectional(L.SimpleRNN(2, **cell, **active))),
        ((2, 2), lambda x: L.MultiHeadAttention(1, 2, **rules("kernel"), bias_regularizer="l2", **active)(x, x)),
        ((2, 2), lambda x: L.GroupQueryAttention(2, 2, 1, **rules("kernel"), **active)(x, x)),
        ((2, 2), L.Flatten(**active)),
    )


def nested_and_shared() -> Case:
    shared = L.Dense(3, "tanh")
    u, v = keras.Input((3,), name="u"), keras.Input((3,), name="v")
    pair = keras.Model({"v": v, "u": u}, {"sum": L.Dense(3)(u) + v, "product": u * L.Dense(3)(v)})
    frozen = keras.Sequential([keras.Input((3,)), L.Dense(3), L.BatchNormalization()])
    frozen.trainable = False
    w = keras.Input((3,))
    last = keras.Model(w, L.Dense(3)(w))
    x = keras.Input((3,))
    both = pair({"u": shared(x), "v": frozen(x)})
    y = last(last(shared(L.Dense(3)(both["sum"])) - L.Dense(3)(both["product"])))
    return Case(keras.Model(x, y), [floats(3)], compile={"optimizer": O.Adam(0.01), "loss": "mse"}, warm=True)


def several_inputs_and_outputs() -> Case:
    a, b = keras.Input((2,), name="a"), keras.Input((None,), name="b", dtype="int32")
    h = L.Concatenate()([L.Dense(2)(a), L.GlobalMaxPooling1D()(L.Embedding(4, 2)(b))])
    model = keras.Model([b, a], [L.Dense(1, name="size")(h), L.Dense(3, "softmax", name="kind")(h)])
    settings = {
        "optimizer": O.SGD(0.1),
        "loss": {"size": "mae", "kind": "sparse_categorical_crossentropy"},
        "loss_weights": {"size": 0.3, "kind": 2.0},
        "metrics": {"size": ["mse"], "kind": ["accuracy"]},
        "weighted_metrics": [[], ["accuracy"]],
    }
    return Case(model, [ints(4, 3), floats(2)], [floats(1), ints(3)], settings)


def outputs_by_key() -> Case:
    x = keras.Input((3,))
    model = keras.Model(x, {"b": L.Dense(2, name="second")(x), "a": L.Dense(1, name="first")(x)})
    settings = {"optimizer": "sgd", "loss": {"b": "mse", "a": "mae"}, "metrics": {"b": ["mae"]}}
    return Case(model, [floats(3)], compile=settings)


def uncompiled() -> Case:
    return Case(small(), [floats(3)], compile={})


def mixed_precision() -> Case:
    mixed = [L.Dense(4, "tanh", dtype="mixed_float16"), L.LayerNormalization(dtype="mixed_float16")]
    model = keras.Sequential([keras.Input((3,)), *mixed, L.Dense(2)])
    optimizer = O.LossScaleOptimizer(O.SGD(0.05, 0.5), initial_scale=64.0, dynamic_growth_steps=2)
    return Case(model, [floats(3)], compile={"optimizer": optimizer, "loss": "mse"}, warm=True)


def small(activation: str | None = None) -> Any:
    return keras.Sequential([keras.Input((3,)), L.Dense(4, "tanh"), L.Dense(3, activation)])


def optimizer(make: Callable[[], Any]) -> Callable[[], Case]:
    return lambda: Case(small(), [floats(3)], compile={"optimizer": make(), "loss": "mse"}, warm=True)


def loss(loss: Any, activation: str | None, targets: Callable[[], Any], *metrics: Any) -> Callable[[], Case]:
    settings = {"optimizer": "sgd", "loss": loss, "metrics": list(metrics)}
    return lambda: Case(small(activation), [floats(3)], [targets()], settings)


def numbers() -> Any:
    return floats(3)


def labels() -> Any:
    return ints(3)


def one_hot() -> Any:
    return np.eye(3, dtype="float32")[labels()]


MODELS = [
    core,
    convolution,
    pooling_and_reshaping,
    normalization,
    recurrent,
    attention,
    merging,
    arithmetic,
    contractions,
    open_slices,
    truncation,
    long_slice,
    whole_pixels,
    masks,
    first_state_and_mask,
    stacked_masked,
    more_core,
    preprocessing,
    noise,
    wrappers,
    stateful,
    padded_steps,
    penalties,
    nested_and_shared,
    several_inputs_and_outputs,
    outputs_by_key,
    uncompiled,
    mixed_precision,
]

OPTIMIZERS = {
    "adadelta": optimizer(lambda: O.Adadelta(1.0, clipvalue=0.1)),
    "adafactor": optimizer(lambda: O.Adafactor(0.01)),
    "adagrad": optimizer(lambda: O.Adagrad(0.1)),
    "adam": optimizer(lambda: O.Adam(0.01, 0.8, amsgrad=True)),
    "adamax": optimizer(lambda: O.Adamax(0.01, global_clipnorm=0.5)),
    "adamw": optimizer(lambda: O.AdamW(O.schedules.CosineDecay(0.01, 9), 0.3)),
    "ftrl": optimizer(lambda: O.Ftrl(0.1, l2_regularization_strength=0.1)),
    "lamb": optimizer(lambda: O.Lamb(0.01, gradient_accumulation_steps=2)),
    "lion": optimizer(lambda: O.Lion(0.01)),
    "nadam": optimizer(lambda: O.Nadam(0.01)),
    "rmsprop": optimizer(lambda: O.RMSprop(0.01, momentum=0.5, centered=True)),
    "sgd": optimizer(lambda: O.SGD(0.05, 0.9, nesterov=True)),
}

LOSSES = {
    "binary_crossentropy": loss(losses.BinaryCrossentropy(from_logits=True), None, one_hot),
    "categorical_crossentropy": loss("categorical_crossentropy", "softmax", one_hot, "accuracy"),
    "binary_focal_crossentropy": loss(losses.BinaryFocalCrossentropy(True, 0.3, 1.5), "sigmoid", one_hot),
    "categorical_focal_crossentropy": loss(
        losses.CategoricalFocalCrossentropy(label_smoothing=0.1), "softmax", one_hot
    ),
    "categorical_hinge": loss("categorical_hinge", None, one_hot),
    "cosine_similarity": loss(losses.CosineSimilarity(), None, numbers),
    "hinge": loss("hinge", None, one_hot),
    "huber": loss(losses.Huber(0.5, reduction="sum"), None, numbers),
    "kl_divergence": loss("kl_divergence", "softmax", one_hot),
    "log_cosh": loss(losses.LogCosh(), None, numbers),
    "mean_absolute_error": loss("mae", None, numbers),
    "mean_absolute_percentage_error": loss("mape", None, lambda: 9 + numbers()),
    "mean_squared_logarithmic_error": loss("msle", "softplus", one_hot),
    "poisson": loss("poisson", "exponential", one_hot),
    "squared_hinge": loss("squared_hinge", None, one_hot),
    "mean_squared_error": loss(losses.mean_squared_error, None, numbers),
    "sparse_categorical_crossentropy": loss("sparse_categorical_crossentropy", "softmax", labels, "accuracy"),
}

CASES: dict[str, Callable[[], Case]] = {model.__name__: model for model in MODELS} | OPTIMIZERS | LOSSES
