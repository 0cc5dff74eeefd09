"""The operations of `keras.ops.image`: values and gradients beside JAX's, and where Tinsmith does more."""

import keras_tinsmith  # isort: skip

import numpy as np
import pytest
import scipy.ndimage
from beside_jax import Case, check
from keras import ops

FIRST = "channels_first"
COLORS = np.random.default_rng(1).uniform(0.05, 0.95, (2, 3, 4, 3))
TRANSFORMS = np.array([[0.91, 0.23, -1.37, -0.31, 1.13, 0.59, 0, 0], [1.71, 0.03, -4.13, 0.11, -2.21, 3.07, 0, 0]])
CORNERS = np.array([[0, 0], [5, 0], [0, 4], [5, 4]])
MOVED = CORNERS + np.random.default_rng(2).uniform(-0.8, 0.8, (4, 2))
IMAGES = (2, 5, 6, 3)

CASES: dict[str, Case] = {
    "grayscale": (lambda b, x: b.image.rgb_to_grayscale(x, FIRST), [(3, 4, 5)]),
    "to hsv": (lambda b, x: b.image.rgb_to_hsv(x), [COLORS]),
    "from hsv": (lambda b, x: b.image.hsv_to_rgb(x), [COLORS]),
    "nearest": (lambda b, x: b.image.resize(x, (10, 4), "nearest"), [IMAGES]),
    "bilinear": (lambda b, x: b.image.resize(x, (3, 8), data_format=FIRST), [(3, 5, 6)]),
    "antialiased": (lambda b, x: b.image.resize(x, (2, 8), antialias=True), [IMAGES]),
    "bicubic, cropped": (lambda b, x: b.image.resize(x, (9, 4), "bicubic", crop_to_aspect_ratio=True), [IMAGES]),
    "lanczos, padded": (lambda b, x: b.image.resize(x, (7, 3), "lanczos3", True, False, True, fill_value=2), [IMAGES]),
    "scale": (
        lambda b, x, *moves: b.image.scale_and_translate(x, (2, 4, 9, 3), *moves, (1, 2), "lanczos5"),
        [IMAGES, [0.7, 1.3], [0.4, -1.2]],
    ),
    "nearest affine": (lambda b, x: b.image.affine_transform(x, TRANSFORMS, "nearest", fill_value=2), [IMAGES]),
    "affine": (
        lambda b, x, t: b.image.affine_transform(x, b.numpy.pad(t, [(0, 0), (0, 2)]), "bilinear", "reflect", 0, FIRST),
        [(2, 3, 5, 6), TRANSFORMS[:, :6]],
    ),
    "perspective": (lambda b, *x: b.image.perspective_transform(*x, fill_value=1), [IMAGES, CORNERS, MOVED]),
    "coordinates": (lambda b, x, at: b.image.map_coordinates(x, at * 4, 1, "mirror"), [(3, 4, 2), (3, 5, 2)]),
    "wrapped": (lambda b, x, at: b.image.map_coordinates(x, at * 4, 1, "wrap"), [(3, 4), (2, 9)]),
    "blur": (lambda b, x, sigma: b.image.gaussian_blur(x, (3, 4), sigma), [IMAGES, [0.8, 1.5]]),
    "sobel": (lambda b, x: b.image.sobel_edges(x, FIRST), [IMAGES]),
}


@pytest.mark.parametrize("name", CASES)
def test_an_operation_agrees_with_jax(name: str) -> None:
    check(*CASES[name])


def test_the_last_two_entries_of_a_transform_divide_as_keras_documents() -> None:
    image = np.random.default_rng(3).normal(size=(5, 6))
    y, x = np.mgrid[:5, :6]
    depth = 0.05 * x - 0.03 * y + 1
    expected = scipy.ndimage.map_coordinates(image, [y / depth, (x + 0.5) / depth], order=1, mode="nearest")
    found = ops.image.affine_transform(
        image[..., None], np.array([1, 0, 0.5, 0, 1, 0, 0.05, -0.03]), fill_mode="nearest"
    )
    np.testing.assert_allclose(found[..., 0], expected, atol=1e-5)


def test_an_elastic_transform_moves_rows_and_columns_independently() -> None:
    places = np.float32(np.stack(np.mgrid[:48, :48], -1))
    shifts = (ops.image.elastic_transform(places, alpha=2.0, sigma=1.0, seed=0).numpy() - places)[8:-8, 8:-8]
    # A blur of width 1 divides the deviation of white noise by 2 sqrt(pi).
    np.testing.assert_allclose(shifts.std((0, 1)), 1 / np.sqrt(np.pi), rtol=0.25)
    assert abs(np.corrcoef(shifts.reshape(-1, 2).T)[0, 1]) < 0.3


@pytest.mark.filterwarnings("error::keras_tinsmith.TinsmithWarning")
def test_an_elastic_transform_is_replayed_whatever_its_sigma() -> None:
    def warp(sigma: keras_tinsmith.Tensor) -> keras_tinsmith.Tensor:
        return ops.image.elastic_transform(COLORS, alpha=2.0, sigma=sigma, seed=0)

    replayed = keras_tinsmith.function(warp)
    for sigma in map(ops.array, (0.4, 2.5, 1.0, 0.0)):
        np.testing.assert_allclose(replayed(sigma), warp(sigma), atol=1e-5, equal_nan=False)
