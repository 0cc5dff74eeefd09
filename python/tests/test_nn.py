"""The operations of `keras.ops.nn`: values and gradients beside JAX's, and where Tinsmith does more."""

import keras_tinsmith  # isort: skip

import itertools
from collections import defaultdict

import keras
import numpy as np
import pytest
import scipy.special
from beside_jax import Case, check
from keras import ops

ACTIVATIONS = """celu elu gelu glu hard_shrink hard_sigmoid hard_silu hard_tanh leaky_relu log_sigmoid log_softmax relu
relu6 selu sigmoid silu soft_shrink softmax softplus softsign sparse_plus sparse_sigmoid sparsemax squareplus tanh
tanh_shrink""".split()
FIRST = "channels_first"
LABELS = np.array([[1, 2, 2], [3, 1, 0]], "int32")
SHARES = np.random.default_rng(1).uniform(0.1, 0.9, (2, 3, 4))
# The second sample's first key is hidden, so under a causal mask its first query sees nothing.
KEYS = np.array([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]], bool)[:, None, None]
HEADS = [(2, 5, 4, 3), (2, 5, 2, 3), (2, 5, 2, 3)]

CASES: dict[str, Case] = {
    "exact gelu": (lambda b, x: b.nn.gelu(x, False), [(9,)]),
    "learned slopes": (lambda b, x, a: b.nn.leaky_relu(x, a) + b.nn.elu(x, a) + b.nn.celu(x, a), [(9,), 0.7]),
    "learned squareplus": (lambda b, x, a: b.nn.squareplus(x, a), [(9,), 0.7]),
    "threshold": (lambda b, x: b.nn.threshold(x, 0.2, -3.0), [(9,)]),
    "softmax of all": (lambda b, x: b.nn.softmax(x, None) + b.nn.log_softmax(x, 0), [(3, 4)]),
    "conv": (lambda b, x, k: b.nn.conv(x, k, (2, 1), "same"), [(2, 6, 5, 3), (3, 2, 3, 4)]),
    "grouped conv": (lambda b, x, k: b.nn.conv(x, k, 1, "valid", FIRST, 2), [(2, 4, 9), (3, 2, 6)]),
    "dot products": (lambda b, x, y: b.numpy.matmul(x, y), [(3, 2, 1, 5), (3, 2, 5, 1)]),
    "3-d conv": (lambda b, x, k: b.nn.conv(x, k), [(1, 3, 4, 3, 2), (2, 2, 2, 2, 3)]),
    "depthwise": (lambda b, x, k: b.nn.depthwise_conv(x, k, 2, "same", FIRST), [(2, 3, 6, 5), (3, 3, 3, 2)]),
    "separable": (lambda b, *x: b.nn.separable_conv(*x), [(2, 6, 3), (3, 3, 2), (1, 6, 4)]),
    "transposed": (lambda b, x, k: b.nn.conv_transpose(x, k, 2, "same"), [(2, 3, 4, 3), (3, 4, 2, 3)]),
    "output padding": (lambda b, x, k: b.nn.conv_transpose(x, k, 3, "same", 2, FIRST), [(2, 3, 4), (4, 2, 3)]),
    "wide output padding": (lambda b, x, k: b.nn.conv_transpose(x, k, 1, "same", 3), [(2, 4, 3), (3, 2, 3)]),
    "max pool": (lambda b, x: b.nn.max_pool(x, 3, 2, "same", FIRST), [(2, 3, 6, 5)]),
    "average pool": (lambda b, x: b.nn.average_pool(x, (3, 2), 2, "same"), [(2, 6, 5, 3)]),
    "adaptive max": (lambda b, x: b.nn.adaptive_max_pool(x, (3, 2), FIRST), [(2, 3, 7, 5)]),
    "adaptive average": (lambda b, x: b.nn.adaptive_average_pool(x, 3), [(2, 7, 3)]),
    "unfold": (lambda b, x: b.nn.unfold(x, (2, 3), (2, 1), 1, (1, 2)), [(2, 3, 5, 6)]),
    "fold": (lambda b, x: b.nn.fold(x, (5, 7), (2, 3), (2, 1), 1, (1, 2)), [(2, 12, 20)]),
    "depth to space": (lambda b, x: b.nn.depth_to_space(b.nn.depth_to_space(x, 2), 2, FIRST), [(1, 4, 3, 8)]),
    "space to depth": (lambda b, x: b.nn.space_to_depth(b.nn.space_to_depth(x, 2), 2, FIRST), [(1, 4, 8, 3)]),
    "categorical": (lambda b, t, x: b.nn.categorical_crossentropy(t, x, axis=1), [(2, 3, 4), SHARES]),
    "categorical logits": (lambda b, t, x: b.nn.categorical_crossentropy(t, x, True), [SHARES, (2, 3, 4)]),
    "sparse": (lambda b, x: b.nn.sparse_categorical_crossentropy(LABELS[..., None], x), [SHARES]),
    "sparse logits": (lambda b, x: b.nn.sparse_categorical_crossentropy(LABELS, x, True), [(2, 3, 4)]),
    "binary": (lambda b, t, x: b.nn.binary_crossentropy(t, x), [SHARES[::-1], SHARES]),
    "binary logits": (lambda b, t, x: b.nn.binary_crossentropy(t, x, True), [[0, 1, 0.3, 1, 0], [0, 0, 2, -99, 99]]),
    "ctc": (lambda b, x: b.nn.ctc_loss(LABELS, x, [3, 2], [6, 4]), [(2, 6, 4)]),
    "psnr": (lambda b, x, y: b.nn.psnr(x, y, 2.0), [(3, 4), (3, 4)]),
    "attention": (lambda b, *x: b.nn.dot_product_attention(*x, scale=0.3), [*HEADS, (1, 4, 5, 5)]),
    "causal padding": (lambda b, *x: b.nn.dot_product_attention(*x, mask=KEYS, is_causal=True), HEADS),
    "padded queries": (lambda b, *x: b.nn.dot_product_attention(*x, mask=KEYS & KEYS.swapaxes(2, 3)), HEADS),
    "learned scale": (lambda b, s, *x: b.nn.dot_product_attention(*x, scale=s), [0.4, *HEADS]),
    "moments": (lambda b, x: b.numpy.stack(b.nn.moments(x, (0, 1))), [(2, 3, 4)]),
    "batch norm": (lambda b, x, *w: b.nn.batch_normalization(x, *b.nn.moments(x, (0,)), -1, *w), [(5, 4), (4,), (4,)]),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_agrees_with_jax(name: str) -> None:
    places = [[-80, -4, -2.5, -0.9, -0.2, 0], [0.1, 0.4, 0.7, 2, 7, 80]]
    check(lambda b, x: getattr(b.nn, name)(x), [places], tolerance=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_an_operation_agrees_with_jax(name: str) -> None:
    check(*CASES[name])


@pytest.mark.parametrize("data_format", ["channels_last", FIRST])
@pytest.mark.parametrize("convolve", [ops.conv, ops.depthwise_conv])
def test_a_convolution_reads_through_zero_padding(convolve, data_format: str) -> None:
    random = np.random.default_rng(0)
    image, kernel = (np.float32(random.normal(size=shape)) for shape in [(2, 4, 4, 4), (3, 5, 4, 2)])
    widths = [(0, 0), (1, 0), (2, 1)]
    widths.insert(1 if data_format == FIRST else 3, (0, 0))
    for value in (0.0, 1.0):
        found, expected = (
            convolve(pad(image, widths, constant_values=value), kernel, 2, "valid", data_format)
            for pad in (ops.pad, np.pad)
        )
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_values_that_fused_kernels_skip_still_get_their_gradients() -> None:
    x = ops.array(np.float32(np.random.default_rng(0).normal(size=(4, 5, 3))))
    with keras_tinsmith.GradientTape() as tape:
        tape.watch(x)
        normed = ops.batch_normalization(x, *ops.moments(x, (0, 1)), -1)
        padded = ops.pad(ops.relu(normed), [(0, 0), (1, 1), (0, 0)])
        total = ops.sum(ops.conv(padded, ops.ones((1, 3, 1))))
    of_normed, of_padded = tape.gradient(total, [normed, padded])
    np.testing.assert_array_equal(of_padded, np.ones((4, 7, 3)))
    np.testing.assert_array_equal(of_normed, normed.numpy() > 0)


@pytest.mark.parametrize("bad", [None, 0, 1, 2])
def test_loss_scaling_finds_a_gradient_that_is_not_finite(bad: int | None) -> None:
    gradients = [np.ones(shape, "float32") for shape in [(3,), (2, 4), (513, 512)]]
    if bad is not None:
        gradients[bad].flat[-1] = np.inf
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD())
    assert bool(optimizer.check_finite([None, *map(ops.array, gradients)])) == (bad is None)


def test_a_saturated_activation_keeps_its_loss_and_gradient() -> None:
    logits = ops.array([[40.0, -40.0]])
    losses = {
        "sparse": lambda x: ops.sparse_categorical_crossentropy([1], keras.activations.softmax(x)),
        "categorical": lambda x: ops.categorical_crossentropy([[0, 1]], keras.activations.softmax(x)),
        "binary": lambda x: ops.binary_crossentropy([[0, 1]], keras.activations.sigmoid(x)),
        "widened": lambda x: ops.sparse_categorical_crossentropy(
            [1], ops.cast(keras.activations.softmax(ops.cast(x, "float16")), "float32")
        ),
    }
    for name, loss in losses.items():
        with keras_tinsmith.GradientTape() as tape:
            tape.watch(logits)
            total = ops.sum(loss(logits))
        assert float(total) == pytest.approx(80), name
        np.testing.assert_allclose(tape.gradient(total, logits), [[1, -1]], err_msg=name)


def test_the_logits_of_another_activation_or_axis_are_not_used() -> None:
    logits, labels = np.float32([[1, -2, 0.5], [0, 3, 1]]), [2, 0]
    for output in (keras.activations.sigmoid(ops.array(logits)), keras.activations.softmax(ops.array(logits), axis=0)):
        shares = output.numpy() / output.numpy().sum(1, keepdims=True)
        found = ops.sparse_categorical_crossentropy(labels, output)
        np.testing.assert_allclose(found, -np.log(shares[[0, 1], labels]), rtol=1e-5)
    found = ops.binary_crossentropy(np.ones((2, 3)), keras.activations.softmax(ops.array(logits)))
    np.testing.assert_allclose(found, -scipy.special.log_softmax(logits, 1), rtol=1e-5)


def test_an_impossible_class_costs_nothing_unless_it_is_the_target() -> None:
    output = keras.activations.softmax(ops.array([[0.0, -np.inf, 0.0]]))
    np.testing.assert_allclose(ops.categorical_crossentropy([[1, 0, 0]], output), [np.log(2)], rtol=1e-6)


@pytest.mark.parametrize("from_logits", [False, True])
@pytest.mark.parametrize("label", [-1, 4])
def test_a_label_out_of_range_raises(from_logits: bool, label: int) -> None:
    with pytest.raises(IndexError):
        ops.sparse_categorical_crossentropy([0, label, 1], SHARES[0], from_logits).numpy()
    np.testing.assert_array_equal(ops.one_hot([1, label], 4, axis=0), [[0, 0], [1, 0], [0, 0], [0, 0]])


def test_a_wide_beam_finds_the_exact_probability_of_each_labelling() -> None:
    logits, lengths = np.random.default_rng(2).normal(size=(2, 4, 3)), [4, 3]
    labels, scores = ops.ctc_decode(logits, lengths, "beam_search", beam_width=32, top_paths=3, mask_index=1)
    for row, length in enumerate(lengths):
        shares, totals = scipy.special.softmax(logits[row], 1), defaultdict[tuple[int, ...], float](float)
        for path in itertools.product(range(3), repeat=length):
            totals[tuple(each for each, _ in itertools.groupby(path) if each != 1)] += shares[
                range(length), path
            ].prod()
        best = sorted(totals, key=totals.__getitem__, reverse=True)[:3]
        assert labels[:, row].tolist() == [[*each, *[-1] * (4 - len(each))] for each in best]
        np.testing.assert_allclose(scores[row], np.log([totals[each] for each in best]), rtol=1e-5)
