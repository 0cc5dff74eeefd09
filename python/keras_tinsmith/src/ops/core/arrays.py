"""Reading tensors, and taking and replacing their parts."""

import math
import operator
from typing import Any

import numpy as np
from keras.src.backend.common.variables import Variable as KerasVariable

from keras_tinsmith.src.convert import as_ints, convert_to_tensor, read
from keras_tinsmith.src.indexing import flat_indices
from keras_tinsmith.src.notes import Line, note, users_line
from keras_tinsmith.src.text import is_text_tensor
from keras_tinsmith.src.watchers import needs_gradient
from tinsmith import Tensor
from tinsmith import _native as native

_lines_that_cut_gradients: set[Line | None] = set()


def is_tensor(x: Any) -> bool:
    return type(x) is Tensor or is_text_tensor(x)


def shape(x: Any) -> tuple[int, ...]:
    return tuple(x.shape) if hasattr(x, "shape") else np.shape(x)


def convert_to_numpy(x: Any) -> np.ndarray:
    if isinstance(x, KerasVariable):
        return x.numpy()
    if isinstance(x, list | tuple):
        return np.array([convert_to_numpy(part) for part in x])
    if type(x) is not Tensor:
        return np.array(x)
    values = read(x)
    if needs_gradient(x) and (line := users_line()) not in _lines_that_cut_gradients:
        _lines_that_cut_gradients.add(line)
        advice = "Compute with `keras.ops` to keep it, or read `keras.ops.stop_gradient(x)` if none is wanted."
        note(f"No gradient flows through these values once they are in NumPy. {advice}", line)
    return values


def stop_gradient(variable: Any) -> Tensor:
    return native.stop_gradient(convert_to_tensor(variable))


def unstack(x: Any, num: int | None = None, axis: int = 0) -> list[Tensor]:
    return native.unstack(convert_to_tensor(x), axis)


def scatter(indices: Any, values: Any, shape: Any) -> Tensor:
    values = convert_to_tensor(values)
    return scatter_update(native.full(as_ints(shape), 0, values.dtype), indices, values, "add")


def scatter_update(inputs: Any, indices: Any, updates: Any, reduction: str | None = None) -> Tensor:
    x, indices = convert_to_tensor(inputs), convert_to_tensor(indices)
    if reduction not in (None, "add", "max", "min", "mul"):
        raise ValueError(f"Unsupported reduction: {reduction!r}. It must be None, 'add', 'max', 'min' or 'mul'.")
    sizes, rest = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    positions = flat_indices(native.unstack(indices, -1), sizes)
    updates = native.broadcast_to(convert_to_tensor(updates, x.dtype), positions.shape + rest)
    rows = native.scatter(native.reshape(x, (math.prod(sizes), *rest)), positions, updates, 0, reduction or "set")
    return convert_to_tensor(native.reshape(rows, x.shape), x.dtype)


def _starts(start_indices: Any, x: Tensor) -> list[int | Tensor]:
    """A start stays a tensor only if the host does not know it."""
    starts: list[int | Tensor] = []
    for start in convert_to_tensor(start_indices) if isinstance(start_indices, KerasVariable) else start_indices:
        start = convert_to_tensor(start) if isinstance(start, KerasVariable) else start
        starts.append(start if type(start) is Tensor and start._constant is None else operator.index(start))
    if len(starts) != x.ndim:
        raise ValueError(f"`start_indices` must have one for each axis of {x.shape}, not {len(starts)}.")
    return starts


def _within(start: int | Tensor, size: int, length: int) -> Any:
    """As in JAX, a negative start counts from the end, and one from which the part does not fit moves until it does."""
    if not 0 <= size <= length:
        raise ValueError(f"A part of {size} does not fit an axis of {length}.")
    if isinstance(start, int):
        return min(max(start + length if start < 0 else start, 0), length - size)
    start = convert_to_tensor(start, "int32")
    return native.clip(native.select(native.less(start, 0), native.add(start, length), start), 0, length - size)


def _part(x: Tensor, axis: int, start: int | Tensor, size: int) -> Tensor:
    if size == x.shape[axis]:
        return x
    return (
        native.slice(x, axis, start, start + size, 1)
        if isinstance(start, int)
        else native.slice_at(x, axis, start, size)
    )


def slice(inputs: Any, start_indices: Any, shape: Any) -> Tensor:
    x = convert_to_tensor(inputs)
    for axis, (start, size) in enumerate(zip(_starts(start_indices, x), as_ints(shape), strict=True)):
        length = x.shape[axis]
        size = length - operator.index(start) if size == -1 else size
        x = _part(x, axis, _within(start, size, length), size)
    return x


def slice_update(inputs: Any, start_indices: Any, updates: Any) -> Tensor:
    x = convert_to_tensor(inputs)
    part = convert_to_tensor(updates, x.dtype)
    if part.ndim != x.ndim:
        raise ValueError(f"The updates {part.shape} must have as many axes as the inputs {x.shape}.")
    # Cut down to the part one axis at a time, and then put each cut back into the one before.
    cuts = []
    for axis, start in enumerate(_starts(start_indices, x)):
        if part.shape[axis] != x.shape[axis]:
            start = _within(start, part.shape[axis], x.shape[axis])
            cuts.append((x, axis, start))
            x = _part(x, axis, start, part.shape[axis])
    for whole, axis, start in reversed(cuts):
        part = (native.slice_update if isinstance(start, int) else native.slice_update_at)(whole, axis, start, part)
    return part
