"""Reductions of the rows that share an id. As in JAX, a row whose id is out of range is left out."""

import math
import operator
from typing import Any

import numpy as np

from keras_tinsmith.src.convert import FLOATS, cast, convert_to_tensor, read
from tinsmith import Tensor
from tinsmith import _native as native


def segment_sum(data: Any, segment_ids: Any, num_segments: Any = None, sorted: bool = False) -> Tensor:
    return _by_segment(convert_to_tensor(data), segment_ids, num_segments, "add", 0)


def segment_prod(data: Any, segment_ids: Any, num_segments: Any = None, sorted: bool = False) -> Tensor:
    return _by_segment(convert_to_tensor(data), segment_ids, num_segments, "mul", 1)


def segment_max(data: Any, segment_ids: Any, num_segments: Any = None, sorted: bool = False) -> Tensor:
    x = convert_to_tensor(data)
    return _by_segment(x, segment_ids, num_segments, "max", _range(x.dtype)[0])


def segment_min(data: Any, segment_ids: Any, num_segments: Any = None, sorted: bool = False) -> Tensor:
    x = convert_to_tensor(data)
    return _by_segment(x, segment_ids, num_segments, "min", _range(x.dtype)[1])


def _range(dtype: str) -> tuple[float, float]:
    if dtype in FLOATS:
        return -math.inf, math.inf
    return (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _by_segment(x: Tensor, segment_ids: Any, num_segments: Any, reduction: str, if_empty: float) -> Tensor:
    ids = cast(segment_ids, "int32")
    count = int(read(ids).max(initial=-1)) + 1 if num_segments is None else operator.index(num_segments)
    # The rows to leave out go to one more segment, which is dropped.
    ids = native.select(native.less(ids, 0), count, native.minimum(ids, count))
    totals = native.scatter(native.full((count + 1, *x.shape[ids.ndim :]), if_empty, x.dtype), ids, x, 0, reduction)
    return cast(native.slice(totals, 0, 0, count, 1), x.dtype)
