"""`RandomCrop` crops as Keras's own code does, and is replayed."""

import numpy as np
import pytest
from keras import layers

import keras_tinsmith


@pytest.mark.filterwarnings("error::keras_tinsmith.TinsmithWarning")
@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
@pytest.mark.parametrize("shape", [(2, 6, 7, 8), (6, 7, 8), (2, 2, 2, 2)])
def test_replayed_crops_are_those_of_keras(data_format, shape, monkeypatch):
    images = np.random.default_rng(0).random(shape).astype("float32")

    def crops(wrap):
        crop = wrap(layers.RandomCrop(3, 4, seed=1, data_format=data_format))
        return [crop(images).numpy() for _ in range(8)]

    replayed = crops(keras_tinsmith.function)
    monkeypatch.setattr(layers.RandomCrop, "_random_crop", layers.RandomCrop._random_crop.__wrapped__)
    np.testing.assert_allclose(replayed, crops(lambda layer: layer), rtol=1e-6)
