"""The same elements in another shape or order."""

import operator
from typing import Any

import numpy as np
from keras.src.backend.common.backend_utils import normalize_shift_and_axis

from keras_tinsmith.src.convert import as_axes, as_ints, convert_to_tensor
from keras_tinsmith.src.ops.numpy.operands import along, listed_axes
from keras_tinsmith.src.text import for_layers, is_text_tensor
from tinsmith import Tensor
from tinsmith import _native as native


def ndim(x: Any) -> int:
    return len(x.shape) if hasattr(x, "shape") else convert_to_tensor(x).ndim


def size(x: Any) -> int:
    return convert_to_tensor(x).size


def reshape(x: Any, newshape: Any) -> Tensor:
    return native.reshape(convert_to_tensor(x), newshape if type(newshape) in (tuple, list) else as_ints(newshape))


def ravel(x: Any) -> Tensor:
    return along(x, None)[0]


def broadcast_to(x: Any, shape: Any) -> Tensor:
    return native.broadcast_to(convert_to_tensor(x), as_ints(shape))


def expand_dims(x: Any, axis: Any) -> Tensor:
    x = convert_to_tensor(x)
    if is_text_tensor(x):
        # With this and `squeeze`, a model fits text to the rank of its input.
        return for_layers(np.expand_dims(x.numpy(), axis))
    if type(axis) is int:
        return native.expand_dims(x, axis)
    for each in sorted(_distinct(axis, x.ndim + len(as_ints(axis)))):
        x = native.expand_dims(x, each)
    return x


def squeeze(x: Any, axis: Any = None) -> Tensor:
    x = convert_to_tensor(x)
    if is_text_tensor(x):
        return for_layers(np.squeeze(x.numpy(), axis))
    axes = [at for at, length in enumerate(x.shape) if length == 1] if axis is None else _distinct(axis, x.ndim)
    for each in sorted(axes, reverse=True):
        if x.shape[each] != 1:
            raise ValueError(f"Cannot squeeze axis={each} of {x.shape}, because the dimension is not 1.")
        x = native.squeeze(x, each)
    return x


def _distinct(axis: Any, rank: int) -> tuple[int, ...]:
    axes = as_axes(axis, rank)
    if len(set(axes)) != len(axes):
        raise ValueError(f"There is a repeated axis in {axis}.")
    return axes


def transpose(x: Any, axes: Any = None) -> Tensor:
    x = convert_to_tensor(x)
    return native.permute(x, tuple(reversed(range(x.ndim))) if axes is None else as_ints(axes))


def swapaxes(x: Any, axis1: int, axis2: int) -> Tensor:
    return native.swap_axes(convert_to_tensor(x), axis1, axis2)


def moveaxis(x: Any, source: Any, destination: Any) -> Tensor:
    x = convert_to_tensor(x)
    sources, destinations = _distinct(source, x.ndim), _distinct(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ValueError(f"`source` and `destination` must have as many axes as each other: {source}, {destination}.")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return native.permute(x, order)


def flip(x: Any, axis: Any = None) -> Tensor:
    x = convert_to_tensor(x)
    for each in listed_axes(axis, x.ndim):
        x = native.flip(x, each)
    return x


def rot90(array: Any, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    x = convert_to_tensor(array)
    if x.ndim < 2:
        raise ValueError(f"Input array must have at least 2 dimensions. Received: array.ndim={x.ndim}")
    if len(axes) != 2 or len(set(as_axes(axes, x.ndim))) != 2:
        raise ValueError(f"Invalid axes: {axes}. Axes must be a tuple of two different dimensions.")
    first, second = axes
    turns = operator.index(k) % 4
    x = flip(x, ((), second, (first, second), first)[turns])
    return native.swap_axes(x, first, second) if turns % 2 else x


def roll(x: Any, shift: Any, axis: Any = None) -> Tensor:
    x = convert_to_tensor(x)
    if axis is None:
        return native.reshape(roll(ravel(x), shift, 0), x.shape)
    if not isinstance(shift, int | list | tuple):
        shift = convert_to_tensor(shift)
        shift = native.unstack(shift, 0) if shift.ndim else shift
    shifts = list(shift) if isinstance(shift, list | tuple) else [shift]
    for places, each in zip(*normalize_shift_and_axis(shifts, as_ints(axis)), strict=True):
        if isinstance(places, int | np.integer):
            x = native.roll(x, int(places), each)
        elif length := x.shape[each]:
            sources = native.subtract(native.arange(length), convert_to_tensor(places, "int32"))
            x = native.gather(x, native.remainder(sources, length), each)
    return x


def tile(x: Any, repeats: Any) -> Tensor:
    return native.tile(convert_to_tensor(x), _counts(repeats))


def repeat(x: Any, repeats: Any, axis: int | None = None) -> Tensor:
    x, axis = along(x, axis)
    counts = _counts(repeats)
    if len(counts) == 1:
        return native.repeat(x, counts[0], axis)
    if len(counts) != x.shape[axis]:
        raise ValueError(f"`repeats` must be one number, or one for each of {x.shape[axis]}, not {len(counts)}.")
    return native.gather(x, convert_to_tensor(np.repeat(np.arange(len(counts)), counts), "int32"), axis)


def _counts(repeats: Any) -> tuple[int, ...]:
    counts = as_ints(repeats)
    if counts and min(counts) < 0:
        raise ValueError(f"`repeats` cannot be negative. Received: repeats={counts}")
    return counts
