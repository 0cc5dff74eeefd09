"""Fourier transforms. A complex tensor is a pair of real ones."""

import math
from typing import Any, NoReturn

from keras_tinsmith.src.convert import FLOATS, as_float, cast, convert_to_tensor
from keras_tinsmith.src.ops.numpy.padding import pad
from tinsmith import Tensor
from tinsmith import _native as native

_Complex = tuple[Tensor, Tensor]

# Each window is `a - (1 - a) cos(2π n / length)`, for this `a`.
_WINDOWS = {"hann": 0.5, "hamming": 0.54}


def _parts(x: Any) -> _Complex:
    if not isinstance(x, tuple | list) or len(x) != 2:
        raise ValueError(f"Input `x` should be a tuple of two tensors - real and imaginary. Received: {type(x)}")
    real, imaginary = map(convert_to_tensor, x)
    if real.shape != imaginary.shape:
        raise ValueError(
            "Input `x` should be a tuple of two tensors - real and imaginary. Both the real and imaginary parts "
            f"should have the same shape, not {real.shape} and {imaginary.shape}."
        )
    if real.dtype not in FLOATS or imaginary.dtype not in FLOATS:
        raise ValueError(f"At least one tensor in input `x` is not of type float: {real.dtype} and {imaginary.dtype}.")
    return real, imaginary


def _get_complex_tensor_from_tuple(x: Any) -> NoReturn:
    """`keras.ops.polar` calls this by name."""
    raise ValueError("Tinsmith has no complex tensors. Keep the real and imaginary parts as a pair, as `fft` does.")


def fft(x: Any) -> _Complex:
    return native.fft(*_parts(x), False, False)


def fft2(x: Any) -> _Complex:
    return native.fft(*_parts(x), True, False)


def ifft2(x: Any) -> _Complex:
    return native.fft(*_parts(x), True, True)


def rfft(x: Any, fft_length: int | None = None) -> _Complex:
    return native.rfft(as_float(x), fft_length)


def irfft(x: Any, fft_length: int | None = None) -> Tensor:
    return native.irfft(*_parts(x), fft_length)


def _frames(count: int, length: int, stride: int) -> Tensor:
    """The position in the signal of each sample of each frame."""
    return native.add(native.expand_dims(native.multiply(native.arange(count), stride), 1), native.arange(length))


def extract_sequences(x: Any, sequence_length: int, sequence_stride: int) -> Tensor:
    x = convert_to_tensor(x)
    count = max((x.shape[-1] - sequence_length) // sequence_stride + 1, 0)
    return native.gather(x, _frames(count, sequence_length, sequence_stride), -1)


def _window(window: Any, length: int, fft_length: int, dtype: str) -> Tensor:
    """In the middle of `fft_length` zeros."""
    if fft_length < length:
        raise ValueError(f"`fft_length` must equal or larger than `sequence_length`, not {fft_length} for {length}.")
    if window is None:
        return native.full((fft_length,), 1, dtype)
    if isinstance(window, str):
        if window not in _WINDOWS:
            raise ValueError(f'If a string is passed to `window`, it must be one of `"hann"`, `"hamming"`: {window!r}.')
        wave = native.cos(native.multiply(native.arange(length), 2 * math.pi / length))
        window = native.add(native.multiply(wave, _WINDOWS[window] - 1), _WINDOWS[window]) if length > 1 else wave
    weights, before = cast(window, dtype), (fft_length - length) // 2
    if weights.shape != (length,):
        raise ValueError(f"The shape of `window` must be equal to [sequence_length], {length}, not {weights.shape}.")
    return native.pad(weights, [(before, fft_length - length - before)], 0)


def stft(
    x: Any, sequence_length: int, sequence_stride: int, fft_length: int, window: Any = "hann", center: bool = True
) -> _Complex:
    x = convert_to_tensor(x)
    if x.dtype != "float32":
        raise TypeError(f"Invalid input type. Expected `float32` or `float64`. Received: input type={x.dtype}")
    weights = _window(window, sequence_length, fft_length, x.dtype)
    if center:
        x = pad(x, [(0, 0)] * (x.ndim - 1) + [(fft_length // 2,) * 2], "reflect")
    return native.rfft(native.multiply(extract_sequences(x, fft_length, sequence_stride), weights), fft_length)


def istft(
    x: Any,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    length: int | None = None,
    window: Any = "hann",
    center: bool = True,
) -> Tensor:
    frames = irfft(x, fft_length)
    if frames.ndim < 2:
        raise ValueError(f"Input `x` must have at least 2 dimensions, of frames and frequencies, not {frames.ndim}.")
    weights = _window(window, sequence_length, fft_length, frames.dtype)
    positions = _frames(frames.shape[-2], fft_length, sequence_stride)
    total = fft_length + sequence_stride * (frames.shape[-2] - 1)

    def overlapped(parts: Tensor) -> Tensor:
        return native.scatter(native.full((*parts.shape[:-2], total), 0, parts.dtype), positions, parts, -1, "add")

    cover = overlapped(native.broadcast_to(native.square(weights), positions.shape))
    cover = native.select(native.greater(cover, 1e-10), cover, 1)
    signal = native.divide(overlapped(native.multiply(frames, weights)), cover)
    if window is None:
        # Keras defines this case as the frames' sum, where they overlap in full, and not as their mean.
        signal = native.multiply(signal, fft_length / sequence_stride)
    start = fft_length // 2 if center else 0
    return native.slice(signal, -1, start, total - start if length is None else min(start + length, total), 1)
