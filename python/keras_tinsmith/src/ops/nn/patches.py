"""Moving an image's pixels into its channels, and back."""

from typing import Any

from keras_tinsmith.src.convert import convert_to_tensor
from keras_tinsmith.src.ops.nn.layout import is_channels_first, per_axis
from tinsmith import Tensor
from tinsmith import _native as native


def _taps(sizes: Any, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> list[Tensor]:
    """For each of two axes, `[taps, windows]`: where each tap of each window lies in the padded image."""
    settings = (per_axis(each, 2) for each in (sizes, kernel_size, dilation, padding, stride))
    places = []
    for size, taps, rate, margin, step in zip(*settings, strict=True):
        windows = (size + 2 * margin - rate * (taps - 1) - 1) // step + 1
        if windows < 1:
            raise ValueError(f"A kernel of {kernel_size}, dilated by {dilation}, does not fit an image of {sizes}.")
        within = native.expand_dims(native.multiply(native.arange(taps), rate), 1)
        places.append(native.add(within, native.multiply(native.arange(windows), step)))
    return places


def unfold(input: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Tensor:
    x = convert_to_tensor(input)
    batch, channels, *sizes = x.shape
    rows, columns = _taps(sizes, kernel_size, dilation, padding, stride)
    x = native.pad(x, [(0, 0), (0, 0), *((margin, margin) for margin in per_axis(padding, 2))], 0)
    x = native.swap_axes(native.gather(native.gather(x, columns, 3), rows, 2), 3, 4)
    return native.reshape(x, (batch, channels * x.shape[2] * x.shape[3], x.shape[4] * x.shape[5]))


def fold(x: Any, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Tensor:
    x = convert_to_tensor(x)
    rows, columns = _taps(output_size, kernel_size, dilation, padding, stride)
    (high, down), (wide, across) = rows.shape, columns.shape
    x = native.swap_axes(native.reshape(x, (x.shape[0], x.shape[1] // (high * wide), high, wide, down, across)), 3, 4)
    for axis, places, size, margin in zip(
        (2, 3), (rows, columns), per_axis(output_size, 2), per_axis(padding, 2), strict=True
    ):
        zeros = native.full((*x.shape[:axis], size + 2 * margin, *x.shape[axis + 2 :]), 0, x.dtype)
        x = native.slice(native.scatter(zeros, places, x, axis, "add"), axis, margin, margin + size, 1)
    return x


def depth_to_space(x: Any, block_size: int, data_format: str = "channels_last") -> Tensor:
    x, side = convert_to_tensor(x), block_size
    if is_channels_first(data_format):
        batch, depth, height, width = x.shape
        x = native.permute(native.reshape(x, (batch, depth // side**2, side, side, height, width)), (0, 1, 4, 2, 5, 3))
        return native.reshape(x, (batch, depth // side**2, height * side, width * side))
    batch, height, width, depth = x.shape
    x = native.swap_axes(native.reshape(x, (batch, height, width, side, depth // side)), 2, 3)
    return native.reshape(x, (batch, height * side, width * side, depth // side**2))


def space_to_depth(x: Any, block_size: int, data_format: str = "channels_last") -> Tensor:
    x, side = convert_to_tensor(x), block_size
    if is_channels_first(data_format):
        batch, depth, height, width = x.shape
        x = native.reshape(x, (batch, depth, height // side, side, width // side, side))
        x = native.permute(x, (0, 1, 3, 5, 2, 4))
        return native.reshape(x, (batch, depth * side**2, height // side, width // side))
    batch, height, width, depth = x.shape
    x = native.swap_axes(native.reshape(x, (batch, height // side, side, width // side, side * depth)), 2, 3)
    return native.reshape(x, (batch, height // side, width // side, depth * side**2))
