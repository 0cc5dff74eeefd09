"""NumPy's indexing."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_tinsmith.src.convert import FLOATS, convert_to_tensor, read
from tinsmith import Tensor
from tinsmith import _native as native


def as_indices(indices: Any, size: int) -> Tensor:
    """`int32` positions along an axis of this size, where a negative one counts from the end."""
    positions = convert_to_tensor(indices)
    if positions.dtype in FLOATS and positions.size:
        raise TypeError(f"Indices must be integers, not {positions.dtype}.")
    is_signed = positions.dtype.startswith("int")
    positions = convert_to_tensor(positions, "int32")
    if not is_signed:
        return positions
    # One that is still out of range keeps its value, for the error to show.
    wrapped = native.add(positions, size)
    return native.select(
        native.logical_and(native.less(positions, 0), native.greater_equal(wrapped, 0)), wrapped, positions
    )


def flat_indices(indices: Sequence[Any], sizes: Sequence[int]) -> Tensor:
    """Positions in several axes that have been flattened into one, from the positions along each, which broadcast."""
    if len(indices) == 1:
        return as_indices(indices[0], sizes[0])
    flat = native.full((), 0, "int32")
    for positions, size in zip(indices, sizes, strict=True):
        # The gather checks them, since one past its own axis would land in the next row.
        flat = native.add(
            native.multiply(flat, size), native.gather(native.arange(size), as_indices(positions, size), 0)
        )
    return flat


def get_item(x: Tensor, key: Any) -> Tensor:
    key = key if isinstance(key, tuple) else (key,)
    parts = _spelled_out(key, x.shape)
    # Beside arrays, an integer is an array too, which decides where their axes go.
    has_arrays = any(type(part) is Tensor for part in parts)
    axis, indexed = 0, {}
    for part in parts:
        if part is None:
            x = native.expand_dims(x, axis)
        elif isinstance(part, slice):
            x = _slice(x, axis, part)
        elif isinstance(part, int) and not -x.shape[axis] <= part < x.shape[axis]:
            raise IndexError(f"index {part} is out of bounds for an axis of size {x.shape[axis]}")
        elif has_arrays:
            indexed[axis] = part
        else:
            x, axis = native.index(x, axis, part), axis - 1
        axis += 1
    return _gather(x, indexed, _are_apart(key)) if indexed else native.alias(x)


def _are_apart(key: tuple[Any, ...]) -> bool:
    """Whether anything stands between the arrays of a key, even an ellipsis of no axes. Their axes then go first."""
    places = [at for at, part in enumerate(key) if not (part is None or part is Ellipsis or isinstance(part, slice))]
    return places[-1] - places[0] >= len(places)


def _spelled_out(key: tuple[Any, ...], shape: tuple[int, ...]) -> list[Any]:
    """Only `None`, slices, integers and tensors of integers, with one for each axis up to the last that is indexed."""
    parts: list[Any] = []
    masks = {}
    for part in key:
        if part is None or part is Ellipsis or isinstance(part, slice) or type(part) is int:
            parts.append(part)
        elif isinstance(part, np.integer):
            parts.append(int(part))
        elif (array := convert_to_tensor(part)).dtype == "bool":
            if not array.ndim:
                raise IndexError("A single bool is not an index. Use `keras.ops.where` or `keras.ops.cond`.")
            masks[len(parts)] = array.shape
            parts.extend(map(convert_to_tensor, np.nonzero(read(array))))
        else:
            is_known = not array.ndim and array._constant is not None
            parts.append(array.__index__() if is_known else array)
    count = sum(part is not None and part is not Ellipsis for part in parts)
    if count > len(shape) or sum(part is Ellipsis for part in parts) > 1:
        raise IndexError(f"There are too many indices, or ellipses, for a tensor of the shape {shape}.")
    spelled: list[Any] = []
    for at, part in enumerate(parts):
        if at in masks:
            axis = sum(each is not None for each in spelled)
            if shape[axis : axis + len(masks[at])] != masks[at]:
                raise IndexError(f"A mask of the shape {masks[at]} does not fit {shape} from axis {axis}.")
        spelled.extend([slice(None)] * (len(shape) - count) if part is Ellipsis else [part])
    return spelled


def _slice(x: Tensor, axis: int, part: slice) -> Tensor:
    if part.start is None and part.stop is None and part.step is None:
        return x
    taken = range(*part.indices(x.shape[axis]))
    if not taken:
        return native.slice(x, axis, 0, 0, 1)
    if taken.step > 0:
        return native.slice(x, axis, taken.start, taken.stop, taken.step)
    return native.flip(native.slice(x, axis, taken[-1], taken.start + 1, -taken.step), axis)


def _gather(x: Tensor, indexed: dict[int, Any], are_apart: bool) -> Tensor:
    shapes = [part.shape for part in indexed.values() if type(part) is Tensor]
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        raise IndexError(f"Indices of the shapes {shapes} do not broadcast together.") from None
    axes = list(indexed)
    sizes, first = [x.shape[axis] for axis in axes], axes[0]
    if are_apart:
        x, first = native.permute(x, axes + [axis for axis in range(x.ndim) if axis not in indexed]), 0
    x = native.reshape(x, (*x.shape[:first], math.prod(sizes), *x.shape[first + len(axes) :]))
    return native.gather(x, flat_indices(list(indexed.values()), sizes), first)
