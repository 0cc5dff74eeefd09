"""Resampling along one axis after another. Pixels' centres are at the halves."""

import functools
import math
from collections.abc import Callable
from typing import Any

from keras_tinsmith.src.convert import as_axes, as_float, as_ints, convert_to_tensor
from keras_tinsmith.src.ops.image.batches import as_images, check_choice, from_batch, to_batch
from tinsmith import Tensor
from tinsmith import _native as native

# Weights whose sum is smaller than this are taken for none.
_LEAST_TOTAL = 1000 * 2.0**-23


def _triangle(distance: Tensor) -> Tensor:
    return native.relu(1.0 - distance)


def _cubic(distance: Tensor) -> Tensor:
    """Keys's, with a = -0.5."""
    near = (distance * 1.5 - 2.5) * native.square(distance) + 1.0
    far = (distance - 1.0) * native.square(distance - 2.0) * -0.5
    return native.select(distance < 1.0, near, native.select(distance < 2.0, far, 0.0))


def _lanczos(radius: int, distance: Tensor) -> Tensor:
    is_centre = distance <= 1e-3
    angle = native.select(is_centre, 1.0, distance) * math.pi
    lobes = native.sin(angle) * native.sin(angle / radius) * radius / native.square(angle)
    return native.select(is_centre, 1.0, native.select(distance > radius, 0.0, lobes))


_KERNELS: dict[str, Callable[[Tensor], Tensor]] = {
    **dict.fromkeys(("linear", "bilinear", "trilinear"), _triangle),
    **dict.fromkeys(("cubic", "bicubic", "tricubic"), _cubic),
    "lanczos3": functools.partial(_lanczos, 3),
    "lanczos5": functools.partial(_lanczos, 5),
}


def _resampled(x: Tensor, axis: int, size: int, step: Any, shift: Any, method: str, antialias: bool) -> Tensor:
    """New pixels are `step` old ones apart, and the image moves by `shift` new ones."""
    old = x.shape[axis]
    centres = (native.cast(native.arange(size), "float32") + 0.5 - shift) * step
    distances = abs(centres - 0.5 - native.expand_dims(native.arange(old), 1))
    weights = _KERNELS[method](distances / native.maximum(step, 1.0) if antialias else distances)
    total = native.sum(weights, [0], False)
    counts = (abs(total) > _LEAST_TOTAL) & (centres >= 0) & (centres <= old)
    weights = native.select(counts, weights / native.select(counts, total, 1.0), 0.0)
    return native.move_axis(native.tensordot(x, convert_to_tensor(weights, x.dtype), [axis], [0]), -1, axis)


def scale_and_translate(
    images: Any, output_shape: Any, scale: Any, translation: Any, spatial_dims: Any, method: str, antialias: bool = True
) -> Tensor:
    check_choice("method", method, _KERNELS)
    x, shape = as_float(images), as_ints(output_shape)
    if len(shape) != x.ndim:
        raise ValueError(f"`output_shape` must have a size for each axis of {x.shape}. Received: {shape}")
    scales, shifts = (native.unstack(convert_to_tensor(each, "float32"), 0) for each in (scale, translation))
    for axis, factor, shift in zip(as_axes(spatial_dims, x.ndim), scales, shifts, strict=True):
        x = _resampled(x, axis, shape[axis], 1.0 / factor, shift, method, antialias)
    return x


def resize(
    images: Any,
    size: Any,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: Any = 0.0,
    data_format: str | None = None,
) -> Tensor:
    check_choice("interpolation", interpolation, ("bilinear", "nearest", "lanczos3", "lanczos5", "bicubic"))
    check_choice("fill_mode", fill_mode, ("constant",))
    if crop_to_aspect_ratio and pad_to_aspect_ratio:
        raise ValueError("Only one of `pad_to_aspect_ratio` & `crop_to_aspect_ratio` can be `True`.")
    size = as_ints(size)
    if len(size) != 2:
        raise ValueError(f"Argument `size` must be a tuple of two elements (height, width). Received: size={size}")
    images = as_images(images)
    batch = to_batch(images if interpolation == "nearest" else as_float(images), data_format)
    # The height that suits the width, and the width that suits the height.
    sides = batch.shape[1:3]
    suited = sides[1] * size[0] // size[1], sides[0] * size[1] // size[0]
    if crop_to_aspect_ratio:
        for axis, side, wanted in zip((1, 2), sides, suited, strict=True):
            kept = max(min(side, wanted), 1)
            batch = native.slice(batch, axis, (side - kept) // 2, (side - kept) // 2 + kept, 1)
    elif pad_to_aspect_ratio:
        margins = [(max(wanted - side, 0) // 2,) * 2 for side, wanted in zip(sides, suited, strict=True)]
        batch = native.pad(batch, [(0, 0), *margins, (0, 0)], convert_to_tensor(fill_value, batch.dtype))
    blurs = antialias and (size[0] < batch.shape[1] or size[1] < batch.shape[2])
    if interpolation == "nearest" or (interpolation == "bilinear" and not blurs):
        batch = native.resize(batch, size, interpolation == "bilinear")
    else:
        for axis, new in enumerate(size, 1):
            if new != batch.shape[axis]:
                batch = _resampled(batch, axis, new, batch.shape[axis] / new, 0.0, interpolation, antialias)
    return from_batch(batch, images, data_format)
