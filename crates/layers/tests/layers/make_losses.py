"""Writes losses.json: Keras 3's losses with their gradients, and TensorFlow Addons' by their published definitions."""

import json
import os
from pathlib import Path
from typing import Any

os.environ["KERAS_BACKEND"] = "jax"

import jax
import keras
import numpy as np

WEIGHTS = np.array([0.5, 2, 0, 1, 3, 1.5], "f4")


def arrays() -> dict[str, Any]:
    random, labels = np.random.default_rng(0), np.array([0, 2, 1, 0, 2, 0])
    flags = random.integers(2, size=(6, 3))
    made = {
        "weights": WEIGHTS,
        "labels": labels,
        "holes": np.array([0, -1, 1, 0, 2, -1]),
        "loner": np.array([0, 1, 1, 0, 2, 0]),
        "hot": np.eye(3)[labels],
        "flags": flags,
        "flag": flags[:, 0],
        "signs": 2 * flags - 1,
        "logits": 2 * random.normal(size=(6, 3)),
        "values": 2 * random.normal(size=(6, 3)),
        "chances": random.uniform(0.05, 0.95, (6, 3)),
        "shares": random.dirichlet(np.full(3, 3), 6),
        "distances": random.uniform(0, 2, (6, 1)),
    }
    return {name: array.astype(float).round(3) for name, array in made.items()}


def cases() -> dict[tuple[str, str], list[Any]]:
    kinds = keras.losses
    return {
        ("logits", "values"): [
            *"mae mape msle huber log_cosh cosine_similarity".split(),
            kinds.Huber(2.0),
            kinds.CosineSimilarity(),
            kinds.MeanSquaredError("sum"),
            kinds.MeanAbsoluteError("mean_with_sample_weight"),
            kinds.LogCosh("mean"),
        ],
        ("logits", "flags"): [
            kinds.Hinge(),
            "squared_hinge",
            kinds.BinaryCrossentropy(True, 0.2),
            kinds.BinaryFocalCrossentropy(True, 0.3, 1.5, True, 0.1),
        ],
        ("logits", "signs"): ["hinge", kinds.SquaredHinge()],
        ("logits", "hot"): [
            kinds.CategoricalHinge(),
            kinds.CategoricalCrossentropy(True, 0.1),
            kinds.CategoricalFocalCrossentropy([0.2, 0.5, 0.3], 1.0, True, 0.1),
        ],
        ("chances", "flags"): ["binary_focal_crossentropy", kinds.Poisson(), kinds.BinaryCrossentropy(False, 0.1)],
        ("chances", "hot"): [kinds.CategoricalFocalCrossentropy(), "kld"],
        ("chances", "shares"): [kinds.KLDivergence()],
        ("shares", "labels"): [kinds.SparseCategoricalCrossentropy(label_smoothing=0.2)],
        ("logits", "holes"): [
            kinds.SparseCategoricalCrossentropy(True, -1),
            kinds.SparseCategoricalCrossentropy(True, -1, "sum", label_smoothing=0.1),
            kinds.SparseCategoricalCrossentropy(True, -1, "mean_with_sample_weight"),
        ],
    }


def case(given: Any, x: Any, targets: Any) -> dict[str, Any]:
    loss = keras.losses.get(given)
    if not isinstance(loss, keras.Loss):
        loss = keras.src.losses.LossFunctionWrapper(loss)
    x, targets = x.astype("f4"), targets.astype("f4")
    weighted, gradient = jax.jit(jax.value_and_grad(lambda x: loss(targets, x, WEIGHTS)))(x)
    return {
        "spec": keras.saving.serialize_keras_object(given),
        "mean": float(jax.jit(loss)(targets, x)),
        "weighted": float(weighted),
        "gradient": gradient.ravel().tolist(),
    }


def triplets(x: Any, labels: Any, kind: str, margin: float = 1, power: int = 1) -> float:
    """Schroff et al. (2015) for `semi`, and Hermans et al. (2017) for `hard` and `soft`."""
    losses = []
    for anchor, label in enumerate(labels):
        distances = np.linalg.norm(x - x[anchor], axis=1) ** power
        negatives = distances[labels != label]
        positives = distances[(labels == label) & (np.arange(len(x)) != anchor)]
        if kind == "semi":
            for positive in positives:
                farther = negatives[negatives > positive]
                losses.append(max(positive - (farther.min() if farther.size else negatives.max()) + margin, 0))
        else:
            gap = positives.max(initial=0) - negatives.min()
            losses.append(np.log1p(np.exp(gap)) if kind == "soft" else max(gap + margin, 0))
    return float(np.mean(losses))


def by_differences(function: Any, x: Any) -> dict[str, Any]:
    nudges = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    return {"mean": function(x), "gradient": [(function(x + d) - function(x - d)) / 2e-6 for d in nudges]}


def addons(data: dict[str, Any]) -> dict[str, Any]:
    labels, same = data["loner"], data["flag"][:, None]
    return {
        "semi": by_differences(lambda x: triplets(x, labels, "semi"), data["logits"]),
        "semi_squared": by_differences(lambda x: triplets(x, labels, "semi", 3, 2), data["logits"]),
        "hard": by_differences(lambda x: triplets(x, labels, "hard", 0.5), data["logits"]),
        "soft": by_differences(lambda x: triplets(x, labels, "soft"), data["logits"]),
        "contrastive": by_differences(
            lambda d: np.mean(same * d**2 + (1 - same) * np.maximum(1.5 - d, 0) ** 2), data["distances"]
        ),
    }


def main() -> None:
    data = arrays()
    fixture = {
        "keras": keras.__version__,
        "arrays": {name: {"shape": x.shape, "values": x.ravel().tolist()} for name, x in data.items()},
        "cases": [
            case(loss, data[predictions], data[targets]) | {"predictions": predictions, "targets": targets}
            for (predictions, targets), losses in cases().items()
            for loss in losses
        ],
        "addons": addons(data),
    }
    Path(__file__).with_name("losses.json").write_text(json.dumps(fixture) + "\n")


if __name__ == "__main__":
    main()
