"""Writes metrics.json: what Keras 3's metrics make of some predictions, given in uneven batches."""

import json
import os
from pathlib import Path
from typing import Any

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np


def arrays() -> dict[str, Any]:
    random = np.random.default_rng(0)
    labels, flags = random.integers(4, size=40), random.integers(2, size=(40, 3))
    hot = np.eye(4)[labels]
    logits = random.normal(size=(40, 3)) + flags
    chances = 1 / (1 + np.exp(-logits))
    # The ends and the default threshold are where rules differ.
    chances[:3, 0] = [0, 0.5, 1]
    values = random.normal(size=(40, 3)) * [1, 2, 5] + 1
    made = {
        "labels": labels,
        "hot": hot,
        "shares": 0.8 * random.dirichlet(np.ones(4), 40) + 0.2 * hot,
        "flags": flags,
        "flag": flags[:, 0],
        "logits": logits,
        "chances": chances,
        "chance": chances[:, :1],
        "values": values,
        "guesses": values + random.normal(size=(40, 3)),
    }
    return {name: array.astype("f4").round(3) for name, array in made.items()}


def cases() -> dict[tuple[str, str], list[Any]]:
    kinds = keras.metrics
    return {
        ("chance", "flag"): [kinds.AUC(name="area"), kinds.Recall(), kinds.Precision(), "binary_accuracy", "AUC"],
        ("chances", "flags"): [
            kinds.BinaryAccuracy(threshold=0.7),
            kinds.Precision(0.7),
            kinds.Recall(0.3, class_id=1),
            kinds.AUC(curve="PR"),
            kinds.AUC(7, summation_method="minoring"),
            kinds.AUC(7, "PR", "majoring"),
            kinds.AUC(multi_label=True),
            kinds.F1Score("micro", 0.6),
            kinds.TruePositives(),
            kinds.FalsePositives(0.6),
            kinds.TrueNegatives(),
            kinds.FalseNegatives(),
            kinds.BinaryCrossentropy(),
        ],
        ("logits", "flags"): [kinds.AUC(from_logits=True)],
        ("shares", "hot"): [
            kinds.CategoricalAccuracy(),
            kinds.TopKCategoricalAccuracy(2),
            kinds.Precision(top_k=2),
            kinds.Recall(0.3, top_k=2, class_id=3),
            kinds.F1Score("macro"),
            kinds.FBetaScore("weighted", 2.0),
            "categorical_crossentropy",
        ],
        ("shares", "labels"): ["sparse_categorical_accuracy", kinds.SparseTopKCategoricalAccuracy(2)],
        ("guesses", "values"): [
            "mae",
            "mean_squared_error",
            kinds.MeanAbsoluteError(),
            kinds.RootMeanSquaredError(),
            kinds.R2Score(),
            kinds.R2Score("variance_weighted_average", 3),
        ],
    }


def case(given: Any, predictions: Any, targets: Any) -> dict[str, Any]:
    metric = keras.metrics.get(given)
    scores: dict[str, float] = {}
    for key, weights in ("score", None), ("weighted", (np.arange(40) % 5 / 2).astype("f4")):
        if scores:
            metric.reset_state()
        for rows in slice(0, 32), slice(32, 40):
            metric.update_state(targets[rows], predictions[rows], None if weights is None else weights[rows])
        scores[key] = float(metric.result())
    name = given if isinstance(given, str) else metric.name
    return {"spec": keras.saving.serialize_keras_object(given), "name": name} | scores


def main() -> None:
    data = arrays()
    fixture = {
        "keras": keras.__version__,
        "arrays": {
            name: {"shape": x.shape, "values": x.astype(float).round(3).ravel().tolist()} for name, x in data.items()
        },
        "cases": [
            case(metric, data[predictions], data[targets]) | {"predictions": predictions, "targets": targets}
            for (predictions, targets), metrics in cases().items()
            for metric in metrics
        ],
    }
    Path(__file__).with_name("metrics.json").write_text(json.dumps(fixture) + "\n")


if __name__ == "__main__":
    main()
