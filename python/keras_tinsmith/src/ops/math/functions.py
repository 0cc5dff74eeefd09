"""Special functions, distances and ranks."""

import math
from typing import Any

from keras_tinsmith.src.convert import FLOATS, as_float, cast, convert_to_tensor
from keras_tinsmith.src.ops.numpy.operands import float_pair, listed_axes, of_floats, of_two_floats
from keras_tinsmith.src.ops.numpy.picking import take_along_axis
from tinsmith import Tensor
from tinsmith import _native as native

erf = of_floats(native.erf)
erfc = of_floats(native.erfc)
erfinv = of_floats(native.erfinv)
lgamma = of_floats(native.lgamma)
rsqrt = of_floats(native.rsqrt)
logdet = of_floats(lambda x: native.slogdet(x)[1])
gammainc = of_two_floats(native.gammainc)


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    x = as_float(x)
    return native.logsumexp(x, listed_axes(axis, x.ndim), bool(keepdims))


def cdist(x: Any, y: Any) -> Tensor:
    a, b = float_pair(x, y)
    if a.ndim < 2 or b.ndim < 2:
        raise ValueError(f"`cdist` inputs must have rank >= 2, not the shapes {a.shape} and {b.shape}.")
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"Last dimension of inputs to `cdist` must match, unlike those of {a.shape} and {b.shape}.")
    return native.norm(native.subtract(native.expand_dims(a, -2), native.expand_dims(b, -3)), (-1,), False)


def top_k(x: Any, k: int, sorted: bool = True, is_stable: bool = True) -> tuple[Tensor, Tensor]:
    if k < 0:
        raise ValueError(f"`k` cannot be negative. Received: k={k}")
    return native.top_k(convert_to_tensor(x), k)


def in_top_k(targets: Any, predictions: Any, k: int) -> Tensor:
    scores = convert_to_tensor(predictions)
    own = take_along_axis(scores, native.expand_dims(cast(targets, "int32"), -1), -1)
    if own.dtype in FLOATS:
        # Nothing is greater than NaN, which would make it the best of all.
        own = native.select(native.is_nan(own), -math.inf, own)
    return native.less(native.sum(native.greater(scores, own), (-1,), False), k)
