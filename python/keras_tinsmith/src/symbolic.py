"""The shapes and types of a function's results, found by calling it on zeros that are never computed."""

from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src import tree
from keras.src.backend.common.keras_tensor import KerasTensor
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask
from keras.src.backend.common.stateless_scope import StatelessScope
from keras.src.backend.common.symbolic_scope import SymbolicScope

from keras_tinsmith.src.convert import tensor_dtype
from keras_tinsmith.src.text import for_layers
from tinsmith import _native as native

# What stands for an unknown size in two calls. An axis of the result that differs between them is unknown too.
_SIZES = (83, 89)


def compute_output_spec(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    def call(size: int) -> Any:
        filled_args, filled_kwargs = tree.map_structure(lambda x: _zeros(x, size), (args, kwargs))
        return fn(*filled_args, **filled_kwargs)

    has_unknowns = any(isinstance(x, KerasTensor) and None in x.shape for x in tree.flatten((args, kwargs)))
    with StatelessScope(), SymbolicScope():
        first = call(_SIZES[0])
        second = call(_SIZES[1]) if has_unknowns else first
        return tree.map_structure(_spec, first, second)


def _zeros(x: Any, size: int) -> Any:
    if not isinstance(x, KerasTensor):
        return x
    shape = [size if each is None else each for each in x.shape]
    if x.dtype == "string":
        return for_layers(np.full(shape, ""))
    zeros = native.full(shape, 0, tensor_dtype(x.dtype))
    if (mask := get_keras_mask(x)) is not None:
        set_keras_mask(zeros, _zeros(mask, size))
    return zeros


def _spec(first: Any, second: Any) -> Any:
    if isinstance(first, KerasTensor) or not (hasattr(first, "shape") and hasattr(first, "dtype")):
        return first
    return KerasTensor([a if a == b else None for a, b in zip(first.shape, second.shape, strict=True)], first.dtype)
