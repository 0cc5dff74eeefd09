"""`MultiHeadAttention`'s queries, keys and values from one product, where they are made from one tensor."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

from keras_tinsmith.src.tensor import Tensor
from tinsmith import _native as native


def fuse(plain: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps the layer's `call`."""

    @functools.wraps(plain)
    def call(self: Any, query: Any, value: Any, key: Any = None, *others: Any, **options: Any) -> Any:
        inputs = {"_query_dense": query, "_key_dense": value if key is None else key, "_value_dense": value}
        names = [name for name, x in inputs.items() if x is value]
        if len(names) < 2 or not isinstance(value, Tensor) or not _is_stock(self, names, value):
            return plain(self, query, value, key, *others, **options)
        # Keras's own code runs on a copy of the layer, whose projections have their answers already.
        twin = object.__new__(type(self))
        answers = _projected([getattr(self, name) for name in names], value)
        vars(twin).update(vars(self), **{name: lambda _, y=y: y for name, y in zip(names, answers, strict=True)})
        return plain(twin, query, value, key, *others, **options)

    return call


def _is_stock(layer: Any, names: list[str], x: Tensor) -> bool:
    """Whether these sublayers would only multiply and add, and the product is large enough to gain."""
    from keras.src import layers

    def is_plain(dense: Any) -> bool:
        return (
            type(dense) is layers.EinsumDense
            and "call" not in vars(dense)
            and dense.equation == "abc,cde->abde"
            and dense.compute_dtype == layer.compute_dtype == x.dtype
            and dense.activation.__name__ == "linear"
            and not (dense.lora_enabled or dense.quantization_mode or dense.activity_regularizer)
            and (dense.bias is None) == (layer._value_dense.bias is None)
        )

    # With fewer tokens, joining the kernels would move more bytes than the product does.
    # An export must have the same operations at every size.
    has_many_tokens = not native.is_exporting() and x.ndim == 3 and x.shape[0] * x.shape[1] >= 4 * x.shape[2]
    return (
        type(layer) is layers.MultiHeadAttention and has_many_tokens and all(is_plain(getattr(layer, n)) for n in names)
    )


def _projected(sublayers: list[Any], x: Tensor) -> list[Tensor]:
    from keras.src import ops

    shapes = [tuple(dense.kernel.shape[1:]) for dense in sublayers]
    y = ops.matmul(x, ops.concatenate([ops.reshape(dense.kernel, (x.shape[2], -1)) for dense in sublayers], 1))
    if sublayers[0].bias is not None:
        y = ops.add(y, ops.concatenate([ops.reshape(dense.bias, (-1,)) for dense in sublayers]))
    parts = ops.split(y, list(itertools.accumulate(math.prod(shape) for shape in shapes[:-1])), 2)
    return [ops.reshape(part, (*x.shape[:2], *shape)) for part, shape in zip(parts, shapes, strict=True)]
