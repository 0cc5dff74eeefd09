"""Picking elements by a condition, by an index, or by their place in a matrix."""

import math
from typing import Any

import numpy as np

from keras_tinsmith.src.convert import as_axes, as_ints, cast, convert_to_tensor, promote, read
from keras_tinsmith.src.indexing import as_indices
from keras_tinsmith.src.ops.numpy.operands import along, pair, with_size
from tinsmith import Tensor
from tinsmith import _native as native


def where(condition: Any, x1: Any = None, x2: Any = None) -> Any:
    if x1 is None and x2 is None:
        return nonzero(condition)
    if x1 is None or x2 is None:
        raise ValueError("`x1` and `x2` either both should be `None` or both should have non-None value.")
    return native.select(cast(condition, "bool"), *pair(x1, x2))


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(f"There must be one choice for each condition, not {len(choicelist)} for {len(condlist)}.")
    *choices, result = promote(*choicelist, default)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = native.select(cast(condition, "bool"), choice, result)
    return result


def nonzero(x: Any) -> tuple[Tensor, ...]:
    return tuple(cast(positions, "int32") for positions in np.nonzero(read(cast(x, "bool"))))


def take(x: Any, indices: Any, axis: int | None = None) -> Tensor:
    x, axis = along(x, axis)
    return native.gather(x, as_indices(indices, _length(x, axis)), axis)


def take_along_axis(x: Any, indices: Any, axis: int | None = None) -> Tensor:
    x, axis = along(x, axis)
    length = _length(x, axis)
    positions = as_indices(indices, length)
    if positions.ndim != x.ndim:
        raise ValueError(f"The indices {positions.shape} must have as many axes as the tensor {x.shape}.")
    others = with_size(x.shape, axis, 1), with_size(positions.shape, axis, 1)
    if others[0] != others[1]:
        shape = np.broadcast_shapes(*others)
        x = native.broadcast_to(x, with_size(shape, axis, length))
        positions = native.broadcast_to(positions, with_size(shape, axis, positions.shape[axis]))
    return native.take_along_axis(x, positions, axis)


def _length(x: Tensor, axis: int) -> int:
    shape = x.shape
    return shape[axis if -len(shape) <= axis < len(shape) else as_axes(axis, len(shape))[0]]


def unravel_index(indices: Any, shape: Any) -> tuple[Tensor, ...]:
    if isinstance(shape, list | tuple) and any(length is None for length in shape):
        raise ValueError(f"`shape` argument cannot contain `None`. Received: shape={shape}")
    indices, sizes = convert_to_tensor(indices), as_ints(shape)
    # As in JAX, an index beyond either end stands for that end.
    rest = native.clip(cast(indices, "int32"), -math.prod(sizes), math.prod(sizes) - 1)
    coordinates = []
    for length in reversed(sizes):
        coordinates.append(cast(native.remainder(rest, length), indices.dtype))
        rest = native.floor_divide(rest, length)
    return tuple(reversed(coordinates))


def diagonal(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return native.diagonal(convert_to_tensor(x), offset, axis1, axis2)


def diag(x: Any, k: int = 0) -> Tensor:
    x = convert_to_tensor(x)
    if x.ndim == 2:
        return native.diagonal(x, k, 0, 1)
    if x.ndim != 1:
        raise ValueError(f"`diag` takes a vector or a matrix, not a tensor of the shape {x.shape}.")
    zero = native.full((), 0, x.dtype)
    columns, positions = native.pad(x, [(max(k, 0), max(-k, 0))], zero), native.arange(x.size + abs(k))
    return native.select(native.equal(native.subtract(positions, native.expand_dims(positions, 1)), k), columns, zero)


def tril(x: Any, k: int = 0) -> Tensor:
    return native.tril(convert_to_tensor(x), k)


def triu(x: Any, k: int = 0) -> Tensor:
    return native.triu(convert_to_tensor(x), k)
