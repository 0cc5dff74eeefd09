"""Writes keras.json: where Keras 3's optimizers take one weight, given fixed gradients."""

import json
import os
from pathlib import Path
from typing import Any

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np

START = np.array([0.5, -1, 0, 2, 0.01], "f4")
# The tiny column shows where epsilon goes, and the decay sets AMSGrad apart.
SCALES = np.outer(0.7 ** np.arange(12), [1, 10, 1e-6, 0.1, 1])
GRADIENTS = (np.random.default_rng(0).normal(size=(12, 5)) * SCALES).astype("f4")


def path(optimizer: Any) -> list[list[float]]:
    weight, steps = keras.Variable(START), []
    for gradient in GRADIENTS:
        optimizer.apply([keras.ops.convert_to_tensor(gradient)], [weight])
        steps.append(weight.numpy().tolist())
    return steps


def main() -> None:
    kinds = keras.optimizers
    optimizers = {
        "sgd": kinds.SGD(),
        "momentum": kinds.SGD(0.1, momentum=0.9, weight_decay=0.2),
        "nesterov": kinds.SGD(0.1, momentum=0.9, nesterov=True),
        "adam": kinds.Adam(),
        "amsgrad": kinds.Adam(0.1, beta_1=0.0, beta_2=0.6, epsilon=1e-3, amsgrad=True),
        "adamw": kinds.AdamW(),
        "adamw_strong": kinds.AdamW(0.1, weight_decay=0.3),
        "adagrad": kinds.Adagrad(),
        "adagrad_cold": kinds.Adagrad(0.1, initial_accumulator_value=0.0, epsilon=1e-4),
    }
    fixture = {"keras": keras.__version__, "start": START.tolist(), "gradients": GRADIENTS.tolist()}
    fixture |= {name: path(optimizer) for name, optimizer in optimizers.items()}
    Path(__file__).with_name("keras.json").write_text(json.dumps(fixture) + "\n")


if __name__ == "__main__":
    main()
