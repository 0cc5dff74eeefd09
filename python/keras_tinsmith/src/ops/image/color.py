"""Colour spaces."""

from typing import Any

import ml_dtypes

from keras_tinsmith.src.convert import FLOATS, convert_to_tensor
from keras_tinsmith.src.ops.image.batches import as_images
from keras_tinsmith.src.ops.nn.layout import is_channels_first
from tinsmith import Tensor
from tinsmith import _native as native


def _with_axis(images: Any, data_format: str | None) -> tuple[Tensor, int]:
    return as_images(images), -3 if is_channels_first(data_format) else -1


def _planes(images: Tensor, axis: int) -> list[Tensor]:
    if images.dtype not in FLOATS:
        raise ValueError(f"Invalid images dtype: expected float dtype. Received: images.dtype={images.dtype}")
    if images.shape[axis] != 3:
        raise ValueError(f"Invalid channel size: expected 3. Received input with shape: images.shape={images.shape}")
    return native.unstack(images, axis)


def rgb_to_grayscale(images: Any, data_format: str | None = None) -> Tensor:
    images, axis = _with_axis(images, data_format)
    if images.shape[axis] == 1:
        return images
    if images.shape[axis] != 3:
        raise ValueError(
            "Invalid channel size: expected 3 (RGB) or 1 (Grayscale). "
            f"Received input with shape: images.shape={images.shape}"
        )
    red, green, blue = native.split_sizes(convert_to_tensor(images, "float32"), [1, 1, 1], axis)
    return convert_to_tensor(red * 0.2989 + green * 0.587 + blue * 0.114, images.dtype)


def rgb_to_hsv(images: Any, data_format: str | None = None) -> Tensor:
    images, axis = _with_axis(images, data_format)
    planes, tiny = _planes(images, axis), float(ml_dtypes.finfo(images.dtype).eps)
    red, green, blue = (native.select(abs(plane) < tiny, 0.0, plane) for plane in planes)
    value = native.maximum(native.maximum(red, green), blue)
    chroma = value - native.minimum(native.minimum(red, green), blue)
    is_lit, is_colored = value > 0, chroma > 0
    saturation = native.select(is_lit, chroma / native.select(is_lit, value, 1.0), 0.0)
    # Red, green and blue are two sixths of the circle apart.
    unit = native.select(is_colored, chroma, 1.0)
    sixths = native.select(value == green, (blue - red) / unit + 2.0, (red - green) / unit + 4.0)
    hue = native.select(value == red, (green - blue) / unit, sixths) / 6.0
    hue = native.select(is_colored, native.select(hue < 0, hue + 1.0, hue), 0.0)
    return native.stack([hue, saturation, value], axis)


def hsv_to_rgb(images: Any, data_format: str | None = None) -> Tensor:
    images, axis = _with_axis(images, data_format)
    hue, saturation, value = _planes(images, axis)
    sixths = (hue - native.floor(hue)) * 6.0
    pure = abs(sixths - 3.0) - 1.0, 2.0 - abs(sixths - 2.0), 2.0 - abs(sixths - 4.0)
    white = 1.0 - saturation
    return native.stack([(native.clip(share, 0.0, 1.0) * saturation + white) * value for share in pure], axis)
