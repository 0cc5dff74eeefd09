"""Writes keras.json: what Keras 3's fit, evaluate and predict give for small models, unshuffled."""

import json
import os
from pathlib import Path
from typing import Any

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np


def array(values: Any) -> dict[str, Any]:
    values = np.asarray(values, "f4")
    return {"shape": values.shape, "values": [float(f"{value:.8g}") for value in values.flat]}


def run(x: Any, y: Any, units: int, activation: str, loss: str, **weights: Any) -> dict[str, Any]:
    layers = [keras.layers.Dense(5, "tanh"), keras.layers.Dense(units, activation)]
    model = keras.Sequential([keras.Input(x.shape[1:]), *layers])
    model.compile(keras.optimizers.Adam(0.05), loss, metrics=["accuracy"])
    before = [array(weight) for weight in model.get_weights()]
    history = model.fit(x, y, batch_size=4, epochs=3, shuffle=False, verbose=0, **weights).history
    return {
        "x": array(x),
        "y": array(y),
        "before": before,
        "after": [array(weight) for weight in model.get_weights()],
        "loss": array(history["loss"]),
        "accuracy": array(history["accuracy"]),
        "evaluate": array(model.evaluate(x, y, batch_size=4, sample_weight=weights.get("sample_weight"), verbose=0)),
        "predict": array(model.predict(x, verbose=0)),
    }


def main() -> None:
    keras.utils.set_random_seed(0)
    random, sparse = np.random.default_rng(0), "sparse_categorical_crossentropy"
    # Ten samples, so that the last batch is short.
    x, labels = random.normal(size=(10, 3)).astype("f4"), random.integers(0, 3, 10)
    sequences, tags = random.normal(size=(10, 2, 3)).astype("f4"), random.integers(0, 3, (10, 2))
    one_hot, ramp = np.eye(3, dtype="f4")[labels], np.arange(10, dtype="f4")
    fixture = {
        "keras": keras.__version__,
        "sparse": run(x, labels, 3, "softmax", sparse),
        "class_weight": run(x, labels, 3, "softmax", sparse, class_weight={0: 0.5, 2: 3.0}),
        "one_hot": run(x, one_hot, 3, "softmax", "categorical_crossentropy", class_weight={0: 0.5, 2: 3.0}),
        "binary": run(x, labels % 2, 1, "sigmoid", "binary_crossentropy", sample_weight=ramp),
        "sequence": run(sequences, tags, 3, "softmax", sparse),
        "mse": run(x, one_hot, 3, "linear", "mse"),
    }
    Path(__file__).with_name("keras.json").write_text(json.dumps(fixture) + "\n")


if __name__ == "__main__":
    main()
