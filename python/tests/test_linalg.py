"""`ops.linalg` against NumPy and SciPy, with its gradients. `m` stands for `keras.ops` or `numpy.linalg`."""

import keras_tinsmith  # noqa: F401  # isort: skip
import keras
import numpy as np
import pytest
import scipy.linalg
from against_numpy import check_values, check_with_gradients, draw
from keras import ops

SQUARE, TALL, WIDE = (2, 3, 3), (2, 4, 2), (2, 2, 4)
STEPS = np.diag([4.0, 9.0, 14.0]).astype("float32")


def definite(x):
    return x + x.swapaxes(-1, -2) + STEPS


CASES = {
    "inv": (lambda m, a: m.inv(a + STEPS), SQUARE),
    "solve": (lambda m, a, b: m.solve(a + STEPS, b), SQUARE, (1, 3, 2)),
    "solve for a vector": (lambda m, a, b: m.solve(a + STEPS, b), (3, 3), 3),
    "cholesky": (lambda m, a: [m.cholesky(definite(a)), m.cholesky(definite(a), upper=True)], SQUARE),
    "eigh": (lambda m, a: tuple(m.eigh(definite(a))), SQUARE),
    "eig": (lambda m, a: tuple(m.eig(a + STEPS)), SQUARE),
    "slogdet": (lambda m, a: tuple(m.slogdet(a)), SQUARE),
    "matrix_power": (lambda m, a: [m.matrix_power(a / 2 + STEPS / 9, n) for n in (-2, 0, 1, 5)], SQUARE),
    "vector norms": (lambda m, x: [m.norm(x, o, 1) for o in (None, 0, 1, 2, 3, -1, np.inf, -np.inf)], (2, 3)),
    "matrix norms": (lambda m, x: [m.norm(x, o, (2, 0), True) for o in ("fro", "nuc", 1, -1, 2, -2, np.inf)], TALL),
    **{f"det {n}": (lambda m, a: m.det(a), (2, n, n)) for n in (1, 2, 3, 4)},
    **{f"qr {shape}": (lambda m, a: tuple(m.qr(a)), shape) for shape in (SQUARE, TALL, WIDE)},
    **{f"svd {shape}": (lambda m, a: tuple(m.svd(a, False)), shape) for shape in (SQUARE, TALL, WIDE)},
    **{f"pinv {shape}": (lambda m, a: m.pinv(a), shape) for shape in (TALL, WIDE)},
}


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    function, *shapes = CASES[name]
    check_with_gradients(lambda *x: function(ops, *x), lambda *x: function(np.linalg, *x), draw(*shapes), 1e-4)


@pytest.mark.parametrize("lower", [False, True])
def test_triangles(lower):
    check_with_gradients(
        lambda a, b: [ops.solve_triangular(a + STEPS, b, lower), ops.cholesky_inverse(a + STEPS, not lower)],
        lambda a, b: [
            scipy.linalg.solve_triangular(a + STEPS, b, lower=lower),
            scipy.linalg.cho_solve((a + STEPS, lower), np.eye(3)),
        ],
        draw((3, 3), (3, 2)),
    )


def test_det_of_a_singular_matrix_has_a_gradient():
    (a,) = draw((5, 5))
    a[:, 1] = 0
    check_with_gradients(ops.det, np.linalg.det, [a], 1e-4)


def test_lstsq():
    check_with_gradients(ops.lstsq, lambda a, b: np.linalg.lstsq(a, b)[0], draw((5, 2), (5, 3)))


@pytest.mark.parametrize("shape", [(4, 4), (5, 3), (3, 5)])
def test_lu_factor(shape):
    (a,) = draw(shape)
    check_values(ops.lu_factor(a), scipy.linalg.lu_factor(a))


@pytest.mark.parametrize("function", [ops.lu_factor, ops.svd, lambda a: ops.qr(a, "complete")])
def test_a_missing_gradient_is_an_error(function):
    with pytest.raises(NotImplementedError, match="stop_gradient"):
        ops.grad(lambda a: ops.sum(function(a)[0]))(*draw((3, 2)))


def test_second_derivative():
    # That of 1 / x is 2 / x³.
    slope = ops.grad(lambda a: ops.sum(ops.inv(a)))
    check_values(ops.grad(lambda a: ops.sum(slope(a)))(np.array([[2.0]])), np.array([[0.25]]))


def test_jvp():
    a, b, da, db = draw(*[(2, 2)] * 4)
    result, change, auxiliary = ops.jvp(lambda a, b: (ops.sin(a) @ b, "more"), (a, b), (da, db), has_aux=True)
    check_values([result, change], [np.sin(a) @ b, (np.cos(a) * da) @ b + np.sin(a) @ db])
    assert auxiliary == "more"


def test_a_layer_finds_its_shape_though_zeros_have_no_inverse():
    class Whitening(keras.layers.Layer):
        def call(self, x):
            return ops.inv(ops.cholesky(x))

    assert Whitening()(keras.Input((3, 3))).shape == (None, 3, 3)


def test_matrices_that_have_no_answer():
    for function, matrix in [(ops.inv, np.ones((2, 2))), (ops.cholesky, -np.eye(2)), (ops.eig, [[0, 1], [-1, 0]])]:
        with pytest.raises(ValueError):
            function(np.array(matrix, "float32"))
