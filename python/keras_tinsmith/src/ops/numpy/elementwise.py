"""Functions of each element of one tensor."""

import math
from typing import Any

import ml_dtypes
import numpy as np

from keras_tinsmith.src.convert import FLOATS, INTEGERS, as_float, cast, convert_to_tensor, read, tensor_dtype
from keras_tinsmith.src.ops.numpy.operands import of_floats
from tinsmith import Tensor
from tinsmith import _native as native

arccos = of_floats(native.acos)
arccosh = of_floats(native.acosh)
arcsin = of_floats(native.asin)
arcsinh = of_floats(native.asinh)
arctan = of_floats(native.atan)
arctanh = of_floats(native.atanh)
ceil = of_floats(native.ceil)
cos = of_floats(native.cos)
cosh = of_floats(native.cosh)
exp = of_floats(native.exp)
exp2 = of_floats(lambda x: native.pow(2.0, x))
expm1 = of_floats(native.expm1)
floor = of_floats(native.floor)
i0 = of_floats(native.i0)
log = of_floats(native.log)
log10 = of_floats(native.log10)
log1p = of_floats(native.log1p)
log2 = of_floats(native.log2)
reciprocal = of_floats(lambda x: native.divide(1.0, x))
sin = of_floats(native.sin)
sinh = of_floats(native.sinh)
sqrt = of_floats(native.sqrt)
tan = of_floats(native.tan)
tanh = of_floats(native.tanh)


def absolute(x: Any) -> Tensor:
    x = convert_to_tensor(x)
    return x if x.dtype == "bool" else native.abs(x)


abs = absolute


def negative(x: Any) -> Tensor:
    return native.negative(convert_to_tensor(x))


def sign(x: Any) -> Tensor:
    return native.sign(convert_to_tensor(x))


def square(x: Any) -> Tensor:
    return native.square(convert_to_tensor(x))


def round(x: Any, decimals: int = 0) -> Tensor:
    x = convert_to_tensor(x)
    return native.round(x) if decimals == 0 and x.dtype in FLOATS else native.round_to(x, decimals)


def trunc(x: Any) -> Tensor:
    x = convert_to_tensor(x)
    return native.select(native.less(x, 0), native.ceil(x), native.floor(x)) if x.dtype in FLOATS else x


def sinc(x: Any) -> Tensor:
    x = as_float(x)
    angle = native.multiply(cast(x, "float32"), math.pi)
    # Near zero, the terms of the quotient's gradient cancel, so the series takes over.
    is_small = native.less(native.abs(angle), 0.1)
    small, large = native.square(native.select(is_small, angle, 0)), native.select(is_small, 1, angle)
    series = native.add(native.multiply(native.subtract(native.divide(small, 120), 1 / 6), small), 1)
    return cast(native.select(is_small, series, native.divide(native.sin(large), large)), x.dtype)


def nan_to_num(x: Any, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    x = convert_to_tensor(x)
    if x.dtype not in FLOATS:
        return x
    largest = float(ml_dtypes.finfo(x.dtype).max)
    result = native.select(native.is_nan(x), cast(nan, x.dtype), x)
    for infinity, given, default in ((math.inf, posinf, largest), (-math.inf, neginf, -largest)):
        result = native.select(native.equal(x, infinity), cast(default if given is None else given, x.dtype), result)
    return result


def copy(x: Any) -> Tensor:
    return native.alias(convert_to_tensor(x))


# No tensor is complex.
real = conj = conjugate = copy


def imag(x: Any) -> Tensor:
    x = convert_to_tensor(x)
    return native.full(x.shape, 0, x.dtype)


def view(x: Any, dtype: Any = None) -> Tensor:
    """The same bytes as another type. The engine has no such operation, so most pairs of types go through the host."""
    x = convert_to_tensor(x)
    name = x.dtype if dtype is None else tensor_dtype(dtype)
    if name == x.dtype or (name in INTEGERS and name.removeprefix("u") == x.dtype.removeprefix("u")):
        return cast(x, name)
    return convert_to_tensor(read(x).view(np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)))
