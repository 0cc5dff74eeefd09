"""`pad`, in each of its modes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_tinsmith.src.convert import FLOATS, cast, convert_to_tensor
from keras_tinsmith.src.ops.numpy import ordering, reductions
from keras_tinsmith.src.ops.numpy.operands import with_size
from tinsmith import Tensor
from tinsmith import _native as native


def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = None) -> Tensor:
    x = convert_to_tensor(x)
    if constant_values is not None and mode != "constant":
        raise ValueError(
            f"Argument `constant_values` can only be provided when `mode == 'constant'`. Received: mode={mode}"
        )
    widths = _widths(pad_width, x.ndim)
    if mode in ("constant", "empty"):
        return _with_constants(x, widths, cast(0 if constant_values is None else constant_values, x.dtype))
    if mode not in _MODES:
        raise ValueError(f"`mode` must be one of {['constant', 'empty', *_MODES]}, not {mode!r}.")
    for axis, (before, after) in enumerate(widths):
        if before or after:
            if not x.shape[axis]:
                raise ValueError(f"Axis {axis} of {x.shape} is empty, and can only be padded with a constant.")
            x = _MODES[mode](x, axis, before, after)
    return x


def _widths(pad_width: Any, rank: int) -> list[list[int]]:
    widths = np.asarray(pad_width)
    if widths.size and (widths.dtype.kind not in "iu" or widths.min() < 0):
        raise ValueError(f"`pad_width` must hold integers that are not negative. Received: pad_width={pad_width}")
    if widths.shape not in ((), (1,), (2,), (1, 1), (1, 2), (rank, 1), (rank, 2)) and (rank or widths.size):
        raise ValueError(f"`pad_width` must be one pair, or one for each of {rank} axes, not {pad_width}.")
    return np.broadcast_to(widths, (rank, 2)).tolist() if rank else []


def _with_constants(x: Tensor, widths: list[list[int]], values: Tensor) -> Tensor:
    if not values.ndim:
        padded = native.pad(x, widths, values)
        if values._constant == 0 and x.size:
            # See `ops.nn.convolution`, which can then read `x` itself.
            padded._padded_from = x, widths
        return padded
    for axis, row in enumerate(native.unstack(native.broadcast_to(values, (x.ndim, 2)), 0)):
        before, after = widths[axis]
        x = _between(x, axis, before, after, row[0], row[1])
    return x


def _between(x: Tensor, axis: int, before: int, after: int, first: Tensor, last: Tensor) -> Tensor:
    """With `first` repeated before it and `last` after it."""
    ends = [
        native.broadcast_to(cast(end if x.dtype in FLOATS else native.round_to(end, 0), x.dtype), shape)
        for end, shape in ((first, with_size(x.shape, axis, before)), (last, with_size(x.shape, axis, after)))
    ]
    return native.concat([ends[0], x, ends[1]], axis)


def _copied(source: Callable[[Tensor, int], Tensor], x: Tensor, axis: int, before: int, after: int) -> Tensor:
    """`source` says which element belongs at each position, counted from the first element, on an axis of a length."""
    length = x.shape[axis]
    return native.gather(x, source(native.subtract(native.arange(before + length + after), before), length), axis)


def _reflected(positions: Tensor, length: int) -> Tensor:
    turned = native.remainder(positions, max(2 * length - 2, 1))
    return native.minimum(turned, native.subtract(2 * length - 2, turned))


def _mirrored(positions: Tensor, length: int) -> Tensor:
    turned = native.remainder(positions, 2 * length)
    return native.minimum(turned, native.subtract(2 * length - 1, turned))


def _with_statistic(statistic: Callable[..., Tensor], x: Tensor, axis: int, before: int, after: int) -> Tensor:
    value = statistic(x, axis, keepdims=True)
    return _between(x, axis, before, after, value, value)


def _ramped(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    ends = []
    for edge, width in ((0, before), (-1, after)):
        steps = native.reshape(native.arange(width), with_size((1,) * x.ndim, axis, width))
        ramp = native.multiply(cast(native.expand_dims(native.index(x, axis, edge), axis), "float32"), steps)
        ramp = native.divide(ramp, max(width, 1))
        ends.append(ramp if x.dtype in FLOATS else native.floor(ramp))
    return _between(x, axis, before, after, ends[0], native.flip(ends[1], axis))


_MODES: dict[str, Callable[[Tensor, int, int, int], Tensor]] = {
    "edge": functools.partial(_copied, lambda positions, length: native.clip(positions, 0, length - 1)),
    "reflect": functools.partial(_copied, _reflected),
    "symmetric": functools.partial(_copied, _mirrored),
    "wrap": functools.partial(_copied, native.remainder),
    "circular": functools.partial(_copied, native.remainder),
    "linear_ramp": _ramped,
    "maximum": functools.partial(_with_statistic, reductions.max),
    "minimum": functools.partial(_with_statistic, reductions.min),
    "mean": functools.partial(_with_statistic, reductions.mean),
    "median": functools.partial(_with_statistic, ordering.median),
}
