"""Joining tensors, and cutting them apart."""

import itertools
from typing import Any

import numpy as np

from keras_tinsmith.src.convert import as_axes, as_ints, convert_to_tensor, promote
from keras_tinsmith.src.ops.numpy.operands import along
from keras_tinsmith.src.ops.numpy.sizes import are_sizes, on_host
from tinsmith import Tensor
from tinsmith import _native as native


def _parts(xs: Any) -> list[Tensor]:
    parts = list(xs)
    if not parts:
        raise ValueError("At least one tensor is needed to join.")
    return parts if all(type(x) is Tensor for x in parts) else promote(*parts)


def concatenate(xs: Any, axis: int | None = 0) -> Tensor:
    if axis is None:
        return native.concat([along(x, None)[0] for x in _parts(xs)], 0)
    if are_sizes(parts := _parts(xs)):
        return on_host(lambda sizes: np.concatenate(sizes, axis), parts)
    return native.concat(parts, axis)


def append(x1: Any, x2: Any, axis: int | None = None) -> Tensor:
    return concatenate([x1, x2], axis)


def stack(x: Any, axis: int = 0) -> Tensor:
    if are_sizes(parts := _parts(x)):
        return on_host(lambda sizes: np.stack(sizes, axis), parts)
    return native.stack(parts, axis)


def hstack(xs: Any) -> Tensor:
    parts = [x if x.ndim else native.expand_dims(x, 0) for x in _parts(xs)]
    return native.concat(parts, 0 if parts[0].ndim == 1 else 1)


def vstack(xs: Any) -> Tensor:
    return native.concat([x if x.ndim > 1 else native.reshape(x, (1, x.size)) for x in _parts(xs)], 0)


def column_stack(xs: Any) -> Tensor:
    return native.concat([x if x.ndim > 1 else native.reshape(x, (x.size, 1)) for x in _parts(xs)], 1)


def split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    x = convert_to_tensor(x)
    (axis,) = as_axes(axis, x.ndim)
    length, cuts = x.shape[axis], as_ints(indices_or_sections)
    if not isinstance(indices_or_sections, list | tuple) and np.ndim(indices_or_sections) == 0:
        if cuts[0] <= 0 or length % cuts[0]:
            raise ValueError(f"array split does not result in an equal division: {length} into {cuts[0]} parts.")
        return native.split_sizes(x, [length // cuts[0]] * cuts[0], axis)
    parts = [range(length)[start:stop] for start, stop in itertools.pairwise((0, *cuts, length))]
    if sum(map(len, parts)) == length:
        return native.split_sizes(x, [len(part) for part in parts], axis)
    # Cuts that are out of order give parts that overlap.
    return [native.slice(x, axis, part.start, part.start + len(part), 1) for part in parts]
