"""`MultiHeadAttention` with dropout, which Keras keeps from the fused kernel, and which would store all its scores."""

import functools
from collections.abc import Callable
from typing import Any

from keras.src.random.seed_generator import draw_seed

from keras_tinsmith.src.convert import convert_to_tensor
from keras_tinsmith.src.distributed import world
from tinsmith import _native as native


def fuse(plain: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps the layer's `_compute_attention`."""

    @functools.wraps(plain)
    def compute_attention(
        self: Any,
        query: Any,
        key: Any,
        value: Any,
        attention_mask: Any = None,
        training: Any = None,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Any:
        if return_attention_scores or not _is_stock_dropout(self) or len(query.shape) != 4:
            return plain(self, query, key, value, attention_mask, training, return_attention_scores, use_causal_mask)
        mask = None if attention_mask is None else convert_to_tensor(attention_mask)
        if mask is not None:
            # Keras's rules: what is over a half counts, and the missing axes come before the queries.
            mask = mask if mask.dtype == "bool" else native.greater(native.cast(mask, "float32"), 0.5)
            mask = native.reshape(mask, (*mask.shape[:-2], *[1] * (4 - mask.ndim), *mask.shape[-2:]))
        layer = self._dropout_layer
        dropout = (float(layer.rate), draw_seed(layer.seed_generator)) if training and layer.rate else None
        operands = convert_to_tensor(query), convert_to_tensor(key), convert_to_tensor(value)
        return native.attention(operands, mask, None, self._inverse_sqrt_key_dim, bool(use_causal_mask), dropout), None

    return compute_attention


def _is_stock_dropout(layer: Any) -> bool:
    """Whether it has dropout, and none of the parts that the kernel replaces has been changed."""
    from keras.src import layers

    dropout = layer._dropout_layer
    return (
        layer._dropout > 0
        and type(layer)._masked_softmax is layers.MultiHeadAttention._masked_softmax
        and type(layer._softmax) is layers.Softmax
        and type(dropout) is layers.Dropout
        and dropout.noise_shape is None
        and isinstance(dropout.rate, int | float)
        and dropout.rate < 1
        and tuple(layer._attention_axes) == (1,)
        # Ranks take their rows of one process's draws, which the kernel cannot.
        and world.thread.share is None
    )
