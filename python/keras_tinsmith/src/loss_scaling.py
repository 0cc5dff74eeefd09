"""`LossScaleOptimizer`'s check of the gradients, which Keras writes as a reduction for each of them."""

from typing import Any

from keras_tinsmith.src.convert import convert_to_tensor
from tinsmith import Tensor
from tinsmith import _native as native

# Up to this size a gradient is cheaper to copy, which the kernel that makes it does, than to check by itself.
_MOST_JOINED = 1 << 18


def check_finite(self: Any, grads: Any) -> Tensor:
    """Takes the place of the optimizer's method."""
    gradients = [convert_to_tensor(gradient) for gradient in grads if gradient is not None]
    # Odd sizes come last, so that the others are stored in whole vectors.
    small = sorted((each for each in gradients if each.size <= _MOST_JOINED), key=lambda each: each.size % 4 != 0)
    parts = [each for each in gradients if each.size > _MOST_JOINED]
    if small:
        parts.append(native.concat([native.reshape(each, (each.size,)) for each in small], 0))
    flags = [native.all(native.is_finite(part), tuple(range(part.ndim)), False) for part in parts]
    return native.all(native.stack(flags, 0), (0,), False) if flags else convert_to_tensor(True)
