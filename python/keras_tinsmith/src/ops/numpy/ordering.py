"""Sorting, searching, quantiles and counting."""

import math
import operator
from typing import Any

import numpy as np

from keras_tinsmith.src.convert import FLOATS, as_axes, as_float, cast, convert_to_tensor, promote, read
from keras_tinsmith.src.ops.numpy.operands import along, with_size
from tinsmith import Tensor
from tinsmith import _native as native


def sort(x: Any, axis: int | None = -1) -> Tensor:
    return native.sort(*along(x, axis))


def argsort(x: Any, axis: int | None = -1) -> Tensor:
    x = convert_to_tensor(x)
    return native.argsort(*along(x, axis if x.ndim else None))


def searchsorted(sorted_sequence: Any, values: Any, side: str = "left") -> Tensor:
    sequence, values = promote(sorted_sequence, values)
    if sequence.ndim != 1:
        raise ValueError(
            "`searchsorted` only supports 1-D sorted sequences. Use `keras.ops.vectorized_map` for more. "
            f"Received: sorted_sequence.shape={sequence.shape}"
        )
    if side not in ("left", "right"):
        raise ValueError(f"`side` must be 'left' or 'right', not {side!r}.")
    return native.searchsorted(sequence, values, side == "right")


def digitize(x: Any, bins: Any) -> Tensor:
    x, edges = promote(x, bins)
    rising = searchsorted(edges, x, "right")
    if edges.size < 2:
        return rising
    # Bins that the host knows to rise, as a layer's do, need no second search.
    if isinstance(bins, np.ndarray | list | tuple) and type(bins[0]) is not Tensor and bins[0] <= bins[-1]:
        return rising
    falling = native.subtract(edges.size, native.searchsorted(native.flip(edges, 0), x, True))
    return native.select(native.less_equal(native.index(edges, 0, 0), native.index(edges, 0, -1)), rising, falling)


def isin(x1: Any, x2: Any, assume_unique: bool = False, invert: bool = False) -> Tensor:
    x, members = promote(x1, x2)
    if not members.size:
        return native.full(x.shape, invert, "bool")
    members = sort(members, None)
    nearest = native.gather(members, native.minimum(native.searchsorted(members, x, False), members.size - 1), 0)
    return (native.not_equal if invert else native.equal)(x, nearest)


def quantile(x: Any, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False) -> Tensor:
    x, fractions = as_float(x), cast(q, "float32")
    axes = as_axes(axis, x.ndim)
    kept = [each for each in range(x.ndim) if each not in axes]
    shape = [x.shape[each] for each in kept] + [math.prod(x.shape[each] for each in axes)]
    result = native.quantile(native.reshape(native.permute(x, [*kept, *axes]), shape), fractions, -1, method)
    if not keepdims:
        return result
    return native.reshape(result, [*fractions.shape, *(1 if at in axes else size for at, size in enumerate(x.shape))])


def percentile(x: Any, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False) -> Tensor:
    return quantile(x, native.divide(cast(q, "float32"), 100), axis, method, keepdims)


def median(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return quantile(x, 0.5, axis, "midpoint", keepdims)


def bincount(x: Any, weights: Any = None, minlength: int = 0, sparse: bool = False) -> Tensor:
    """The number of bins depends on the values, which are read."""
    if sparse:
        raise ValueError("Unsupported value `sparse=True`: Tinsmith has no sparse tensors.")
    x = convert_to_tensor(x)
    if (x.dtype in FLOATS and x.size) or x.ndim not in (1, 2):
        raise TypeError(f"`bincount` takes a vector or a matrix of integers, not {x.shape} of {x.dtype}.")
    x = cast(x, "int32")
    values = read(x)
    if values.min(initial=0) < 0:
        raise ValueError(f"`bincount` cannot count the negative number {values.min()}.")
    bins, rows = max(int(values.max(initial=-1)) + 1, operator.index(minlength)), math.prod(x.shape[:-1])
    weights = native.full(x.shape, 1, "int32") if weights is None else convert_to_tensor(weights)
    if x.ndim == 2:
        x = native.add(x, native.expand_dims(native.multiply(native.arange(rows), bins), 1))
    counts = native.scatter(native.full((rows * bins,), 0, weights.dtype), x, weights, 0, "add")
    return native.reshape(counts, with_size(x.shape, -1, bins))


def unique(
    x: Any,
    sorted: bool = True,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    size: int | None = None,
    fill_value: Any = None,
) -> Any:
    """The host finds where the distinct values are. They are then taken on the device, and so have a gradient."""
    x = convert_to_tensor(x)
    rows, along_axis = along(x, axis)
    values = read(cast(rows, "float32") if rows.dtype in FLOATS else rows)
    _, first, inverse, counts = np.unique(values, True, True, True, axis, equal_nan=False)
    found = len(first)
    if size is not None:
        extra = max(size - found, 0)
        first = np.append(first[:size], np.full(extra, first[0] if found else 0))
        counts = np.pad(counts[:size], (0, extra))
    if found:
        distinct = native.gather(rows, cast(first, "int32"), along_axis)
    else:
        distinct = native.full(with_size(rows.shape, along_axis, len(first)), 0, rows.dtype)
    if fill_value is not None and len(first) > found:
        places = native.reshape(native.arange(len(first)), with_size((1,) * rows.ndim, along_axis, len(first)))
        distinct = native.select(native.less(places, found), distinct, cast(fill_value, x.dtype))
    inverse = inverse.reshape(x.shape if axis is None else -1)
    wanted = ((return_index, first), (return_inverse, inverse), (return_counts, counts))
    extras = [cast(array, "int32") for is_wanted, array in wanted if is_wanted]
    return (distinct, *extras) if extras else distinct
