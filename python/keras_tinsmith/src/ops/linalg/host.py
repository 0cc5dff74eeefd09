"""Runs NumPy's linear algebra on tensors, without ever cutting a gradient silently."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras.src.backend.common.symbolic_scope import in_symbolic_scope

from keras_tinsmith.src.convert import as_float, convert_to_tensor, read
from keras_tinsmith.src.notes import CannotRecord
from keras_tinsmith.src.watchers import needs_gradient
from tinsmith import Tensor
from tinsmith import _native as native

# From the outputs and their gradients to the inputs' gradients.
Rule = Callable[[list[Tensor], list[Tensor]], Sequence[Tensor]]


def matrices(x: Any, name: str) -> Tensor:
    x = as_float(x)
    if x.ndim < 2:
        raise ValueError(f"Expected input to have rank >= 2 in `{name}`. Received input with shape {x.shape}.")
    return x


def transposed(x: Tensor) -> Tensor:
    return native.swap_axes(x, -1, -2)


def on_host(name: str, function: Callable[..., Any], inputs: list[Tensor], rule: Rule | None) -> list[Tensor]:
    """The arrays that `function` gives, computed in 64 bits. Its first input holds matrices."""
    wants_gradient = any(map(needs_gradient, inputs))
    if wants_gradient and rule is None:
        raise NotImplementedError(f"{name} has no gradient. If none is wanted, pass `keras.ops.stop_gradient(x)`.")
    try:
        arrays = [read(x).astype(np.float64) for x in inputs] if not in_symbolic_scope() else _stand_ins(inputs)
    except CannotRecord:
        raise CannotRecord(f"it uses {name}, which runs on the host") from None
    results = function(*arrays)
    outputs = [
        native.to_device(convert_to_tensor(y, inputs[0].dtype if y.dtype.kind == "f" else "int32"), inputs[0].device)
        for y in (results if isinstance(results, tuple) else (results,))
    ]
    if rule is not None and wants_gradient:
        # The rule sees the outputs that carry it, so that it has a gradient itself.
        outputs = native.attach_gradient(inputs, outputs, lambda upstream: rule(outputs, upstream))
    return outputs


def _stand_ins(inputs: list[Tensor]) -> list[np.ndarray]:
    """Where only shapes are wanted the values are zeros, which have no inverse."""
    return [np.broadcast_to(np.eye(x.shape[-2], x.shape[-1]), x.shape) for x in inputs]
