"""Factorizations, with the rules for their gradients."""

from typing import Any

import numpy as np

from keras_tinsmith.src.ops.linalg.host import matrices, on_host, transposed
from keras_tinsmith.src.ops.linalg.solvers import inv
from keras_tinsmith.src.ops.numpy.creation import eye
from tinsmith import Tensor
from tinsmith import _native as native


def _symmetric(x: Tensor) -> Tensor:
    return (x + transposed(x)) * 0.5


def _row(x: Tensor) -> Tensor:
    return native.expand_dims(x, -2)


def _on_diagonal(x: Tensor) -> Tensor:
    return eye(x.shape[-1], dtype=x.dtype) * _row(x)


def _over_gaps(x: Tensor, values: Tensor) -> Tensor:
    """Each element over its column's value less its row's. Where those are equal the vectors are arbitrary: 0."""
    return native.divide_no_nan(x, _row(values) - native.expand_dims(values, -1))


def cholesky(a: Any, upper: bool = False) -> Tensor:
    def rule(outputs: list[Tensor], upstream: list[Tensor]) -> list[Tensor]:
        inverse, middle = inv(outputs[0]), transposed(outputs[0]) @ upstream[0]
        return [transposed(inverse) @ ((native.tril(middle, 0) + native.tril(middle, -1)) * 0.5) @ inverse]

    (lower,) = on_host("`cholesky`", np.linalg.cholesky, [_symmetric(matrices(a, "cholesky"))], rule)
    return transposed(lower) if upper else lower


def eigh(x: Any) -> tuple[Tensor, ...]:
    def rule(outputs: list[Tensor], upstream: list[Tensor]) -> list[Tensor]:
        values, vectors = outputs
        middle = _on_diagonal(upstream[0]) + _over_gaps(transposed(vectors) @ upstream[1], values)
        return [vectors @ middle @ transposed(vectors)]

    return tuple(on_host("`eigh`", np.linalg.eigh, [_symmetric(matrices(x, "eigh"))], rule))


def eig(x: Any) -> tuple[Tensor, ...]:
    def real_eig(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, vectors = np.linalg.eig(array)
        if np.any(values.imag):
            raise ValueError("This matrix has complex eigenvalues, and Tinsmith has no complex tensors.")
        return values.real, vectors.real

    def rule(outputs: list[Tensor], upstream: list[Tensor]) -> list[Tensor]:
        values, vectors = outputs
        # Each vector keeps a length of 1, so only the part of its gradient that is across it counts.
        across = upstream[1] - vectors * native.sum(vectors * upstream[1], (-2,), True)
        middle = _on_diagonal(upstream[0]) + _over_gaps(transposed(vectors) @ across, values)
        return [transposed(inv(vectors)) @ middle @ transposed(vectors)]

    return tuple(on_host("`eig`", real_eig, [matrices(x, "eig")], rule))


def qr(x: Any, mode: Any = "reduced") -> tuple[Tensor, ...]:
    if mode not in ("reduced", "complete"):
        raise ValueError(f"`mode` argument value not supported. Expected one of {{'reduced', 'complete'}}: {mode!r}.")
    a = matrices(x, "qr")
    rows, columns = a.shape[-2:]

    def rule(outputs: list[Tensor], upstream: list[Tensor]) -> list[Tensor]:
        (q, r), (of_q, of_r) = outputs, upstream
        if rows < columns:
            # The first columns decide `q`, and the rest of `r` is its transpose times the other columns.
            of_rest = of_r[..., rows:]
            of_q = of_q + a[..., rows:] @ transposed(of_rest)
            return [native.concat([_of_qr(q, r[..., :rows], of_q, of_r[..., :rows]), q @ of_rest], -1)]
        return [_of_qr(q, r, of_q, of_r)]

    if mode == "complete" and rows > columns:
        return tuple(on_host("the complete `qr` of a tall matrix", lambda array: np.linalg.qr(array, mode), [a], None))
    return tuple(on_host("`qr`", np.linalg.qr, [a], rule))


def _of_qr(q: Tensor, r: Tensor, of_q: Tensor, of_r: Tensor) -> Tensor:
    middle = r @ transposed(of_r) - transposed(of_q) @ q
    return (of_q + q @ (native.tril(middle, 0) + transposed(native.tril(middle, -1)))) @ transposed(inv(r))


def svd(x: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    a = matrices(x, "svd")
    rows, columns = a.shape[-2:]

    def rule(outputs: list[Tensor], upstream: list[Tensor]) -> list[Tensor]:
        (u, s, vh), (of_u, of_s, of_vh) = outputs, upstream
        if not compute_uv:
            return [(u * _row(of_s)) @ vh]
        left, right, column = transposed(u) @ of_u, vh @ transposed(of_vh), native.expand_dims(s, -1)
        turns = (left - transposed(left)) * _row(s) + column * (right - transposed(right))
        gradient = u @ (_over_gaps(turns, s * s) + _on_diagonal(of_s)) @ vh
        # The longer vectors can also leave the space that they span.
        if rows > columns:
            gradient = gradient + native.divide_no_nan(of_u - u @ left, _row(s)) @ vh
        if rows < columns:
            gradient = gradient + u @ native.divide_no_nan(of_vh - transposed(right) @ vh, column)
        return [gradient]

    if compute_uv and full_matrices and rows != columns:
        return tuple(on_host("`svd` with `full_matrices=True`", np.linalg.svd, [a], None))
    u, s, vh = on_host("`svd`", lambda array: np.linalg.svd(array, full_matrices=False), [a], rule)
    return (u, s, vh) if compute_uv else s


def lu_factor(x: Any) -> tuple[Tensor, ...]:
    return tuple(on_host("`lu_factor`", _eliminated, [matrices(x, "lu_factor")], None))


def _eliminated(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian elimination with partial pivoting, in LAPACK's format. NumPy has none to call."""
    factors = array.copy()
    pivots = np.zeros((*array.shape[:-2], min(array.shape[-2:])), np.int32)
    for at in np.ndindex(array.shape[:-2]):
        matrix = factors[at]
        for step in range(pivots.shape[-1]):
            pivots[at][step] = row = step + int(np.argmax(np.abs(matrix[step:, step])))
            matrix[[step, row]] = matrix[[row, step]]
            matrix[step + 1 :, step] /= matrix[step, step] or 1
            matrix[step + 1 :, step + 1 :] -= np.outer(matrix[step + 1 :, step], matrix[step, step + 1 :])
    return factors, pivots
