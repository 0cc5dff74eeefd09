"""New tensors. Constants and ranges take no memory until a kernel needs them."""

import math
import operator
from typing import Any

from keras_tinsmith.src.convert import (
    FLOATS,
    NUMBERS,
    Number,
    as_ints,
    cast,
    common_dtype,
    convert_to_tensor,
    operand,
    tensor_dtype,
)
from keras_tinsmith.src.ops.numpy.operands import float_pair
from tinsmith import Tensor
from tinsmith import _native as native


def array(x: Any, dtype: Any = None) -> Tensor:
    y = convert_to_tensor(x, dtype)
    return native.alias(y) if y is x else y


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    if type(fill_value) in NUMBERS:
        return native.full(_sizes(shape), fill_value, tensor_dtype(dtype))
    return native.broadcast_to(cast(fill_value, tensor_dtype(dtype)), _sizes(shape))


def _sizes(shape: Any) -> tuple[int, ...]:
    sizes = as_ints(shape)
    if sizes and min(sizes) < 0:
        raise ValueError(f"A shape cannot have a negative size, as {sizes} does.")
    return sizes


def zeros(shape: Any, dtype: Any = None) -> Tensor:
    return full(shape, 0, dtype)


def ones(shape: Any, dtype: Any = None) -> Tensor:
    return full(shape, 1, dtype)


empty = zeros


def full_like(x: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    x = convert_to_tensor(x)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype)


def zeros_like(x: Any, dtype: Any = None) -> Tensor:
    return full_like(x, 0, dtype)


def ones_like(x: Any, dtype: Any = None) -> Tensor:
    return full_like(x, 1, dtype)


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Tensor:
    """The length depends on the arguments' values, so one that is a tensor is read."""
    if stop is None:
        start, stop = 0, start
    given = [operand(x) for x in (start, stop, 1 if step is None else step)]
    dtype = common_dtype(*given) if dtype is None else tensor_dtype(dtype)
    first, last, stride = (_number(x) for x in (start, stop, 1 if step is None else step))
    if stride == 0:
        raise ValueError("The `step` of `arange` cannot be zero.")
    values = native.arange(max(math.ceil((last - first) / stride), 0))
    # A float is applied as the tensor that it came in, for the sake of its gradient.
    if type(given[2]) is not int or stride != 1:
        values = native.multiply(values if type(stride) is int else cast(values, "float32"), given[2])
    if type(given[0]) is not int or first != 0:
        values = native.add(values if type(first) is int else cast(values, "float32"), given[0])
    return cast(values, dtype)


def _number(x: Any) -> Number:
    return x if type(x) in NUMBERS else x.item() if hasattr(x, "item") else convert_to_tensor(x).item()


def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None, axis: int = 0
) -> Any:
    count = operator.index(num)
    if count < 0:
        raise ValueError(f"`num` must be a non-negative integer. Received: num={count}")
    first, last = float_pair(start, stop)
    dtype = first.dtype if dtype is None else tensor_dtype(dtype)
    first, last = cast(first, "float32"), cast(last, "float32")
    span, steps = native.subtract(last, first), count - 1 if endpoint else count
    places = native.reshape(native.arange(count), (count,) + (1,) * span.ndim)
    # Dividing last keeps whole numbers whole.
    values = native.add(first, native.divide(native.multiply(places, span), max(steps, 1)))
    if endpoint and count > 1:
        values = native.select(native.equal(places, steps), last, values)
    values = cast(native.move_axis(values if dtype in FLOATS else native.floor(values), 0, axis), dtype)
    if not retstep:
        return values
    return values, cast(native.divide(span, steps if steps > 0 else math.nan), dtype if dtype in FLOATS else "float32")


def logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10, dtype: Any = None, axis: int = 0
) -> Tensor:
    first, last = float_pair(start, stop)
    exponents = linspace(first, last, num, endpoint, dtype="float32", axis=axis)
    return cast(native.pow(operand(base), exponents), first.dtype if dtype is None else dtype)


def _diagonals(rows: Any, columns: Any) -> Tensor:
    """Each element's column less its row."""
    height, width = _sizes((rows, rows if columns is None else columns))
    return native.subtract(native.arange(width), native.expand_dims(native.arange(height), 1))


def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Tensor:
    offset = operand(k)
    if common_dtype(offset) in FLOATS:
        raise TypeError(f"`k` must be an integer. Received: k={k}")
    return cast(native.equal(_diagonals(N, M), offset), tensor_dtype(dtype))


def identity(n: Any, dtype: Any = None) -> Tensor:
    return eye(n, dtype=dtype)


def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Tensor:
    return cast(native.less_equal(_diagonals(N, M), operand(k)), tensor_dtype(dtype))


def meshgrid(*x: Any, indexing: str = "xy") -> list[Tensor]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"`indexing` must be 'xy' or 'ij', not {indexing!r}.")
    vectors, axes = [convert_to_tensor(each) for each in x], list(range(len(x)))
    if indexing == "xy" and len(axes) > 1:
        axes[:2] = 1, 0
    shape = [vectors[axis].size for axis in axes]
    return [
        native.broadcast_to(native.reshape(vector, [size if at == axis else 1 for at, size in enumerate(shape)]), shape)
        for vector, axis in zip(vectors, axes, strict=True)
    ]


def vander(x: Any, N: int | None = None, increasing: bool = False) -> Tensor:
    x = convert_to_tensor(x)
    if x.ndim != 1:
        raise ValueError(f"`x` must be a one-dimensional array, not of the shape {x.shape}.")
    (columns,) = _sizes(x.size if N is None else N)
    powers = native.cumprod(native.select(native.equal(native.arange(columns), 0), 1, native.expand_dims(x, 1)), 1)
    return powers if increasing else native.flip(powers, 1)


def _window_places(length: Any) -> Tensor:
    """From -1 to 1, or 0 alone."""
    count = max(int(_number(length)), 0)
    return native.divide(native.subtract(native.multiply(native.arange(count), 2), count - 1), max(count - 1, 1))


def bartlett(x: Any) -> Tensor:
    return cast(native.subtract(1, native.abs(_window_places(x))), tensor_dtype(None))


def kaiser(x: Any, beta: Any) -> Tensor:
    shape = cast(beta, "float32")
    heights = native.sqrt(native.maximum(native.subtract(1, native.square(_window_places(x))), 0))
    return cast(native.divide(native.i0(native.multiply(heights, shape)), native.i0(shape)), tensor_dtype(None))
