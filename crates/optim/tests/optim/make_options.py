"""Writes options.json: Keras 3's optimizers with their options, variables and schedules, and PyTorch's RAdam."""

import json
import os
from pathlib import Path
from typing import Any

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np
import torch

RANDOM = np.random.default_rng(0)
# One row holds a kernel [2, 3] and then a bias [3].
START = np.concatenate([RANDOM.normal(size=6), np.zeros(3)]).round(3)
GRADIENTS = (RANDOM.normal(size=(10, 9)) * 0.8 ** np.arange(10)[:, None]).round(3)


def split(row: Any) -> list[Any]:
    return [keras.ops.convert_to_tensor(part.astype("f4")) for part in (row[:6].reshape(2, 3), row[6:])]


def array(variable: Any) -> dict[str, Any]:
    values = variable.numpy()
    return {"shape": values.shape, "values": [float(f"{value:.8g}") for value in values.ravel()]}


def case(optimizer: Any) -> dict[str, Any]:
    made = {"spec": keras.saving.serialize_keras_object(optimizer)}
    weights = [keras.Variable(part) for part in split(START)]
    for name, rows in ("half", GRADIENTS[:5]), ("end", GRADIENTS[5:]):
        for row in rows:
            optimizer.apply(split(row), weights)
        made[name] = [array(variable) for variable in weights + optimizer.variables]
    optimizer.finalize_variable_values(weights)
    return made | {"final": [array(weight) for weight in weights]}


def optimizers() -> list[Any]:
    kinds, decay = keras.optimizers, keras.optimizers.schedules.ExponentialDecay(0.1, 3, 0.5)
    return [
        *(keras.optimizers.get(name) for name in "rmsprop adadelta adamax nadam ftrl lion lamb adafactor".split()),
        kinds.RMSprop(0.1, 0.8, 0.5, 1e-2, True, use_ema=True, gradient_accumulation_steps=2),
        kinds.RMSprop(0.1, centered=True),
        kinds.Adadelta(1.0, 0.8, 1e-2),
        kinds.Adamax(0.1, 0.7, 0.8, 1e-2),
        kinds.Nadam(0.1, 0.7, 0.8, 1e-2, gradient_accumulation_steps=3),
        kinds.Ftrl(0.5, -0.7, 0.2, 0.3, 0.1, 0.05, 0.4),
        kinds.Lion(0.1, 0.7, 0.8, weight_decay=0.1),
        kinds.Lamb(0.1, 0.7, 0.8, 1e-2, weight_decay=0.1),
        kinds.Adafactor(0.5, -0.6, 1e-3, 0.1, 0.7),
        kinds.SGD(0.1, clipnorm=1.0),
        kinds.SGD(0.1, clipvalue=0.4),
        kinds.SGD(0.1, global_clipnorm=1.0),
        kinds.SGD(0.1, 0.9, use_ema=True, ema_momentum=0.6, ema_overwrite_frequency=3),
        kinds.AdamW(decay, 0.2, beta_2=0.9, amsgrad=True, global_clipnorm=0.7, gradient_accumulation_steps=2),
    ]


def schedules() -> list[dict[str, Any]]:
    kinds = keras.optimizers.schedules
    made = [
        kinds.ExponentialDecay(0.5, 3, 0.7),
        kinds.ExponentialDecay(0.5, 3, 0.7, True),
        kinds.InverseTimeDecay(0.5, 3, 0.7),
        kinds.InverseTimeDecay(0.5, 2.5, 0.7, True),
        kinds.PiecewiseConstantDecay([2, 7], [0.5, 0.2, 0.1]),
        kinds.PolynomialDecay(0.5, 7),
        kinds.PolynomialDecay(0.5, 5, 0.1, 0.5, True),
        kinds.CosineDecay(0.5, 9, 0.1),
        kinds.CosineDecay(0.0, 7, warmup_target=0.5, warmup_steps=4),
        kinds.CosineDecayRestarts(0.5, 3, m_mul=0.8, alpha=0.1),
        kinds.CosineDecayRestarts(0.5, 4, 1.0),
    ]
    return [{"spec": kinds.serialize(one), "rates": [float(one(step)) for step in range(14)]} for one in made]


def radam(sync_period: int | None) -> list[float]:
    """With a period, under Lookahead (Zhang et al., 2019) with a slow step of 0.4."""
    weight, slow = torch.tensor(START), START
    # Its epsilon is in another place than TensorFlow Addons', so there is none.
    optimizer = torch.optim.RAdam([weight], 0.1, eps=0)
    for number, row in enumerate(GRADIENTS, 1):
        weight.grad = torch.tensor(row)
        optimizer.step()
        if sync_period and number % sync_period == 0:
            slow = slow + 0.4 * (weight.numpy() - slow)
            weight.copy_(torch.tensor(slow))
    return weight.tolist()


def main() -> None:
    fixture = {
        "keras": keras.__version__,
        "start": START.tolist(),
        "gradients": GRADIENTS.tolist(),
        "cases": [case(optimizer) for optimizer in optimizers()],
        "schedules": schedules(),
        "radam": radam(None),
        "ranger": radam(3),
    }
    Path(__file__).with_name("options.json").write_text(json.dumps(fixture) + "\n")


if __name__ == "__main__":
    main()
