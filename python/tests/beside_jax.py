"""Checks an operation's values and gradients against those of Keras's JAX back end, which is called directly."""

import keras_tinsmith  # isort: skip

from collections.abc import Callable
from typing import Any

import jax
import keras
import numpy as np
from keras.src.backend.jax import ops as jax_ops

# What to call, given a back end's `ops`, and the shapes of its arguments, or the arguments themselves.
Case = tuple[Callable[..., Any], list[Any]]

# Compiling is most of these tests' time.
_QUICKLY = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}


def check(function: Callable[..., Any], arguments: list[Any], tolerance: float = 2e-4) -> None:
    random = np.random.default_rng(0)
    arrays = [np.float32(random.normal(size=each) if isinstance(each, tuple) else each) for each in arguments]
    tensors = [keras.ops.convert_to_tensor(array) for array in arrays]
    with keras_tinsmith.GradientTape() as tape:
        tape.watch(tensors)
        result = function(keras.src.backend.ops, *tensors)
        weights = np.float32(random.normal(size=result.shape))
        total = keras.ops.sum(result * weights)
    gradients = tape.gradient(total, tensors)

    def with_gradients(*given: Any) -> list[Any]:
        value, backward = jax.vjp(lambda *each: function(jax_ops, *each), *given)
        return [value, *backward(weights)]

    compiled = jax.jit(with_gradients, compiler_options=_QUICKLY)
    for found, expected in zip([result, *gradients], compiled(*arrays), strict=True):
        found = np.zeros_like(expected) if found is None else found.numpy()
        scale = max(1.0, float(np.abs(expected).max()))
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale, strict=True, equal_nan=False)
