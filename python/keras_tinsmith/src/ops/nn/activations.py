"""Activation functions."""

from typing import Any

from keras.src.backend.common.backend_utils import canonicalize_axis

from keras_tinsmith.src.convert import NUMBERS, Number, as_float, convert_to_tensor
from tinsmith import Tensor
from tinsmith import _native as native

_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


def _setting(value: Any, x: Tensor) -> Tensor | Number:
    """A slope or a threshold, which may be learned, and which never changes the result's type."""
    return value if type(value) in NUMBERS else convert_to_tensor(value, x.dtype)


def logits_behind(output: Tensor, activation: str, axis: int | None = None) -> Tensor | None:
    """The logits that Keras left on `output`, if it is that activation of them along that axis."""
    notes = output.__dict__
    logits = notes.get("_keras_logits")
    if logits is None or notes.get("_widened_from", output).__dict__.get("_activation") != (activation, axis):
        return None
    return as_float(logits)


def relu(x: Any) -> Tensor:
    return native.relu(convert_to_tensor(x))


def relu6(x: Any) -> Tensor:
    x = convert_to_tensor(x)
    y = native.relu6(x)
    return y if x.dtype == "bool" else convert_to_tensor(y, x.dtype)


def sigmoid(x: Any) -> Tensor:
    y = native.sigmoid(as_float(x))
    y._activation = "sigmoid", None
    return y


def sparse_sigmoid(x: Any) -> Tensor:
    return native.multiply(native.add(hard_tanh(as_float(x)), 1.0), 0.5)


def tanh(x: Any) -> Tensor:
    return native.tanh(as_float(x))


def tanh_shrink(x: Any) -> Tensor:
    x = as_float(x)
    return native.subtract(x, native.tanh(x))


def softplus(x: Any) -> Tensor:
    return native.softplus(as_float(x))


def softsign(x: Any) -> Tensor:
    x = as_float(x)
    return native.divide(x, native.add(native.abs(x), 1.0))


def soft_shrink(x: Any, threshold: Any = 0.5) -> Tensor:
    x = as_float(x)
    bound = _setting(threshold, x)
    return native.subtract(x, native.clip(x, -bound, bound))


def sparse_plus(x: Any) -> Tensor:
    x = as_float(x)
    return native.select(native.greater_equal(x, 1.0), x, native.square(sparse_sigmoid(x)))


def silu(x: Any) -> Tensor:
    return native.silu(as_float(x))


def squareplus(x: Any, b: Any = 4) -> Tensor:
    x = as_float(x)
    if type(b) in NUMBERS:
        return native.squareplus(x, b)
    return native.multiply(native.add(x, native.sqrt(native.add(native.square(x), _setting(b, x)))), 0.5)


def log_sigmoid(x: Any) -> Tensor:
    return native.negative(native.softplus(native.negative(as_float(x))))


def leaky_relu(x: Any, negative_slope: Any = 0.2) -> Tensor:
    x = as_float(x)
    return native.select(native.less(x, 0.0), native.multiply(x, _setting(negative_slope, x)), x)


def hard_sigmoid(x: Any) -> Tensor:
    return native.hard_sigmoid(as_float(x))


def hard_silu(x: Any) -> Tensor:
    return native.hard_silu(as_float(x))


def elu(x: Any, alpha: Any = 1.0) -> Tensor:
    x = as_float(x)
    if type(alpha) in NUMBERS:
        return native.elu(x, alpha)
    return native.select(native.greater(x, 0.0), x, native.multiply(native.elu(x, 1.0), _setting(alpha, x)))


def selu(x: Any) -> Tensor:
    return native.multiply(native.elu(as_float(x), _SELU_ALPHA), _SELU_SCALE)


def gelu(x: Any, approximate: bool = True) -> Tensor:
    return (native.gelu_tanh if approximate else native.gelu)(as_float(x))


def celu(x: Any, alpha: Any = 1.0) -> Tensor:
    x = as_float(x)
    alpha, is_positive = _setting(alpha, x), native.greater(x, 0.0)
    # The branch that is not taken must not overflow, or its gradient would be NaN.
    below = native.expm1(native.divide(native.select(is_positive, 0.0, x), alpha))
    return native.select(is_positive, x, native.multiply(below, alpha))


def glu(x: Any, axis: int = -1) -> Tensor:
    x = as_float(x)
    size = x.shape[canonicalize_axis(axis, x.ndim)]
    if size % 2:
        raise ValueError(f"axis size must be divisible by 2. Received: x.shape={x.shape} with axis={axis}")
    values, gates = native.split_sizes(x, [size // 2] * 2, axis)
    return native.multiply(values, native.sigmoid(gates))


def hard_tanh(x: Any) -> Tensor:
    x = convert_to_tensor(x)
    return native.minimum(x, 1) if x.dtype.startswith("uint") else native.clip(x, -1, 1)


def hard_shrink(x: Any, threshold: Any = 0.5) -> Tensor:
    x = as_float(x)
    return native.select(native.greater(native.abs(x), _setting(threshold, x)), x, 0.0)


def threshold(x: Any, threshold: Any, default_value: Any) -> Tensor:
    x = convert_to_tensor(x)
    return native.select(native.greater(x, _setting(threshold, x)), x, _setting(default_value, x))


def softmax(x: Any, axis: int | None = -1) -> Tensor:
    x = as_float(x)
    if axis is None:
        return native.reshape(native.softmax(native.reshape(x, (x.size,)), 0), x.shape)
    axis = canonicalize_axis(axis, x.ndim)
    y = native.softmax(x, axis)
    y._activation = "softmax", axis
    return y


def log_softmax(x: Any, axis: int | None = -1) -> Tensor:
    x = as_float(x)
    if axis is None:
        return native.reshape(native.log_softmax(native.reshape(x, (x.size,)), 0), x.shape)
    return native.log_softmax(x, canonicalize_axis(axis, x.ndim))


def sparsemax(x: Any, axis: int = -1) -> Tensor:
    x = as_float(x)
    return native.sparsemax(x, canonicalize_axis(axis, x.ndim))
