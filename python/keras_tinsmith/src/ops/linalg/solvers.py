"""Inverses and the solutions of linear systems."""

from typing import Any

import ml_dtypes
import numpy as np

from keras_tinsmith.src.convert import convert_to_tensor
from keras_tinsmith.src.ops.linalg.host import matrices, on_host, transposed
from keras_tinsmith.src.ops.numpy.creation import eye
from keras_tinsmith.src.ops.numpy.operands import float_pair
from keras_tinsmith.src.ops.numpy.products import matmul
from tinsmith import Tensor
from tinsmith import _native as native


def inv(a: Any) -> Tensor:
    def rule(outputs: list[Tensor], upstream: list[Tensor]) -> list[Tensor]:
        turned = transposed(outputs[0])
        return [-(turned @ upstream[0] @ turned)]

    return on_host("`inv`", np.linalg.inv, [matrices(a, "inv")], rule)[0]


def solve(a: Any, b: Any) -> Tensor:
    left, right = float_pair(a, b)
    if right.ndim in (1, left.ndim - 1):
        return native.squeeze(_solve(left, native.expand_dims(right, -1)), -1)
    return _solve(left, right)


def _solve(a: Tensor, b: Tensor) -> Tensor:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (native.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))

    def rule(outputs: list[Tensor], upstream: list[Tensor]) -> list[Tensor]:
        of_b = _solve(transposed(a), upstream[0])
        return [-(of_b @ transposed(outputs[0])), of_b]

    return on_host("`solve`", np.linalg.solve, [a, b], rule)[0]


def solve_triangular(a: Any, b: Any, lower: bool = False) -> Tensor:
    return solve((native.tril if lower else native.triu)(convert_to_tensor(a), 0), b)


def cholesky_inverse(a: Any, upper: bool = False) -> Tensor:
    x = matrices(a, "cholesky_inverse")
    inverse = inv(native.tril(transposed(x) if upper else x, 0))
    return transposed(inverse) @ inverse


def pinv(x: Any, rcond: Any = None) -> Tensor:
    a = matrices(x, "pinv")
    cutoff = 10 * rounding_error(a) if rcond is None else np.asarray(rcond)

    def rule(outputs: list[Tensor], upstream: list[Tensor]) -> list[Tensor]:
        (inverse,), turned, gradient = outputs, transposed(outputs[0]), transposed(upstream[0])
        # Beyond the inverse's own rule, the spaces that the columns and the rows span can turn.
        of_columns, of_rows = gradient @ inverse @ turned, turned @ inverse @ gradient
        outside = of_columns - a @ (inverse @ of_columns) + of_rows - of_rows @ inverse @ a
        return [outside - turned @ upstream[0] @ turned]

    return on_host("`pinv`", lambda array: np.linalg.pinv(array, cutoff), [a], rule)[0]


def rounding_error(x: Tensor) -> float:
    """The fraction of the greatest singular value below which one cannot be told from zero."""
    return max(x.shape[-2:]) * float(ml_dtypes.finfo(x.dtype).eps)


def lstsq(a: Any, b: Any, rcond: Any = None) -> Tensor:
    left, right = float_pair(a, b)
    if left.ndim != 2 or right.ndim not in (1, 2) or left.shape[0] != right.shape[0]:
        raise ValueError(f"`lstsq` takes a matrix, and a vector or matrix of its height: {left.shape}, {right.shape}.")
    return pinv(left, rounding_error(left) if rcond is None or rcond < 0 else rcond) @ right


def matrix_power(a: Any, n: int) -> Tensor:
    base = inv(a) if n < 0 else convert_to_tensor(a)
    if n == 0:
        return native.broadcast_to(eye(base.shape[-1], dtype=base.dtype), base.shape)
    result = base
    for bit in bin(abs(n))[3:]:
        result = matmul(result, result)
        result = matmul(result, base) if bit == "1" else result
    return result
