"""Checks that the smallest member of each family in keras.applications predicts as on JAX, from the same weights."""

from typing import Any
from unittest import mock

import numpy as np
from peer import Arrays, compare

# The side of the smallest image that each takes.
SIDES = {
    "ConvNeXtTiny": 32,
    "DenseNet121": 32,
    "EfficientNetB0": 32,
    "EfficientNetV2B0": 32,
    "InceptionResNetV2": 75,
    "InceptionV3": 75,
    "MobileNet": 32,
    "MobileNetV2": 32,
    "MobileNetV3Small": 32,
    "NASNetMobile": 32,
    "ResNet50": 32,
    "ResNet50V2": 32,
    "VGG16": 32,
    "VGG19": 32,
    "Xception": 71,
}


def build(name: str) -> Any:
    import keras

    side = SIDES[name]
    # The weights are replaced anyway, and JAX would compile an initializer for each shape.
    with mock.patch.object(keras.Variable, "_initialize_with_initializer", _start_from_zeros):
        model = getattr(keras.applications, name)(weights=None, input_shape=(side, side, 3), classes=10)
    return keras.Model(model.input, {"features": model.layers[-1].input, "classes": model.output})


def _start_from_zeros(variable: Any, initializer: Any) -> None:
    variable._initialize(np.zeros(variable.shape, variable.dtype))


def images(model: Any, count: int) -> np.ndarray:
    return np.random.default_rng(count).uniform(0, 255, (count, *model.input_shape[1:])).astype("float32")


def prepare(model: Any) -> None:
    """Random weights, and a real batch's statistics, without which the image would fade away on its way through."""
    import keras

    random = np.random.default_rng(0)
    for weight in model.trainable_weights:
        noise = random.standard_normal(weight.shape, "float32")
        if weight.ndim > 1:
            weight.assign(noise * np.sqrt(1 / np.prod(weight.shape[:-1])))
        else:
            weight.assign(noise * 0.1 + (0.5 if weight.name in ("gamma", "beta") else 0))
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
        elif isinstance(layer, keras.layers.Dropout):
            layer.rate = 0.0
        elif isinstance(layer, keras.layers.Normalization) and layer.weights:
            layer.set_weights([random.uniform(0.2, 0.6, 3), random.uniform(0.2, 0.6, 3), np.array(0)])
    model(images(model, 16), training=True)


def run(model: Any) -> Arrays:
    results = model.predict(images(model, 3), verbose=0)
    # What sets the images apart, which a model that ignored them would not have.
    return {**results, "contrast": results["features"] - results["features"].mean(0)}


if __name__ == "__main__":
    compare(SIDES, build, prepare, run, tolerance=1e-3)
