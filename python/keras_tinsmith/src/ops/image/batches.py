"""What all operations on images share: their checks, and a batch with its channels last."""

from collections.abc import Collection
from typing import Any

from keras_tinsmith.src.convert import convert_to_tensor
from keras_tinsmith.src.ops.nn.layout import from_channels_last, to_channels_last
from tinsmith import Tensor
from tinsmith import _native as native


def as_images(images: Any) -> Tensor:
    images = convert_to_tensor(images)
    if images.ndim not in (3, 4):
        raise ValueError(
            "Invalid images rank: expected rank 3 (single image) or rank 4 (batch of images). "
            f"Received input with shape: images.shape={images.shape}"
        )
    return images


def to_batch(images: Tensor, data_format: str | None) -> Tensor:
    return to_channels_last(images if images.ndim == 4 else native.expand_dims(images, 0), data_format)


def from_batch(batch: Tensor, like: Tensor, data_format: str | None) -> Tensor:
    batch = from_channels_last(batch, data_format)
    return batch if like.ndim == 4 else native.squeeze(batch, 0)


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise ValueError(
            f"Invalid value for argument `{name}`. Expected one of {list(choices)}. Received: {name}={value}"
        )
