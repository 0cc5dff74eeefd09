"""Reading an image at any coordinates, and the transforms that are made of that."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

from keras_tinsmith.src import random
from keras_tinsmith.src.convert import FLOATS, convert_to_tensor
from keras_tinsmith.src.ops.image.batches import as_images, check_choice, from_batch, to_batch
from tinsmith import Tensor
from tinsmith import _native as native

_ORDERS = {"nearest": 0, "bilinear": 1}
_FILL_MODES = ("constant", "nearest", "wrap", "mirror", "reflect")
# How far from its centre a blur's weights are summed. It covers a sigma of more than a thousand pixels.
_REACH = 4096


def _rounded(x: Tensor) -> Tensor:
    """Halves go away from zero, as in SciPy."""
    size = abs(x)
    whole = native.floor(size)
    return native.select(size - whole >= 0.5, whole + 1.0, whole) * native.sign(x)


def _inside(index: Tensor, size: int, fill_mode: str) -> Tensor:
    """The pixel that stands for one that may be outside the image."""
    if fill_mode == "wrap":
        return index % size
    if fill_mode == "reflect":
        index = index % (2 * size)
        return native.minimum(index, 2 * size - 1 - index)
    if fill_mode == "mirror" and size > 1:
        index = index % (2 * size - 2)
        return native.minimum(index, 2 * size - 2 - index)
    return native.clip(index, 0, size - 1)


def _neighbors(place: Tensor, order: int) -> list[tuple[Tensor, Tensor | None]]:
    """The pixels along one axis that a coordinate reads, with their weights."""
    if order == 0:
        return [(native.cast(_rounded(place), "int32"), None)]
    below = native.floor(place)
    index, fraction = native.cast(below, "int32"), place - below
    return [(index, 1.0 - fraction), (index + 1, fraction)]


def _sample(batch: Tensor, places: Sequence[Tensor], order: int, fill_mode: str, fill_value: Any) -> Tensor:
    """From `[batch, sizes.., channels]`, by a coordinate for each size. They broadcast to `[batch, any.., 1]`."""
    count, *sizes, channels = batch.shape
    pixels = native.reshape(batch, (math.prod(batch.shape[:-1]), channels))
    first = native.reshape(native.arange(count), (count, *[1] * (places[0].ndim - 1)))
    axes = [
        [(index, _inside(index, size, fill_mode), weight) for index, weight in _neighbors(place, order)]
        for place, size in zip(places, sizes, strict=True)
    ]
    terms = []
    for corner in itertools.product(*axes):
        row = first
        for (_, inside, _), size in zip(corner, sizes, strict=True):
            row = row * size + inside
        term = native.gather(pixels, native.squeeze(row, -1), 0)
        if fill_mode == "constant":
            is_inside = functools.reduce(operator.and_, (index == inside for index, inside, _ in corner))
            term = native.select(is_inside, term, convert_to_tensor(fill_value, batch.dtype))
        terms.append(functools.reduce(operator.mul, [*(weight for *_, weight in corner if weight is not None), term]))
    total = functools.reduce(operator.add, terms)
    return convert_to_tensor(_rounded(total) if order and batch.dtype not in FLOATS else total, batch.dtype)


def map_coordinates(
    inputs: Any, coordinates: Any, order: int, fill_mode: str = "constant", fill_value: Any = 0.0
) -> Tensor:
    x, coordinates = convert_to_tensor(inputs), convert_to_tensor(coordinates, "float32")
    if coordinates.shape[:1] != (x.ndim,):
        raise ValueError(
            "First dim of `coordinates` must be the same as the rank of `inputs`. "
            f"Received: inputs.shape={x.shape}, coordinates.shape={coordinates.shape}"
        )
    if coordinates.ndim < 2:
        raise ValueError(f"Invalid coordinates rank: expected at least rank 2. Received shape: {coordinates.shape}")
    check_choice("fill_mode", fill_mode, _FILL_MODES)
    check_choice("order", order, (0, 1))
    places = native.unstack(coordinates[:, None, ..., None], 0)
    return _sample(x[None, ..., None], places, order, fill_mode, fill_value)[0, ..., 0]


def _grid(batch: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's row and column."""
    rows, columns = (native.cast(native.arange(size), "float32") for size in batch.shape[1:3])
    return rows[:, None, None], columns[:, None]


