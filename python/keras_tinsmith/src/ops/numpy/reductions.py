"""Reductions, running totals and differences."""

from collections.abc import Callable
from typing import Any

from keras_tinsmith.src.convert import FLOATS, as_axes, as_float, cast, convert_to_tensor, operand, tensor_dtype
from keras_tinsmith.src.ops.numpy.operands import along, float_dtype, float_pair, listed_axes, with_size
from keras_tinsmith.src.ops.numpy.sizes import are_sizes, on_host
from tinsmith import Tensor
from tinsmith import _native as native

_Reduction = Callable[[Tensor, tuple[int, ...], bool], Tensor]


def sum(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    x = convert_to_tensor(x)
    return native.sum(x, listed_axes(axis, x.ndim), bool(keepdims))


def prod(x: Any, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Tensor:
    x = convert_to_tensor(x, dtype)
    axes = listed_axes(axis, x.ndim)
    if are_sizes([x]):
        return cast(on_host(lambda sizes: sizes[0].prod(axes, keepdims=bool(keepdims)), [x]), dtype)
    return cast(native.prod(x, axes, bool(keepdims)), dtype)


def mean(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    x = convert_to_tensor(x)
    result = native.mean(x, listed_axes(axis, x.ndim), bool(keepdims))
    return result if x.dtype in FLOATS else cast(result, tensor_dtype(None))


def var(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    x = convert_to_tensor(x)
    return cast(native.var(x, listed_axes(axis, x.ndim), bool(keepdims)), float_dtype(x.dtype))


def std(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    x = convert_to_tensor(x)
    # A variance overflows a half long before its root does.
    return cast(native.sqrt(var(cast(x, "float32"), axis, keepdims)), float_dtype(x.dtype))


def all(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    x = convert_to_tensor(x)
    return native.all(x, listed_axes(axis, x.ndim), bool(keepdims))


def any(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    x = convert_to_tensor(x)
    return native.any(x, listed_axes(axis, x.ndim), bool(keepdims))


def count_nonzero(x: Any, axis: Any = None) -> Tensor:
    return sum(cast(x, "bool"), axis)


def max(x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Tensor:
    return _extreme(native.max, native.maximum, convert_to_tensor(x), axis, bool(keepdims), initial)


def min(x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Tensor:
    return _extreme(native.min, native.minimum, convert_to_tensor(x), axis, bool(keepdims), initial)


def _extreme(
    reduce: _Reduction, combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, axis: Any, keep: bool, initial: Any
) -> Tensor:
    axes = listed_axes(axis, x.ndim)
    if initial is None:
        return reduce(x, axes, keep)
    if not x.size:
        return native.broadcast_to(cast(initial, x.dtype), native.sum(x, axes, keep).shape)
    return cast(combine(reduce(x, axes, keep), cast(initial, x.dtype)), x.dtype)


def ptp(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    x = convert_to_tensor(x)
    return native.subtract(max(x, axis, keepdims), min(x, axis, keepdims))


def argmax(x: Any, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return _position(native.argmax, convert_to_tensor(x), axis, keepdims)


def argmin(x: Any, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return _position(native.argmin, convert_to_tensor(x), axis, keepdims)


def _position(find: Callable[[Tensor, int], Tensor], x: Tensor, axis: int | None, keep: bool) -> Tensor:
    found = find(*along(x, axis))
    if not keep:
        return found
    return native.reshape(found, (1,) * x.ndim) if axis is None else native.expand_dims(found, axis)


def average(x: Any, axis: Any = None, weights: Any = None) -> Tensor:
    if weights is None:
        return mean(x, axis)
    x, weights = float_pair(x, convert_to_tensor(weights))
    if weights.shape != x.shape:
        axes = as_axes(axis, x.ndim)
        if axis is None or weights.shape != tuple(x.shape[each] for each in axes):
            raise ValueError(f"The weights {weights.shape} must have the shape of {x.shape}, or of its `axis`, {axis}.")
        weights = native.permute(weights, sorted(range(len(axes)), key=axes.__getitem__))
        weights = native.reshape(weights, [length if at in axes else 1 for at, length in enumerate(x.shape)])
    return native.divide(sum(native.multiply(x, weights), axis), sum(weights, axis))


def trace(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return sum(native.diagonal(convert_to_tensor(x), offset, axis1, axis2), -1)


def cumsum(x: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    return _running(native.cumsum, convert_to_tensor(x, dtype), axis)


def cumprod(x: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    return _running(native.cumprod, convert_to_tensor(x, dtype), axis)


def _running(scan: Callable[[Tensor, int], Tensor], x: Tensor, axis: int | None) -> Tensor:
    return cast(scan(*along(x, axis if x.ndim else None)), "int32" if x.dtype == "bool" else x.dtype)


def _neighbours(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """All but the first along an axis, and all but the last."""
    length = x.shape[as_axes(axis, x.ndim)[0]]
    return (native.slice(x, axis, 1, length, 1), native.slice(x, axis, 0, length - 1, 1)) if length else (x, x)


def diff(a: Any, n: int = 1, axis: int = -1) -> Tensor:
    x = convert_to_tensor(a)
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}.")
    for _ in range(n):
        x = (native.not_equal if x.dtype == "bool" else native.subtract)(*_neighbours(x, axis))
    return x


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    y = as_float(y)
    if x is None:
        widths = operand(dx)
    elif (x := convert_to_tensor(x)).ndim == 1:
        widths = native.reshape(diff(x), with_size((1,) * y.ndim, axis, x.size - 1))
    else:
        widths = diff(x, axis=axis)
    return native.multiply(sum(native.multiply(native.add(*_neighbours(y, axis)), widths), axis), 0.5)
