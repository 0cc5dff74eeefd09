"""Each differentiable function of `ops.numpy` against NumPy's, with its gradient. `m` stands for either module."""

import keras_tinsmith  # isort: skip
import numpy as np
import pytest
from against_numpy import check_values, check_with_gradients, draw
from keras import ops

UNARY = """absolute arccos arcsin arcsinh arctan arctanh cbrt ceil conjugate copy cos cosh cumprod cumsum deg2rad diff
exp exp2 expm1 flip floor i0 log log10 log1p log2 max mean median min nan_to_num negative prod ptp ravel real
reciprocal round sign sin sinc sinh sort sqrt square squeeze std sum tan tanh trace transpose trapezoid tril triu
trunc var diag diagonal nanmean nanstd nanmedian cov corrcoef unique""".split()
BINARY = """add arctan2 divide floor_divide fmod hypot logaddexp logaddexp2 maximum minimum mod multiply power subtract
true_divide append kron outer heaviside copysign inner cross""".split()
MODES = "constant edge reflect symmetric wrap linear_ramp maximum minimum mean median".split()
IDS = np.array([[2, -1, 0], [0, 0, 1]])

CASES = {
    "arccosh": (lambda m, x: m.arccosh(x * x + 1.5), (4,)),
    "power of a number": (lambda m, x: [m.power(x, 2), m.power(x, 3), m.power(2.5, x)], (4,)),
    "clip": (lambda m, x, y: [m.clip(x, -1, 0.5), m.clip(x, None, y), m.clip(x, y, None), m.clip(x, y, 3)], (6,), (6,)),
    "ldexp": (lambda m, x: m.ldexp(x, IDS), (2, 3)),
    "where": (lambda m, x, y: [m.where(IDS > 0, x, y), m.where(IDS > 0, 2, y)], (2, 3), (3,)),
    "select": (lambda m, x, y: m.select([IDS > 1, IDS > 0], [x, y], 3), (2, 3), (2, 3)),
    "take": (lambda m, x: [m.take(x, IDS, 0), m.take(x, IDS, -1), m.take(x, IDS), m.take(x, -2, 1)], (3, 4)),
    "take_along_axis": (lambda m, x: m.take_along_axis(x, IDS[:, None], 2), (1, 2, 4)),
    "reductions": (lambda m, x: [m.sum(x, (0, -1)), m.mean(x, 1, keepdims=True), m.max(x, 0, initial=1)], (2, 3, 2)),
    "average": (lambda m, x, w: m.average(x, (2, 0), w * w), (2, 3, 4), (4, 2)),
    "trapezoid": (lambda m, y, x: m.trapezoid(y, x, axis=0), (4, 3), (4,)),
    "quantile": (lambda m, x: m.quantile(x, [0.1, 0.75], (0, 2), keepdims=True), (2, 3, 4)),
    "percentile": (lambda m, x: m.percentile(x, 30, 1, method="higher"), (2, 5)),
    "bincount": (lambda m, w: m.bincount(np.array([3, 0, 3]), w, 6), (3,)),
    "matmul": (lambda m, a, b, v: [m.matmul(a, b), m.matmul(a, v), m.matmul(v, b)], (2, 1, 2, 3), (2, 3, 2), (3,)),
    "dot": (lambda m, a, b, v: [m.dot(a, b), m.dot(a, v), m.dot(2, v), m.vdot(a, b)], (2, 2, 3), (2, 3, 2), (3,)),
    "tensordot": (lambda m, a, b: [m.tensordot(a, b, 1), m.tensordot(a, b, ([0, 2], [1, 0]))], (2, 2, 3), (3, 2)),
    "einsum": (lambda m, a, b: m.einsum("...ii,ij->j...", a, b), (2, 3, 3), (3, 2)),
    "correlate": (lambda m, a, b: m.correlate(a, b, "same"), (6,), (3,)),
    "joins": (lambda m, a, b: [f([a, b]) for f in (m.concatenate, m.stack, m.hstack, m.vstack, m.column_stack)], 3, 3),
    "split": (lambda m, x: [m.split(x, 2, 1), m.split(x, [1, -1], 1), m.split(x, [3, 1, 9], 1)], (2, 4)),
    "axes": (lambda m, x: [m.moveaxis(x, (0, 1), (-1, 0)), m.swapaxes(x, 0, 2), m.expand_dims(x, (0, -1))], (2, 3, 4)),
    "reshape": (lambda m, x: [m.reshape(x, (-1, 2)), m.broadcast_to(x, (2, 2, 3))], (2, 3)),
    "rot90": (lambda m, x: [m.rot90(x, k, (2, 0)) for k in range(-1, 4)], (2, 1, 3)),
    "roll": (lambda m, x: [m.roll(x, 2), m.roll(x, (1, -4), (0, 1)), m.roll(x, np.array([1, 2]), (0, 1))], (2, 3)),
    "repeat": (lambda m, x: [m.repeat(x, 2), m.repeat(x, [0, 3, 1], 1), m.tile(x, (2, 1, 2))], (2, 3)),
    "diag": (lambda m, x: [m.diag(x, k) for k in (-2, 0, 1)], (3,)),
    "full": (lambda m, x: [m.full((2, 3), x), m.full_like(np.ones((2, 3)), x)], (3,)),
    "meshgrid": (lambda m, *x: [m.meshgrid(*x), m.meshgrid(*x, indexing="ij")], 2, 3, 4),
    "vander": (lambda m, x: [m.vander(x), m.vander(x, 5, True)], (3,)),
    "linspace": (lambda m, a, b: [m.linspace(a, b, 4, axis=1), m.logspace(a, b, 3, False, 2)], (2,), ()),
    "vectorize": (lambda m, a, b: m.vectorize(m.dot, signature="(n),(n)->()")(a, b), (2, 1, 3), (2, 3)),
    "pad with pairs": (lambda m, x, v: m.pad(x, ((1, 2), (0, 1)), constant_values=v), (2, 3), (2, 2)),
    **{f"pad {mode}": (lambda m, x, mode=mode: m.pad(x, ((5, 1), (2, 7)), mode), (2, 3)) for mode in MODES},
}


@pytest.mark.parametrize("name", UNARY)
def test_unary(name):
    check_with_gradients(getattr(ops, name), getattr(np, name), draw((3, 4), low=0.1, high=0.9))


@pytest.mark.parametrize("name", BINARY)
def test_binary(name):
    check_with_gradients(getattr(ops, name), getattr(np, name), draw((2, 3), (3,), low=0.2))


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    function, *shapes = CASES[name]
    check_with_gradients(lambda *x: function(ops, *x), lambda *x: function(np, *x), draw(*shapes))


@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (ops.sinc, 0),
        (lambda x: ops.power(x, 2), 0),
        (lambda x: ops.power(x, 3.0), 0),
        (lambda x: ops.power(x, 0), 0),
        (lambda x: ops.divide_no_nan(1.0, x), 0),
        (lambda x: ops.logaddexp(x, x), 1),
        (lambda x: ops.vander(x, 3), 1),
        (lambda x: ops.prod(x + [1, 0]), [0, 1]),
        (lambda x: ops.nan_to_num(x + [np.inf, np.nan]), 0),
    ],
)
def test_gradient_at_zero(function, slope):
    x = ops.convert_to_tensor([0.0, 0.0])
    with keras_tinsmith.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    check_values(tape.gradient(y, x, unconnected_gradients="zero"), np.broadcast_to(slope, 2))
