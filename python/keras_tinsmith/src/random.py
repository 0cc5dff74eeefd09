"""Random draws. A seed stays on the device, so a step that is replayed draws afresh."""

import functools
from typing import Any

import numpy as np
from keras.src.backend.common.backend_utils import canonicalize_axis
from keras.src.random.seed_generator import SeedGenerator, draw_seed, make_default_seed

from keras_tinsmith.src.convert import NUMBERS, as_float, as_ints, convert_to_tensor, operand, tensor_dtype
from keras_tinsmith.src.distributed import world
from tinsmith import Tensor
from tinsmith import _native as native

__all__ = [
    "SeedGenerator",
    "beta",
    "binomial",
    "categorical",
    "draw_seed",
    "dropout",
    "gamma",
    "make_default_seed",
    "normal",
    "randint",
    "seed_dtype",
    "shuffle",
    "truncated_normal",
    "uniform",
]

Shape = tuple[int, ...]

# erf(2 / sqrt(2)): the share of a normal distribution that is within two standard deviations.
_WITHIN_TWO = 0.9544997361036416
_BELOW_TWO = 2.0 - 2.0**-23


def seed_dtype() -> str:
    return "uint32"


def _key(seed: Any) -> Tensor:
    return seed if type(seed) is Tensor else draw_seed(seed)


def _draw_uniform(shape: Shape, seed: Any) -> Tensor:
    return world.draw(functools.partial(native.uniform, _key(seed)), shape)


def _draw_normal(shape: Shape, seed: Any) -> Tensor:
    return world.draw(functools.partial(native.normal, _key(seed)), shape)


def _draw_dropout(x: Tensor, rate: float, noise_shape: Shape, seed: Any) -> Tensor:
    if world.is_shared(noise_shape):
        return native.select(native.less(_draw_uniform(noise_shape, seed), rate), 0, native.multiply(x, 1 / (1 - rate)))
    return native.dropout(_key(seed), x, rate, noise_shape)


def _draw_digits(shape: Shape, count: int, seed: Any) -> list[Tensor]:
    """`count` tensors of 16 random bits."""
    return native.unstack(native.cast(native.multiply(_draw_uniform((*shape, count), seed), 65536.0), "uint32"), -1)


def _scaled(draws: Tensor, scale: Any, shift: Any, dtype: Any) -> Tensor:
    if type(scale) not in NUMBERS or scale != 1:
        draws = native.multiply(draws, operand(scale))
    if type(shift) not in NUMBERS or shift != 0:
        draws = native.add(draws, operand(shift))
    return convert_to_tensor(draws, tensor_dtype(dtype))


def normal(shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None) -> Tensor:
    return _scaled(_draw_normal(as_ints(shape), seed), stddev, mean, dtype)


def truncated_normal(shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None) -> Tensor:
    shares = _scaled(_draw_uniform(as_ints(shape), seed), 2 * _WITHIN_TWO, -_WITHIN_TWO, "float32")
    draws = native.clip(native.multiply(native.erfinv(shares), 2**0.5), -_BELOW_TWO, _BELOW_TWO)
    return _scaled(draws, stddev, mean, dtype)


def uniform(shape: Any, minval: Any = 0.0, maxval: Any = 1.0, dtype: Any = None, seed: Any = None) -> Tensor:
    draws, dtype = _draw_uniform(as_ints(shape), seed), tensor_dtype(dtype)
    low, high = (x if type(x) in NUMBERS else convert_to_tensor(x, "float32") for x in (minval, maxval))
    scaled = _scaled(draws, high - low, low, dtype)
    if scaled is draws:
        return draws
    # What is rounded up to the excluded end goes to the other, which nothing below it is rounded to.
    is_excluded = native.equal(scaled, convert_to_tensor(high, dtype))
    return native.select(is_excluded, convert_to_tensor(low, dtype), scaled)


