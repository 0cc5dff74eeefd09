"""What Keras's own tests of `ops.numpy` leave out: exact integers, edge cases, errors, and what stays on the device."""

import keras_tinsmith  # noqa: F401  # isort: skip
import keras
import ml_dtypes
import numpy as np
import pytest
from against_numpy import draw
from keras import ops

from tinsmith import _native as native


def assert_same(actual, expected):
    np.testing.assert_array_equal(ops.convert_to_numpy(actual), expected, strict=True)


@pytest.mark.parametrize(
    ("equation", "left", "right"),
    [
        ("ab,bc->ac", (2, 5000), (5000, 3)),
        ("...bc,bcd->...d", (2, 1, 40, 70), (40, 70, 2)),
        ("abcd,bcd->a", (2, 40, 40, 40), (40, 40, 40)),
        ("ab,bc", (2, 3000), (3000, 2)),
        ("aa,ab->b", (3, 3), (3, 2)),
    ],
)
def test_products_of_bytes_are_exact(equation, left, right):
    generator = np.random.default_rng(0)
    # Of one sign, so that the sums pass the last whole number that a float can count to.
    a, b = (generator.integers(-128, -110, shape).astype("int8") for shape in (left, right))
    assert_same(ops.einsum(equation, a, b), np.einsum(equation, a.astype("int32"), b.astype("int32")))


@pytest.mark.parametrize("shapes", [(3, 3), ((2, 3), 3), (3, (2, 3, 4)), ((2, 1, 2, 3), (4, 3, 2)), ((2, 0), (0, 2))])
@pytest.mark.parametrize(("dtype", "largest"), [("int8", 127), ("int32", 20_000)])
def test_matmul_of_integers(shapes, dtype, largest):
    a, b = (x.astype(dtype) for x in draw(*shapes, low=-largest, high=largest))
    assert_same(ops.matmul(a, b), a.astype("int32") @ b.astype("int32"))


def test_integers_keep_every_digit():
    base, exponent = np.array([3, -7, 0, 0, -1, 0], "int32"), np.array([19, 11, 0, 5, 101, 64], "int32")
    assert_same(ops.power(base, exponent), base**exponent)
    assert_same(ops.power(base, 9), base**9)
    a, b = np.array([1836311903, -12, 0, 0], "int32"), np.array([1134903170, 18, 5, 0], "int32")
    assert_same(ops.gcd(a, b), np.gcd(a, b))
    assert_same(ops.lcm(a[1:], b[1:]), np.lcm(a[1:], b[1:]))
    assert_same(ops.arange(2**30 + 1, 2**30 - 9, -3), np.arange(2**30 + 1, 2**30 - 9, -3, "int32"))
    assert_same(ops.linspace(0, 49, 50, dtype="int32"), np.arange(50, dtype="int32"))


@pytest.mark.parametrize("dtype", ["float32", "float16", ml_dtypes.bfloat16])
def test_nextafter(dtype):
    limits = ml_dtypes.finfo(dtype)
    sizes = [1e-6, 0.1, 1, 1.5, 2 - limits.eps, 4096, limits.max, np.inf, np.nan]
    x = np.array(sizes + [-size for size in sizes], dtype)
    with np.errstate(all="ignore"):
        expected = np.nextafter(x[:, None], x).astype("float32")
    assert_same(ops.cast(ops.nextafter(x[:, None], x), "float32"), expected)


def test_ldexp_spans_the_range():
    x, exponent = np.array([1e-37, 1e38, 3, 0], "float32"), np.array([240, -240, 10, 1000], "int32")
    assert_same(ops.ldexp(x, exponent), np.ldexp(x, exponent))


def test_bools():
    a, b = np.array([True, True, False, False]), np.array([True, False, True, False])
    x = ops.convert_to_tensor(a)
    for actual, expected in [(x & b, a & b), (x | b, a | b), (x ^ b, a ^ b), (x + b, a + b), (x * True, a), (~x, ~a)]:
        assert_same(actual, expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8", "uint32"])
def test_a_number_takes_the_tensors_type(dtype):
    x = ops.ones(3, dtype)
    results = [x + 2, 2 - x, x * 2, x**2, 2**x, x // 2, x % 2, ops.maximum(x, 2), ops.clip(x, 0, 2), ops.where(x, x, 2)]
    assert {y.dtype for y in results} == {dtype}


def test_integers_become_the_default_float():
    keras.config.set_floatx("float16")
    try:
        x = ops.arange(3)
        assert {y.dtype for y in (x / 2, x * 0.5, ops.exp(x), ops.mean(x), ops.where(x, 1.0, 0.0))} == {"float16"}
    finally:
        keras.config.set_floatx("float32")


@pytest.mark.parametrize("bad", [3, -4])
def test_take_checks_its_indices(bad):
    with pytest.raises(IndexError, match=str(bad)):
        ops.take(ops.ones((3, 2)), ops.convert_to_tensor([0, bad]), axis=0).numpy()


def test_vectorize_excludes():
    repeated = ops.vectorize(lambda word, x: x * len(word), excluded={0})
    assert_same(repeated("abc", np.arange(3, dtype="int32")), np.array([0, 3, 6], "int32"))


def test_these_can_be_replayed():
    def step(inputs):
        x, n = inputs
        return [
            ops.roll(x, n[0]),
            ops.pad(x, 5, "reflect"),
            ops.linspace(x[0], x[1], 3),
            ops.eye(3, k=n[0]),
            ops.digitize(x, ops.sort(x)),
            ops.isin(n, n + 1),
            ops.lcm(n, n + 2),
            ops.power(n, n),
            ops.median(x),
            ops.nextafter(x, 0.0),
            ops.histogram(x, 3)[0],
            ops.segment_max(x, n, 4),
            ops.det(ops.diag(x)),
        ]

    first, second = (
        [ops.convert_to_tensor(x), ops.convert_to_tensor(n)]
        for x, n in (([1.0, 2.0, 3.0, 4.0], [0, 1, 2, 3]), ([0.5, -2.0, 7.0, 1.0], [2, 3, 3, 1]))
    )
    for replayed, eager in zip(native.Program(first, step).run(second), step(second), strict=True):
        assert_same(replayed, eager.numpy())


@pytest.mark.parametrize(
    "call",
    [
        lambda: ops.zeros((2, -1)),
        lambda: ops.arange(0, 3, 0),
        lambda: ops.pad(ops.ones(3), (-1, 0)),
        lambda: ops.pad(ops.ones(3), 1, "mirror"),
        lambda: ops.repeat(ops.ones(3), [1, 2]),
        lambda: ops.split(ops.ones(3), 2),
        lambda: ops.matmul(ops.ones((2, 1), "int8"), ops.ones((3, 2), "int8")),
        lambda: ops.power(ops.arange(3), -1),
        lambda: ops.bincount(ops.arange(-1, 2)),
        lambda: ops.take(ops.ones(3), 0, axis=1),
    ],
)
def test_bad_arguments(call):
    with pytest.raises(ValueError):
        call()