def affine_transform(
    images: Any,
    transform: Any,
    interpolation: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: Any = 0,
    data_format: str | None = None,
) -> Tensor:
    check_choice("interpolation", interpolation, _ORDERS)
    check_choice("fill_mode", fill_mode, _FILL_MODES)
    images, transform = as_images(images), convert_to_tensor(transform, "float32")
    if transform.ndim not in (1, 2):
        raise ValueError(
            "Invalid transform rank: expected rank 1 (single transform) or rank 2 (batch of transforms). "
            f"Received input with shape: transform.shape={transform.shape}"
        )
    if transform.shape[-1] != 8:
        raise ValueError(
            f"Invalid transform shape: expected the last dimension to be 8. Received: transform.shape={transform.shape}"
        )
    batch = to_batch(images, data_format)
    a0, a1, a2, b0, b1, b2, c0, c1 = native.unstack(native.reshape(transform, (transform.size // 8, 1, 1, 1, 8)), -1)
    y, x = _grid(batch)
    depth = c0 * x + c1 * y + 1.0
    places = (b0 * x + b1 * y + b2) / depth, (a0 * x + a1 * y + a2) / depth
    return from_batch(_sample(batch, places, _ORDERS[interpolation], fill_mode, fill_value), images, data_format)


def _frame(points: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Three of four points, as rows `(x, y, 1)`; the line opposite each; and how far the fourth is from each line."""
    points = convert_to_tensor(points, "float32")
    points = native.pad(native.reshape(points, (points.size // 8, 4, 2)), [(0, 0), (0, 0), (0, 1)], 1.0)
    corners = points[:, :3]
    a, b = native.roll(corners, -1, 1), native.roll(corners, -2, 1)
    lines = native.roll(a, -1, 2) * native.roll(b, -2, 2) - native.roll(a, -2, 2) * native.roll(b, -1, 2)
    return corners, lines, native.sum(lines * (points[:, 3:] - a), [2], True)


def compute_homography_matrix(start_points: Any, end_points: Any) -> Tensor:
    """The transform that takes the end points to the start points, in a closed form that needs no solver."""
    (corners, _, wanted), (_, lines, given) = _frame(start_points), _frame(end_points)
    matrix = native.sum((corners * (wanted / given))[:, :, :, None] * lines[:, :, None], [1], False)
    entries = native.reshape(matrix, (matrix.shape[0], 9))
    return entries[:, :8] / entries[:, 8:]


def perspective_transform(
    images: Any,
    start_points: Any,
    end_points: Any,
    interpolation: str = "bilinear",
    fill_value: Any = 0,
    data_format: str | None = None,
) -> Tensor:
    check_choice("interpolation", interpolation, _ORDERS)
    images, start, end = as_images(images), convert_to_tensor(start_points), convert_to_tensor(end_points)
    for name, points in (("start_points", start), ("end_points", end)):
        if points.shape[-2:] != (4, 2) or points.ndim > 3:
            raise ValueError(
                f"Invalid {name} shape: expected (4,2) for a single image or (N,4,2) for a batch. "
                f"Received shape: {points.shape}"
            )
    if start.shape != end.shape:
        raise ValueError(
            "start_points and end_points must have the same shape. "
            f"Received start_points.shape={start.shape}, end_points.shape={end.shape}"
        )
    transform = compute_homography_matrix(start, end)
    return affine_transform(images, transform, interpolation, "constant", fill_value, data_format)


def _smoothed(x: Tensor, axis: int, sigma: Tensor) -> Tensor:
    """A Gaussian blur out to three sigmas. It is a matrix, so that no shape depends on sigma, which may be drawn."""

    def weights(offsets: Tensor) -> Tensor:
        bell = native.exp(native.square(offsets / native.maximum(sigma, 1e-3)) * -0.5)
        return native.select(abs(offsets) <= sigma * 3.0, bell, 0.0)

    places, total = native.arange(x.shape[axis]), native.sum(weights(native.arange(2 * _REACH) - _REACH), [0], False)
    return native.move_axis(native.tensordot(x, weights(places[:, None] - places) / total, [axis], [0]), -1, axis)


def elastic_transform(
    images: Any,
    alpha: Any = 20.0,
    sigma: Any = 5.0,
    interpolation: str = "bilinear",
    fill_mode: str = "reflect",
    fill_value: Any = 0.0,
    seed: Any = None,
    data_format: str | None = None,
) -> Tensor:
    check_choice("interpolation", interpolation, _ORDERS)
    check_choice("fill_mode", fill_mode, _FILL_MODES)
    images = as_images(images)
    batch = to_batch(images, data_format)
    alpha, sigma = convert_to_tensor(alpha, "float32"), convert_to_tensor(sigma, "float32")
    noise = random.normal((*batch.shape[:3], 2), stddev=alpha * sigma, dtype="float32", seed=seed)
    shifts = _smoothed(_smoothed(noise, 1, sigma), 2, sigma)
    places = [at + shift for at, shift in zip(_grid(batch), native.split_sizes(shifts, [1, 1], 3), strict=True)]
    return from_batch(_sample(batch, places, _ORDERS[interpolation], fill_mode, fill_value), images, data_format)
