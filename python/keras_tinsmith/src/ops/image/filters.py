"""Filters that slide over each channel apart. As in JAX, there are zeros around the image."""

from typing import Any

import numpy as np

from keras_tinsmith.src.convert import as_float, convert_to_tensor
from keras_tinsmith.src.ops.image.batches import as_images, from_batch, to_batch
from keras_tinsmith.src.ops.nn.layout import is_channels_first, per_axis
from tinsmith import Tensor
from tinsmith import _native as native

_SOBEL_DOWN = np.outer([-1, 0, 1], [1, 2, 1])
_SOBEL = np.stack([_SOBEL_DOWN, _SOBEL_DOWN.T], axis=-1)[:, :, None]


def _filtered(batch: Tensor, kernel: Tensor) -> Tensor:
    """`kernel` is `[height, width, 1, filters]`."""
    shape = (*kernel.shape[:2], batch.shape[3], kernel.shape[3])
    kernel = native.broadcast_to(convert_to_tensor(kernel, batch.dtype), shape)
    return native.depthwise_conv(batch, kernel, (1, 1), "same", (1, 1))


def gaussian_blur(
    images: Any, kernel_size: Any = (3, 3), sigma: Any = (1.0, 1.0), data_format: str | None = None
) -> Tensor:
    images = as_images(images)
    batch = to_batch(as_float(images), data_format)
    sigmas = native.unstack(native.broadcast_to(convert_to_tensor(sigma, "float32"), (2,)), 0)
    for axis, size in enumerate(per_axis(kernel_size, 2)):
        distances = (native.arange(size) - (size - 1) / 2) / sigmas[axis]
        weights = native.softmax(native.square(distances) * -0.5, 0)
        batch = _filtered(batch, native.reshape(weights, (1, size, 1, 1) if axis else (size, 1, 1, 1)))
    return from_batch(convert_to_tensor(batch, images.dtype), images, data_format)


def sobel_edges(images: Any, data_format: str | None = None) -> Tensor:
    images = as_images(images)
    batch = to_batch(as_float(images), data_format)
    edges = native.reshape(_filtered(batch, convert_to_tensor(_SOBEL, "float32")), (*batch.shape, 2))
    edges = native.move_axis(edges, 3, 1) if is_channels_first(data_format) else edges
    return convert_to_tensor(edges if images.ndim == 4 else native.squeeze(edges, 0), images.dtype)
