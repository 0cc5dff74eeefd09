"""Determinants, norms and ranks."""

import math
from typing import Any

from keras_tinsmith.src.convert import as_axes, as_float, cast, operand
from keras_tinsmith.src.ops.linalg.factorizations import svd
from keras_tinsmith.src.ops.linalg.host import matrices, transposed
from keras_tinsmith.src.ops.linalg.solvers import rounding_error
from keras_tinsmith.src.ops.numpy.picking import take_along_axis
from keras_tinsmith.src.ops.numpy.products import cross
from keras_tinsmith.src.ops.numpy.shapes import moveaxis
from tinsmith import Tensor
from tinsmith import _native as native


def det(a: Any) -> Tensor:
    x = matrices(a, "det")
    wide, size = cast(x, "float32"), x.shape[-1]
    # The formulas for small matrices are cheaper, and exact for whole numbers.
    if size == 2:
        return cast(cross(wide[..., 0, :], wide[..., 1, :]), x.dtype)
    if size == 3:
        first, second, third = native.unstack(wide, -2)
        return cast(native.sum(first * cross(second, third), (-1,), False), x.dtype)
    return cast(_product_of_pivots(wide), x.dtype)


def _product_of_pivots(x: Tensor) -> Tensor:
    """Unlike in `slogdet`, each pivot is the greatest of all that is left. Zeros then come last, and so the gradient
    is right for a singular matrix too.
    """
    batch = x.shape[:-2]
    result = native.full((*batch, 1, 1), 1, x.dtype)
    for size in range(x.shape[-1], 0, -1):
        greatest = native.reshape(native.argmax(native.reshape(abs(x), (*batch, size * size)), -1), result.shape)
        places = native.arange(size)
        # It changes places with the first row, and then with the first column. A transpose has the same determinant.
        for chosen in (greatest % size, greatest // size):
            order = native.select(places == 0, chosen, native.select(places == chosen, 0, places))
            x = transposed(take_along_axis(x, order, -1))
            result = native.select(chosen == 0, result, -result)
        pivot = x[..., :1, :1]
        x, result = x[..., 1:, 1:] - native.divide_no_nan(x[..., 1:, :1], pivot) * x[..., :1, 1:], result * pivot
    return native.reshape(result, batch)


def matrix_rank(x: Any, tol: Any = None) -> Tensor:
    a = native.stop_gradient(matrices(x, "matrix_rank"))
    values = svd(a, compute_uv=False)
    least = values[..., :1] * rounding_error(a) if tol is None else native.expand_dims(cast(tol, a.dtype), -1)
    return native.sum(values > least, (-1,), False)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    x = as_float(x)
    axes, keep = as_axes(axis, x.ndim), bool(keepdims)
    if (ord is None and axis is None) or (len(axes), ord) in ((1, None), (1, 2), (2, None), (2, "fro")):
        return native.norm(x, axes, keep)
    if len(axes) == 1:
        return _of_vectors(x, ord, axes, keep)
    if len(axes) != 2 or axes[0] == axes[1]:
        raise ValueError(f"Invalid axis values ({axis}): a norm of {x.shape} is along one axis or two.")
    result = _of_matrices(moveaxis(x, axes, (-2, -1)), ord)
    return native.reshape(result, [1 if at in axes else size for at, size in enumerate(x.shape)]) if keep else result


def _of_vectors(x: Tensor, order: Any, axes: tuple[int, ...], keep: bool) -> Tensor:
    if isinstance(order, str):
        raise ValueError(f"Invalid `ord` argument for vector norm. Received: ord={order}")
    if order == 0:
        return cast(native.sum(native.not_equal(x, 0), axes, keep), x.dtype)
    if reduce := {1: native.sum, math.inf: native.max, -math.inf: native.min}.get(order):
        return reduce(native.abs(x), axes, keep)
    powers = native.pow(native.abs(cast(x, "float32")), operand(order))
    return cast(native.pow(native.sum(powers, axes, keep), 1 / float(order)), x.dtype)


def _of_matrices(x: Tensor, order: Any) -> Tensor:
    if order in ("nuc", 2, -2):
        sizes = svd(x, compute_uv=False)
    elif order in (1, -1, math.inf, -math.inf):
        sizes = native.sum(native.abs(x), (-2 if order in (1, -1) else -1,), False)
    else:
        raise ValueError(f"Invalid `ord` argument for matrix norm. Received: ord={order}")
    return (native.sum if order == "nuc" else native.max if order > 0 else native.min)(sizes, (-1,), False)
