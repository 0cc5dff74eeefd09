"""Arguments as the engine takes them. It promotes types as JAX does, but knows nothing of Keras's default float."""

from collections.abc import Callable
from typing import Any

from keras_tinsmith.src.convert import (
    FLOATS,
    Number,
    as_float,
    as_ints,
    common_dtype,
    convert_to_tensor,
    operand,
    tensor_dtype,
)
from tinsmith import Tensor
from tinsmith import _native as native

Operand = Tensor | Number
Unary = Callable[[Any], Tensor]
Binary = Callable[[Any, Any], Tensor]


def float_dtype(dtype: str) -> str:
    """The type of a function of real numbers, from that of its arguments."""
    return dtype if dtype in FLOATS else tensor_dtype(None)


def pair(x1: Any, x2: Any, wants_floats: bool = False) -> tuple[Operand, Operand]:
    """Two operands from which the engine makes a result of the right type. A number stays one where it can."""
    a = x1 if type(x1) is Tensor else operand(x1)
    b = x2 if type(x2) is Tensor else operand(x2)
    if (type(a) is Tensor and a.dtype in FLOATS) or (type(b) is Tensor and b.dtype in FLOATS):
        return a, b
    if wants_floats or type(a) is float or type(b) is float:
        return convert_to_tensor(a, tensor_dtype(None)), convert_to_tensor(b, tensor_dtype(None))
    return a, b


def float_pair(x1: Any, x2: Any) -> tuple[Tensor, Tensor]:
    """Two tensors of one type of float."""
    a, b = operand(x1), operand(x2)
    dtype = float_dtype(common_dtype(a, b))
    return convert_to_tensor(a, dtype), convert_to_tensor(b, dtype)


def is_bool(x: Operand) -> bool:
    return x.dtype == "bool" if type(x) is Tensor else type(x) is bool


def of_floats(function: Callable[[Tensor], Tensor]) -> Unary:
    """One of the engine's functions of real numbers, for any argument."""

    def operation(x: Any) -> Tensor:
        return function(x if type(x) is Tensor and x.dtype in FLOATS else as_float(x))

    return operation


def of_two_floats(function: Callable[[Operand, Operand], Tensor]) -> Binary:
    def operation(x1: Any, x2: Any) -> Tensor:
        return function(*pair(x1, x2, True))

    return operation


def listed_axes(axis: Any, rank: int) -> tuple[int, ...]:
    """Axes for the engine, which checks them and counts negative ones itself. `None` is all of them."""
    if type(axis) is int:
        return (axis,)
    return tuple(range(rank)) if axis is None else as_ints(axis)


def along(x: Any, axis: int | None) -> tuple[Tensor, int]:
    """A tensor and one of its axes, where `None` is the only axis of the flattened tensor."""
    x = convert_to_tensor(x)
    return (native.reshape(x, (x.size,)), 0) if axis is None else (x, axis)


def with_size(shape: tuple[int, ...], axis: int, size: int) -> tuple[int, ...]:
    """A shape with another size for one axis."""
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)
