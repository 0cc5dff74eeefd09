"""Moments and normalization, on the engine's one fused norm.

Keras's layers spell a norm in several operations: they widen halves, take the moments, normalize and narrow again.
Notes on the tensors let the engine see the whole of it, so that no `float32` copy is stored and the gradient is fused.
"""

import weakref
from typing import Any

from keras_tinsmith.src.convert import as_axes, as_float, convert_to_tensor
from keras_tinsmith.src.distributed import world
from keras_tinsmith.src.name_scope import current_layer
from tinsmith import Tensor
from tinsmith import _native as native

_STOCK_LAYERS = ("BatchNormalization", "LayerNormalization", "RMSNormalization")


def _unwidened(x: Tensor) -> Tensor:
    """The halves that a stock layer has just widened. Anyone else may want a gradient for the wide tensor itself."""
    kind = type(current_layer())
    is_stock = kind.__name__ in _STOCK_LAYERS and kind.__module__.startswith("keras.")
    return x.__dict__.get("_widened_from", x) if is_stock else x


def _normalize(
    x: Tensor,
    axes: tuple[int, ...],
    factors: tuple[Tensor, Tensor],
    epsilon: float,
    centered: bool = True,
    known: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    source = _unwidened(x)
    y, mean, variance = native.normalize(source, axes, factors, epsilon, centered, x.dtype, known)
    if source is not x:
        # The layer will cast to this. Whichever of the two is not used is never computed.
        moments = native.stop_gradient(mean), native.stop_gradient(variance)
        y._narrowed = native.normalize(source, axes, factors, epsilon, centered, source.dtype, moments)[0]
    return y


def _along(values: Any, default: float, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """A weight with one element for each place along `axes`, in a shape that broadcasts to `x`."""
    weight = convert_to_tensor(default if values is None else values, "float32")
    if weight.ndim in (0, x.ndim) or sorted(axes) == list(range(x.ndim - len(axes), x.ndim)):
        return weight
    return native.reshape(weight, [size if axis in axes else 1 for axis, size in enumerate(x.shape)])


def moments(x: Any, axes: Any, keepdims: bool = False, synchronized: bool = False) -> tuple[Tensor, Tensor]:
    x = as_float(x)
    axes = tuple(sorted(as_axes(axes, x.ndim)))
    factors = convert_to_tensor(1.0), convert_to_tensor(0.0)
    _, *kept = native.normalize(_unwidened(x), axes, factors, 1.0, True, "float32", None)
    share = world.thread.share
    is_synchronized = share is not None and 0 in axes and (synchronized or hasattr(current_layer(), "moving_mean"))
    if share is not None and is_synchronized:
        kept[0] = share.mean(own_mean := kept[0])
        kept[1] = share.mean(native.add(kept[1], native.square(native.subtract(own_mean, kept[0]))))
    shape = kept[0].shape if keepdims else [size for axis, size in enumerate(x.shape) if axis not in axes]
    mean, variance = (_fitted(native.reshape(each, shape), x.dtype) for each in kept)
    if not is_synchronized:
        mean._moments_of = weakref.ref(x), axes, weakref.ref(variance)
    return mean, variance


def _fitted(moment: Tensor, dtype: str) -> Tensor:
    return native.cast(native.clip(moment, -65504.0, 65504.0) if dtype == "float16" else moment, dtype)


def batch_normalization(
    x: Any, mean: Any, variance: Any, axis: int, offset: Any = None, scale: Any = None, epsilon: float = 1e-3
) -> Tensor:
    x, mean, variance = as_float(x), convert_to_tensor(mean), convert_to_tensor(variance)
    channels = as_axes(axis, x.ndim)
    others = tuple(each for each in range(x.ndim) if each not in channels)
    factors = _along(scale, 1.0, x, channels), _along(offset, 0.0, x, channels)
    of, axes, its_variance = mean.__dict__.get("_moments_of", (None, None, None))
    if axes == others and of() is x and its_variance() is variance and x.dtype == "float32":
        kept = [1 if each in others else size for each, size in enumerate(x.shape)]
        first, second = (native.reshape(native.stop_gradient(each), kept) for each in (mean, variance))
        return _normalize(x, others, factors, epsilon, known=(first, second))
    slope = native.multiply(native.rsqrt(native.add(_along(variance, 1.0, x, channels), epsilon)), factors[0])
    centered = native.subtract(x, _along(mean, 0.0, x, channels))
    return native.cast(native.add(native.multiply(centered, slope), factors[1]), x.dtype)


def layer_normalization(x: Any, gamma: Any = None, beta: Any = None, axis: Any = -1, epsilon: float = 1e-7) -> Tensor:
    x = as_float(x)
    axes = as_axes(axis, x.ndim)
    return _normalize(x, axes, (_along(gamma, 1.0, x, axes), _along(beta, 0.0, x, axes)), epsilon)


def rms_normalization(x: Any, scale: Any = None, axis: Any = -1, epsilon: float = 1e-7) -> Tensor:
    x = as_float(x)
    x = x if x.ndim else native.expand_dims(x, 0)
    factors = convert_to_tensor(1.0 if scale is None else scale, "float32"), convert_to_tensor(0.0)
    return _normalize(x, as_axes(axis, x.ndim), factors, epsilon, centered=False)
