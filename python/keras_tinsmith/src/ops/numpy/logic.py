"""Comparisons, tests, and operations on bools and bits."""

import math
from collections.abc import Callable
from typing import Any

from keras_tinsmith.src.convert import cast, convert_to_tensor, operand
from keras_tinsmith.src.ops.numpy.operands import Binary, Operand, float_pair
from tinsmith import Tensor
from tinsmith import _native as native


def _of_any_two(function: Callable[[Operand, Operand], Tensor]) -> Binary:
    def operation(x1: Any, x2: Any) -> Tensor:
        return function(operand(x1), operand(x2))

    return operation


equal = _of_any_two(native.equal)
not_equal = _of_any_two(native.not_equal)
less = _of_any_two(native.less)
less_equal = _of_any_two(native.less_equal)
greater = _of_any_two(native.greater)
greater_equal = _of_any_two(native.greater_equal)
bitwise_and = _of_any_two(native.bitwise_and)
bitwise_or = _of_any_two(native.bitwise_or)
bitwise_xor = _of_any_two(native.bitwise_xor)
bitwise_left_shift = left_shift = _of_any_two(native.left_shift)
bitwise_right_shift = right_shift = _of_any_two(native.right_shift)


def bitwise_invert(x: Any) -> Tensor:
    return native.bitwise_invert(convert_to_tensor(x))


bitwise_not = bitwise_invert


def logical_and(x1: Any, x2: Any) -> Tensor:
    return native.logical_and(cast(x1, "bool"), cast(x2, "bool"))


def logical_or(x1: Any, x2: Any) -> Tensor:
    return native.logical_or(cast(x1, "bool"), cast(x2, "bool"))


def logical_xor(x1: Any, x2: Any) -> Tensor:
    return native.not_equal(cast(x1, "bool"), cast(x2, "bool"))


def logical_not(x: Any) -> Tensor:
    return native.logical_not(cast(x, "bool"))


def isfinite(x: Any) -> Tensor:
    return native.is_finite(convert_to_tensor(x))


def isinf(x: Any) -> Tensor:
    return native.is_inf(convert_to_tensor(x))


def isnan(x: Any) -> Tensor:
    return native.is_nan(convert_to_tensor(x))


def isneginf(x: Any) -> Tensor:
    return native.equal(convert_to_tensor(x), -math.inf)


def isposinf(x: Any) -> Tensor:
    return native.equal(convert_to_tensor(x), math.inf)


def isreal(x: Any) -> Tensor:
    return native.full(convert_to_tensor(x).shape, True, "bool")


def signbit(x: Any) -> Tensor:
    return native.signbit(convert_to_tensor(x))


def isclose(x1: Any, x2: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    a, b = float_pair(x1, x2)
    gap, allowed = native.abs(native.subtract(a, b)), native.multiply(native.abs(b), operand(rtol))
    is_near = native.logical_and(native.less_equal(gap, native.add(allowed, operand(atol))), native.is_finite(gap))
    is_close = native.logical_or(is_near, native.equal(a, b))
    if equal_nan:
        return native.logical_or(is_close, native.logical_and(native.is_nan(a), native.is_nan(b)))
    return is_close
