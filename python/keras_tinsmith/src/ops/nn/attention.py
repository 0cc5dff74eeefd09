"""Attention, on the engine's fused kernels."""

from typing import Any

import numpy as np

from keras_tinsmith.src.convert import as_float, convert_to_tensor, promote
from tinsmith import Tensor
from tinsmith import _native as native


def dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    scale: Any = None,
    is_causal: bool = False,
    flash_attention: bool | None = None,
    attn_logits_soft_cap: float | None = None,
) -> Tensor:
    """`flash_attention` changes nothing: the engine never stores the scores where they are large."""
    if attn_logits_soft_cap is not None:
        raise ValueError("`attn_logits_soft_cap` is not supported by Tinsmith's attention.")
    query, key, value = map(as_float, promote(query, key, value))
    if not query.ndim == key.ndim == value.ndim == 4:
        raise ValueError(
            "`dot_product_attention` only supports 4D inputs. "
            f"Received: query.shape={query.shape}, key.shape={key.shape}, value.shape={value.shape}."
        )
    if scale is not None and not isinstance(scale, int | float | np.number):
        # It may be learned.
        query, scale = native.cast(native.multiply(query, convert_to_tensor(scale)), query.dtype), 1.0
    bias = None if bias is None else convert_to_tensor(bias, query.dtype)
    mask = None if mask is None else convert_to_tensor(mask, "bool")
    result = native.attention((query, key, value), mask, bias, scale, bool(is_causal), None)
    return result if mask is None else _fill_blind_queries(result, value, mask, is_causal)


def _fill_blind_queries(result: Tensor, value: Tensor, mask: Tensor, is_causal: bool) -> Tensor:
    """A query that may see no key, as padding is, gets zeros from the engine and the values' mean from Keras."""
    if mask.ndim < 4:
        mask = native.reshape(mask, (*[1] * (4 - mask.ndim), *mask.shape))
    if is_causal:
        mask = native.tril(native.broadcast_to(mask, (*mask.shape[:2], result.shape[1], value.shape[1])), 0)
    sees = native.swap_axes(native.any(mask, [3], True), 1, 2)
    mean, group = native.mean(value, [1], True), result.shape[2] // value.shape[2]
    return native.select(sees, result, mean if group == 1 else native.repeat(mean, group, 2))
