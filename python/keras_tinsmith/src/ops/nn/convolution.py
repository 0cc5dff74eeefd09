"""Convolutions and pools."""

from typing import Any

from keras.src.backend.common import backend_utils
from keras.src.backend.config import standardize_data_format

from keras_tinsmith.src import watchers
from keras_tinsmith.src.convert import FLOATS, as_float, common_dtype, convert_to_tensor
from keras_tinsmith.src.ops.nn.layout import from_channels_last, is_channels_first, per_axis, to_channels_last
from tinsmith import Tensor
from tinsmith import _native as native


def _operands(inputs: Any, kernel: Any) -> tuple[Tensor, Tensor, str]:
    """Both as floats, and the result's type. As in JAX, a kernel of floats decides it."""
    inputs, kernel = convert_to_tensor(inputs), convert_to_tensor(kernel)
    dtype = kernel.dtype if kernel.dtype in FLOATS else common_dtype(inputs, kernel)
    working = dtype if dtype in FLOATS else "float32"
    return convert_to_tensor(inputs, working), convert_to_tensor(kernel, working), dtype


def _check_room(sizes: tuple[int, ...], kernel: Tensor, dilation: tuple[int, ...]) -> None:
    axes = zip(sizes, kernel.shape[:-2], dilation, strict=False)
    if any(size <= (taps - 1) * rate for size, taps, rate in axes):
        raise ValueError(
            f"The convolution operation resulted in an empty output: a kernel of {kernel.shape[:-2]}, dilated by "
            f"{dilation}, does not fit an input of {sizes}. Use a larger input or `padding='same'`."
        )


def _without_zeros(inputs: Any, padding: str, data_format: str | None) -> tuple[Any, list[list[int]] | None]:
    """The image inside one that `pad` has surrounded with zeros, and their widths, if a convolution can take those."""
    note = inputs.__dict__.get("_padded_from") if type(inputs) is Tensor else None
    if note is None or padding != "valid" or inputs.ndim < 3 or native.is_exporting():
        return inputs, None
    image, (of_batch, *widths) = note
    of_channels = widths.pop(0 if is_channels_first(data_format) else -1)
    if any(of_batch + of_channels) or not watchers.may_skip(inputs, image):
        return inputs, None
    return image, widths


def _sliding(
    inputs: Any, kernel: Any, padding: str, data_format: str | None, dilation_rate: Any
) -> tuple[Tensor, Tensor, str, Any, tuple[int, ...]]:
    """The image with its channels last, the kernel, the result's type, the padding and the dilation."""
    padding = padding.lower()
    inputs, widths = _without_zeros(inputs, padding, data_format)
    x, kernel, dtype = _operands(inputs, kernel)
    x, dilation = to_channels_last(x, data_format), per_axis(dilation_rate, x.ndim - 2)
    if padding == "valid":
        sizes = [size + sum(widths[axis] if widths else ()) for axis, size in enumerate(x.shape[1:-1])]
        _check_room(tuple(sizes), kernel, dilation)
    return x, kernel, dtype, widths or padding, dilation


def conv(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Tensor:
    x, kernel, dtype, zeros, dilation = _sliding(inputs, kernel, padding, data_format, dilation_rate)
    groups, rest = divmod(x.shape[-1], kernel.shape[-2])
    if rest:
        raise ValueError(
            "The number of input channels must be evenly divisible by kernel's in_channels. "
            f"The input has {x.shape[-1]}, and the kernel {kernel.shape[-2]}."
        )
    y = native.conv(x, kernel, per_axis(strides, x.ndim - 2), zeros, dilation, groups)
    return from_channels_last(convert_to_tensor(y, dtype), data_format)


def depthwise_conv(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Tensor:
    x, kernel, dtype, zeros, dilation = _sliding(inputs, kernel, padding, data_format, dilation_rate)
    backend_utils.check_conv_input_channels(x, kernel, "channels_last")
    y = native.depthwise_conv(x, kernel, per_axis(strides, x.ndim - 2), zeros, dilation)
    return from_channels_last(convert_to_tensor(y, dtype), data_format)


def separable_conv(
    inputs: Any,
    depthwise_kernel: Any,
    pointwise_kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Tensor:
    spread = depthwise_conv(inputs, depthwise_kernel, strides, padding, data_format, dilation_rate)
    return conv(spread, pointwise_kernel, data_format=data_format)


def conv_transpose(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    output_padding: Any = None,
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Tensor:
    x, kernel, dtype = _operands(inputs, kernel)
    backend_utils.check_conv_transpose_input_channels(x, kernel, standardize_data_format(data_format))
    x, rank = to_channels_last(x, data_format), x.ndim - 2
    strides, dilation, padding = per_axis(strides, rank), per_axis(dilation_rate, rank), padding.lower()
    extra = None if output_padding is None else per_axis(output_padding, rank)
    if extra is None or all(width < stride for width, stride in zip(extra, strides, strict=True)):
        y = native.conv_transpose(x, kernel, strides, padding, dilation, extra)
    else:
        # The engine adds less than a stride. Beyond that, cut or pad all that the windows cover.
        crops = backend_utils.compute_conv_transpose_output_crops_for_torch(
            x.shape, kernel.shape, strides, padding, extra, dilation
        )
        cut = [(max(before, 0), max(after, 0)) for before, after in crops]
        added = [(max(-before, 0), max(-after, 0)) for before, after in crops]
        y = native.pad(native.conv_transpose(x, kernel, strides, cut, dilation, None), [(0, 0), *added, (0, 0)], 0.0)
    return from_channels_last(convert_to_tensor(y, dtype), data_format)


def _window(x: Tensor, pool_size: Any, strides: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    size = per_axis(pool_size, x.ndim - 2)
    return size, size if strides is None else per_axis(strides, x.ndim - 2)


def max_pool(
    inputs: Any, pool_size: Any, strides: Any = None, padding: str = "valid", data_format: str | None = None
) -> Tensor:
    x = to_channels_last(convert_to_tensor(inputs), data_format)
    size, steps = _window(x, pool_size, strides)
    y = native.max_pool(as_float(x), size, steps, padding.lower())
    return from_channels_last(convert_to_tensor(y, x.dtype), data_format)


def average_pool(
    inputs: Any, pool_size: Any, strides: Any = None, padding: str = "valid", data_format: str | None = None
) -> Tensor:
    x = to_channels_last(as_float(inputs), data_format)
    size, steps = _window(x, pool_size, strides)
    return from_channels_last(native.average_pool(x, size, steps, padding.lower()), data_format)


def adaptive_max_pool(inputs: Any, output_size: Any, data_format: str | None = None) -> Tensor:
    x = to_channels_last(convert_to_tensor(inputs), data_format)
    return from_channels_last(native.adaptive_max_pool(x, per_axis(output_size, x.ndim - 2)), data_format)


def adaptive_average_pool(inputs: Any, output_size: Any, data_format: str | None = None) -> Tensor:
    x = to_channels_last(as_float(inputs), data_format)
    return from_channels_last(native.adaptive_average_pool(x, per_axis(output_size, x.ndim - 2)), data_format)