def randint(shape: Any, minval: Any, maxval: Any, dtype: Any = "int32", seed: Any = None) -> Tensor:
    dtype = tensor_dtype(dtype or "int32")
    low, upper_half, lower_half = _range(minval, maxval, dtype)
    # The span times a fraction of 64 bits, by long multiplication, so that no part needs more than 32.
    offset = native.full((), 0, "uint32")
    for digit in _draw_digits(as_ints(shape), 4, seed):
        carry = (digit * lower_half + (offset & 0xFFFF)) >> 16
        offset = digit * upper_half + (offset >> 16) + carry
    return convert_to_tensor(low + offset, dtype)


def _range(minval: Any, maxval: Any, dtype: str) -> tuple[Any, Any, Any]:
    """The least integer, and the two halves of how many there are, all unsigned. An empty range gives its start."""
    if isinstance(minval, int | np.integer) and isinstance(maxval, int | np.integer):
        limits = np.iinfo(dtype)
        start = min(max(int(minval), limits.min), limits.max)
        count = max(min(int(maxval), limits.max + 1) - start, 1)
        return native.full((), start % 2**32, "uint32"), count >> 16, count & 0xFFFF
    bounds = [convert_to_tensor(x, "uint32" if dtype == "uint32" else "int32") for x in (minval, maxval)]
    low, high = (native.cast(x, "uint32") for x in bounds)
    span = native.select(bounds[0] < bounds[1], high - low, 1)
    return low, span >> 16, span & 0xFFFF


def categorical(logits: Any, num_samples: int, dtype: Any = "int32", seed: Any = None) -> Tensor:
    return convert_to_tensor(native.categorical(_key(seed), as_float(logits), num_samples), dtype or "int32")


def dropout(inputs: Any, rate: Any, noise_shape: Any = None, seed: Any = None) -> Tensor:
    x = convert_to_tensor(inputs)
    if noise_shape is None:
        noise_shape = x.shape
    else:
        sizes = enumerate(noise_shape, -len(noise_shape))
        noise_shape = as_ints([x.shape[axis] if size is None else size for axis, size in sizes])
    if not isinstance(rate, int | float | np.number):
        rate = convert_to_tensor(rate, "float32")
        is_kept = native.greater_equal(_draw_uniform(noise_shape, seed), rate)
        scale = native.divide_no_nan(1.0, native.subtract(1.0, rate))
        return native.select(is_kept, native.cast(native.multiply(x, scale), as_float(x).dtype), 0.0)
    if rate == 1:
        return native.full(x.shape, 0, x.dtype)
    return _draw_dropout(x, float(rate), noise_shape, seed) if rate else x


def shuffle(x: Any, axis: int = 0, seed: Any = None) -> Tensor:
    """As in JAX, each line along the axis gets an order of its own."""
    x = convert_to_tensor(x)
    axis = canonicalize_axis(axis, x.ndim)
    # A float's 24 bits would often tie, and the sort keeps ties in their order.
    upper, lower = _draw_digits(x.shape, 2, seed)
    return native.take_along_axis(x, native.argsort(native.cast((upper << 16) | lower, "int32"), axis), axis)


def gamma(shape: Any, alpha: Any, dtype: Any = None, seed: Any = None) -> Tensor:
    draws = native.gamma(_key(seed), as_ints(shape), convert_to_tensor(alpha, "float32"))
    return convert_to_tensor(draws, tensor_dtype(dtype))


def binomial(shape: Any, counts: Any, probabilities: Any, dtype: Any = None, seed: Any = None) -> Tensor:
    counts, probabilities = convert_to_tensor(counts, "float32"), convert_to_tensor(probabilities, "float32")
    return convert_to_tensor(native.binomial(_key(seed), as_ints(shape), counts, probabilities), tensor_dtype(dtype))


def beta(shape: Any, alpha: Any, beta: Any, dtype: Any = None, seed: Any = None) -> Tensor:
    alpha, beta = convert_to_tensor(alpha, "float32"), convert_to_tensor(beta, "float32")
    return convert_to_tensor(native.beta(_key(seed), as_ints(shape), alpha, beta), tensor_dtype(dtype))
