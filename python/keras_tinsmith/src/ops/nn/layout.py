"""Where an image's channels are. The engine wants them last."""

from typing import Any

from keras.src.backend.config import standardize_data_format

from keras_tinsmith.src.convert import as_ints
from tinsmith import Tensor
from tinsmith import _native as native


def is_channels_first(data_format: str | None) -> bool:
    return data_format != "channels_last" and standardize_data_format(data_format) == "channels_first"


def to_channels_last(x: Tensor, data_format: str | None) -> Tensor:
    return native.move_axis(x, 1, -1) if is_channels_first(data_format) else x


def from_channels_last(x: Tensor, data_format: str | None) -> Tensor:
    return native.move_axis(x, -1, 1) if is_channels_first(data_format) else x


def per_axis(values: Any, count: int) -> tuple[int, ...]:
    """A setting for each spatial axis. One number stands for all of them."""
    if type(values) is int:
        return (values,) * count
    values = as_ints(values)
    return values * count if len(values) == 1 else values
