"""`RandomCrop`, which Keras writes as a slice between two tensors. Those would have to be read, in each step."""

import functools
from collections.abc import Callable
from typing import Any

from keras_tinsmith.src.convert import convert_to_tensor
from tinsmith import Tensor
from tinsmith import _native as native


def on_device(plain: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps the layer's `_random_crop`."""

    @functools.wraps(plain)
    def random_crop(self: Any, images: Any, transformation: Any, interpolation: str = "bilinear") -> Any:
        # Keras draws a corner only where the crop fits.
        if not all(type(start) is Tensor for start in transformation):
            return plain(self, images, transformation, interpolation)
        top, left = transformation
        rows = native.slice_at(convert_to_tensor(images), self.height_axis, top, self.height)
        return native.slice_at(rows, self.width_axis, left, self.width)

    return random_crop
