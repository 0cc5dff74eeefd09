"""Arithmetic on the elements of two tensors."""

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes

from keras_tinsmith.src.convert import FLOATS, INTEGERS, as_float, cast, convert_to_tensor, operand, promote
from keras_tinsmith.src.ops.numpy.operands import Binary, Operand, float_pair, is_bool, of_two_floats, pair
from tinsmith import Tensor
from tinsmith import _native as native

_Function = Callable[[Operand, Operand], Tensor]


def _of_numbers(function: _Function, of_bools: _Function | None = None) -> Binary:
    """The engine counts two bools as integers, where NumPy's sum of them is `or`, and so on."""

    def operation(x1: Any, x2: Any) -> Tensor:
        if type(x1) is Tensor and x1.dtype in FLOATS:
            return function(x1, x2 if type(x2) is Tensor else operand(x2))
        a, b = pair(x1, x2)
        return of_bools(a, b) if of_bools and is_bool(a) and is_bool(b) else function(a, b)

    return operation


add = _of_numbers(native.add, native.logical_or)
subtract = _of_numbers(native.subtract)
multiply = _of_numbers(native.multiply, native.logical_and)
maximum = _of_numbers(native.maximum, native.logical_or)
minimum = _of_numbers(native.minimum, native.logical_and)
mod = _of_numbers(native.remainder)
floor_divide = _of_numbers(native.floor_divide)
divide = true_divide = of_two_floats(native.divide)
divide_no_nan = of_two_floats(native.divide_no_nan)
arctan2 = of_two_floats(native.atan2)
logaddexp = of_two_floats(native.logaddexp)


def logaddexp2(x1: Any, x2: Any) -> Tensor:
    a, b = float_pair(x1, x2)
    natural = native.logaddexp(*(native.multiply(cast(x, "float32"), math.log(2)) for x in (a, b)))
    return cast(native.divide(natural, math.log(2)), a.dtype)


def power(x1: Any, x2: Any) -> Tensor:
    a, b = pair(x1, x2)
    if type(a) is Tensor and type(b) is not Tensor and b == 2:
        return native.square(a)
    if any(type(x) is Tensor and x.dtype in FLOATS for x in (a, b)):
        return native.pow(a, b)
    if type(b) is int and b < 0:
        raise ValueError(f"Integers cannot be raised to the negative power {b}. Convert them to floats first.")
    # By repeated squaring, since floats would lose digits. Above the 63rd power only 0, 1 and -1 do not overflow.
    base, exponent = promote(a, b)
    result = cast(native.logical_or(native.not_equal(base, 0), native.equal(exponent, 0)), base.dtype)
    for bit in range(max(b.bit_length(), 1) if type(b) is int else 6):
        is_set = cast(native.bitwise_and(native.right_shift(exponent, bit), 1), "bool")
        result, base = native.select(is_set, native.multiply(result, base), result), native.square(base)
    return result


def clip(x: Any, x_min: Any, x_max: Any) -> Tensor:
    x = convert_to_tensor(x)
    x = cast(x, "int32") if x.dtype == "bool" else x
    if x_min is None:
        return x if x_max is None else minimum(x, x_max)
    if x_max is None:
        return maximum(x, x_min)
    low, high = operand(x_min), operand(x_max)
    return native.clip(as_float(x) if float in (type(low), type(high)) else x, low, high)


def heaviside(x1: Any, x2: Any) -> Tensor:
    x, at_zero = float_pair(x1, x2)
    step = native.maximum(native.sign(x), 0)
    return native.select(native.equal(x, 0), at_zero, native.select(native.is_nan(x), math.nan, step))


def gcd(x1: Any, x2: Any) -> Tensor:
    a, b = map(native.abs, _integers(x1, x2))
    # Euclid's algorithm is slowest on Fibonacci's numbers, which gain a bit in 1.44 turns.
    for _ in range(int(1.44 * ml_dtypes.iinfo(a.dtype).bits) + 2):
        is_done = native.equal(b, 0)
        a, b = native.select(is_done, a, b), native.select(is_done, b, native.remainder(a, b))
    return a


def lcm(x1: Any, x2: Any) -> Tensor:
    a, b = _integers(x1, x2)
    return native.abs(native.multiply(a, native.floor_divide(b, gcd(a, b))))


def _integers(x1: Any, x2: Any) -> list[Tensor]:
    both = promote(x1, x2)
    if both[0].dtype not in INTEGERS:
        raise ValueError(f"Arguments to gcd and lcm must be integers, not {both[0].dtype}.")
    return both


def ldexp(x1: Any, x2: Any) -> Tensor:
    x, exponent = as_float(x1), convert_to_tensor(x2)
    if exponent.dtype not in INTEGERS:
        raise TypeError(f"ldexp exponent must be an integer type, not {exponent.dtype}.")
    # In three factors, each of which is a normal float however far apart `x` and the result are.
    whole = native.clip(cast(exponent, "float32"), -300, 300)
    third = native.round(native.divide(whole, 3))
    result = cast(x, "float32")
    for part in (third, third, native.subtract(whole, native.multiply(third, 2))):
        result = native.multiply(result, native.pow(2.0, part))
    return cast(result, x.dtype)


def nextafter(x1: Any, x2: Any) -> Tensor:
    """The engine flushes subnormal `float32`s to zero, so a step of less than 2⁻¹²⁶ is not taken."""
    start, target = float_pair(x1, x2)
    limits = ml_dtypes.finfo(start.dtype)
    x, toward = cast(start, "float32"), native.stop_gradient(cast(target, "float32"))
    size = native.minimum(native.abs(native.stop_gradient(x)), float(limits.max))
    rises = native.greater(toward, x)
    shrinks = native.equal(rises, native.less(x, 0))
    # The power of two at which the step's range begins. The logarithm finds it to within one place.
    unit = native.pow(2.0, native.clip(native.round(native.log2(size)), limits.minexp, limits.maxexp - 1))
    is_above = native.select(shrinks, native.greater_equal(unit, size), native.greater(unit, size))
    unit = native.maximum(native.select(is_above, native.multiply(unit, 0.5), unit), float(limits.tiny))
    step = native.multiply(unit, native.select(rises, float(limits.eps), -float(limits.eps)))
    result = native.add(x, step)
    result = native.select(native.is_inf(x), native.multiply(native.sign(x), size), result)
    stays = native.logical_or(native.equal(x, toward), native.is_nan(toward))
    return cast(native.select(stays, toward, result), start.dtype)
