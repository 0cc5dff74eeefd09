"""Writes keras.json: activations, losses and initializer statistics from Keras 3 on JAX."""

import json
import os
from pathlib import Path
from typing import Any

os.environ["KERAS_BACKEND"] = "jax"

import jax
import keras
import numpy as np

X = np.array([[-30, -3.5, -1.5, -0.7, -0.2, 0.1], [0.4, 0.6, 1.25, 3.5, 7, 30], [0.3, -0.1, 0.8, 0.8, -2, 0.55]], "f4")
SLOPES = np.arange(1, 7, dtype="f4")
WEIGHTS = np.array([0.5, 0, 3], "f4")
ACTIVATIONS = """linear relu relu6 leaky_relu elu celu selu gelu silu hard_silu mish sigmoid hard_sigmoid
sparse_sigmoid log_sigmoid tanh hard_tanh tanh_shrink hard_shrink soft_shrink softplus sparse_plus squareplus softsign
exponential glu softmax log_softmax sparsemax""".split()


def array(values: Any) -> dict[str, Any]:
    values = np.asarray(values, "f4")
    return {"shape": values.shape, "values": [float(f"{value:.8g}") for value in values.flat]}


def activation(function: Any) -> dict[str, Any]:
    y = function(X)
    return {"y": array(y), "gradient": array(jax.grad(lambda x: (function(x) * SLOPES[: y.shape[1]]).sum())(X))}


def loss(function: Any, x: Any, targets: Any) -> dict[str, Any]:
    weighted, gradient = jax.value_and_grad(lambda x: function(targets, x, WEIGHTS))(x)
    arrays = {"x": x, "targets": targets, "mean": function(targets, x), "weighted": weighted, "gradient": gradient}
    return {name: array(values) for name, values in arrays.items()}


def losses() -> dict[str, Any]:
    random, kinds = np.random.default_rng(0), keras.losses
    shares, labels = random.uniform(0.05, 0.95, X.shape).astype("f4"), np.array([0, 5, 2])
    soft = random.dirichlet(np.ones(6), 3).astype("f4")
    return {
        "sparse": loss(kinds.SparseCategoricalCrossentropy(), soft, labels),
        "sparse_logits": loss(kinds.SparseCategoricalCrossentropy(from_logits=True), X, labels[:, None]),
        "categorical": loss(kinds.CategoricalCrossentropy(), shares, soft),
        "categorical_logits": loss(kinds.CategoricalCrossentropy(from_logits=True), X, soft),
        "binary": loss(kinds.BinaryCrossentropy(), shares, soft),
        "binary_logits": loss(kinds.BinaryCrossentropy(from_logits=True), X, shares.round()),
        "mse": loss(kinds.MeanSquaredError(), X, shares),
        "mse_column": loss(kinds.MeanSquaredError(), X[:, 2:3], shares[:, 0]),
    }


def statistics() -> dict[str, Any]:
    kinds = keras.initializers
    names = "GlorotUniform GlorotNormal HeUniform HeNormal LecunUniform LecunNormal".split()
    initializers = {name: getattr(kinds, name)() for name in names} | {
        "RandomUniform": kinds.RandomUniform(-1, 3),
        "RandomNormal": kinds.RandomNormal(1, 2),
        "TruncatedNormal": kinds.TruncatedNormal(1, 2),
        "VarianceScaling": kinds.VarianceScaling(3, "fan_out", "untruncated_normal"),
        "Orthogonal": kinds.Orthogonal(2),
    }
    samples = {name: np.asarray(initializer((3, 3, 64, 200))) for name, initializer in initializers.items()}
    return {name: array([x.mean(), x.std(), *np.quantile(x, [0.02, 0.98])]) for name, x in samples.items()}


def main() -> None:
    keras.utils.set_random_seed(0)
    functions = {name: keras.activations.get(name) for name in ACTIVATIONS}
    functions["gelu_tanh"] = lambda x: keras.activations.gelu(x, approximate=True)
    functions["threshold"] = lambda x: keras.activations.threshold(x, 0.5, -2.0)
    fixture = {
        "keras": keras.__version__,
        "x": array(X),
        "weights": array(WEIGHTS),
        "activations": {name: activation(function) for name, function in functions.items()},
        "losses": losses(),
        "initializers": statistics(),
    }
    Path(__file__).with_name("keras.json").write_text(json.dumps(fixture) + "\n")


if __name__ == "__main__":
    main()
