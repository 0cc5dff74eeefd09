"""Writes callbacks.json: what Keras's callbacks do with a line that is fitted to data on one slope and validated on
another, so that the validation loss falls and then rises. Needs `pip install keras jax`."""

import json
import os
from pathlib import Path
from typing import Any

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np
from keras.callbacks import EarlyStopping, ReduceLROnPlateau

X = np.array([[1.0], [2.0], [-1.0], [0.5], [3.0]], "float32")

CASES: dict[str, list[Any]] = {
    "plain": [EarlyStopping()],
    "patient": [EarlyStopping(patience=3, restore_best_weights=True)],
    "late": [EarlyStopping(patience=2, start_from_epoch=6, restore_best_weights=True)],
    "baseline": [EarlyStopping(patience=2, baseline=0.0)],
    "delta": [EarlyStopping("mean_absolute_error", min_delta=0.2, patience=1)],
    "maximum": [EarlyStopping("loss", mode="max", patience=2)],
    "plateau": [ReduceLROnPlateau(factor=0.5, patience=2, cooldown=2, min_lr=0.002)],
}


def run(callbacks: list[Any]) -> dict[str, Any]:
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.01), "mse", metrics=[keras.metrics.MeanAbsoluteError()])
    history = model.fit(X, 2 * X, 2, 16, 0, callbacks, validation_data=(X, X), shuffle=False).history
    return {"history": history, "weight": model.get_weights()[0].item()}


if __name__ == "__main__":
    results = {name: run(callbacks) for name, callbacks in CASES.items()}
    Path(__file__).with_name("callbacks.json").write_text(json.dumps(results) + "\n")
