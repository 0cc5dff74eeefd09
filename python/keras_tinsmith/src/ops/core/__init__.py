"""Conversion, slices, scatters, control flow and gradients."""

from keras_tinsmith.src.convert import cast, convert_to_tensor
from keras_tinsmith.src.ops.core.arrays import (
    convert_to_numpy,
    is_tensor,
    scatter,
    scatter_update,
    shape,
    slice,
    slice_update,
    stop_gradient,
    unstack,
)
from keras_tinsmith.src.ops.core.branches import cond, switch
from keras_tinsmith.src.ops.core.gradients import custom_gradient, grad, remat
from keras_tinsmith.src.ops.core.loops import associative_scan, fori_loop, map, scan, vectorized_map, while_loop

__all__ = [
    "associative_scan",
    "cast",
    "cond",
    "convert_to_numpy",
    "convert_to_tensor",
    "custom_gradient",
    "fori_loop",
    "grad",
    "is_tensor",
    "map",
    "remat",
    "scan",
    "scatter",
    "scatter_update",
    "shape",
    "slice",
    "slice_update",
    "stop_gradient",
    "switch",
    "unstack",
    "vectorized_map",
    "while_loop",
]
