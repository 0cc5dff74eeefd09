"""Arithmetic on shapes is done on the host, so that a step that is being recorded can read the result."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keras_tinsmith.src.convert import MOST_SIZES, convert_to_tensor, read
from tinsmith import Tensor


def are_sizes(parts: Sequence[Tensor]) -> bool:
    """Whether they are a few integers that the host knows."""
    return len(parts) <= MOST_SIZES and all(
        x.dtype == "int32" and x.ndim <= 1 and x.size <= MOST_SIZES and (x._constant is not None or "_sizes" in vars(x))
        for x in parts
    )


def on_host(function: Callable[[list[np.ndarray]], Any], parts: Sequence[Tensor]) -> Tensor:
    return convert_to_tensor(
        np.asarray(function([x._sizes if x._constant is None else read(x) for x in parts])).astype("int32")
    )
