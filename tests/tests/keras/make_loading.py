"""Writes fixtures/loading: models as people really save them, each with what Keras or NumPy makes of some inputs."""

import os
import tempfile
import zipfile
from pathlib import Path
from typing import Any

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np
from keras import layers, ops
from safetensors.numpy import save_file

FIXTURES = Path(__file__).parent / "fixtures" / "loading"
EXTREMES = [0, 1e-6, 0.1, 0.5, 1, 2.5, 20, 89, 1250, 1e4, 1e9, 1e20, 3e38, np.inf]


def save(name: str, model: Any, **arrays: Any) -> None:
    """Keras's entries as they are, but compressed: most of a small HDF5 file is padding."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model.keras"))
        with zipfile.ZipFile(Path(folder, "model.keras")) as source:
            with zipfile.ZipFile(FIXTURES / f"{name}.keras", "w", zipfile.ZIP_DEFLATED) as target:
                for entry in source.namelist():
                    target.writestr(entry, source.read(entry))
    if arrays:
        save_file(
            {key: np.array(x, "float32", order="C") for key, x in arrays.items()}, FIXTURES / f"{name}.safetensors"
        )


def extremes() -> None:
    """Each function of every extreme, or of every pair of them, by NumPy in float64."""
    values = np.array([*EXTREMES, *-np.array(EXTREMES[1:]), np.nan], "float32").astype(float)
    a, b = (x.reshape(1, -1) for x in np.meshgrid(values, values))
    x, first, second = (keras.Input((None,), name=name) for name in ("x", "a", "b"))
    unary = {
        "cosh": (ops.cosh(x), np.cosh(values)),
        "sinh": (ops.sinh(x), np.sinh(values)),
        "round": (ops.round(x, 2), np.round(values, 2)),
        "round_hundreds": (ops.round(x, -2), np.round(values, -2)),
        "log10": (ops.log10(x), np.log10(values)),
        "log2": (ops.log2(x), np.log2(values)),
        "isinf": (ops.isinf(x), np.isinf(values)),
        "log_sigmoid": (ops.log_sigmoid(x), -np.logaddexp(0, -values)),
        "elu": (ops.elu(x), np.where(values > 0, values, np.expm1(values))),
        "squareplus": (ops.squareplus(x), np.exp(np.arcsinh(values / 2))),
    }
    binary = {
        "logaddexp": (ops.logaddexp(first, second), np.logaddexp(a, b)),
        "mod": (ops.mod(first, second), np.mod(a, b)),
        "floor_divide": (ops.floor_divide(first, second), np.floor_divide(a, b)),
        "divide_no_nan": (ops.divide_no_nan(first, second), np.where(b == 0, 0, a / b)),
    }
    outputs = [layers.Identity(name=f"{name}_of")(y) for name, (y, _) in (unary | binary).items()]
    wanted = {f"{name}_of": y for name, (_, y) in (unary | binary).items()}
    save("extremes", keras.Model([x, first, second], outputs), x=values[None], a=a, b=b, **wanted)


def halves(x: Any, y: Any) -> None:
    keras.config.set_dtype_policy("float16")
    stack = [keras.Input((4,)), layers.Dense(5, "tanh"), layers.BatchNormalization(), layers.Dense(1)]
    model = keras.Sequential(stack)
    model.compile(keras.optimizers.SGD(0.01, momentum=0.5), "mse")
    model.train_on_batch(x, y)
    save("halves", model, x=x, y=y, kernel=model.layers[0].kernel, prediction=model(x))
    keras.config.set_dtype_policy("float32")


def frozen(name: str, x: Any, y: Any, before: list[bool], after: list[bool]) -> None:
    """Trained with some layers, saved with others, and then loaded and trained for a step."""
    model = keras.Sequential([keras.Input((4,)), layers.Dense(5, "tanh"), layers.Dense(3, "tanh"), layers.Dense(1)])
    for layer, trainable in zip(model.layers, before, strict=True):
        layer.trainable = trainable
    model.compile(keras.optimizers.Adam(0.01), "mse")
    model.train_on_batch(x, y)
    for layer, trainable in zip(model.layers, after, strict=True):
        layer.trainable = trainable
    save(name, model)
    loaded = keras.saving.load_model(FIXTURES / f"{name}.keras", compile=False)
    loaded.compile(keras.optimizers.Adam(0.01), "mse")
    loaded.train_on_batch(x, y)
    save(name, model, x=x, y=y, prediction=loaded(x))


def segmentation(random: Any) -> None:
    kinds = keras.metrics
    x, labels = random.normal(size=(10, 4, 4, 2)).astype("float32"), random.integers(3, size=(10, 4, 4))
    cases = {
        "iou": (4, "softmax", "sparse_categorical_crossentropy", labels),
        "one_hot_iou": (4, "softmax", "categorical_crossentropy", np.eye(4)[labels]),
        "binary_iou": (1, "sigmoid", "binary_crossentropy", labels[..., None] % 2),
    }
    metrics = {
        "iou": [kinds.MeanIoU(4, sparse_y_pred=False), kinds.IoU(4, [0, 2], ignore_class=1, sparse_y_pred=False)],
        "one_hot_iou": [kinds.OneHotMeanIoU(4), kinds.OneHotIoU(4, [1])],
        "binary_iou": [kinds.BinaryIoU(), kinds.BinaryIoU([1], 0.6, name="second")],
    }
    for name, (width, activation, loss, y) in cases.items():
        model = keras.Sequential([keras.Input((4, 4, 2)), layers.Conv2D(width, 1, activation=activation)])
        model.compile("sgd", loss, metrics=metrics[name])
        scores = model.evaluate(x, y, batch_size=4, return_dict=True, verbose=0)
        save(name, model, x=x, y=y, **{f"score/{key}": [score] for key, score in scores.items()})


def unsupported() -> None:
    inner = [
        keras.Input((3,)),
        layers.Lambda(keras.activations.relu, (3,), name="size"),
        layers.Dense(2, lora_rank=1, name="adapted"),
    ]
    x = keras.Input((3,))
    y = layers.Lambda(keras.activations.relu, (3,), name="again")(layers.Discretization([0.0], name="bins")(x))
    save("unsupported", keras.Model(x, keras.Sequential(inner, name="inner")(layers.Dense(3, name="fine")(y))))


def unsupported_weights() -> None:
    stack = [layers.Discretization([0.0], name="bins"), layers.Dense(2, dtype="bfloat16", name="short")]
    save("bfloat16", keras.Sequential([keras.Input((3,)), *stack]))


def always_dropping() -> None:
    x = keras.Input((64,))
    model = keras.Model(x, layers.Dropout(0.5)(x, training=True))
    model.compile("sgd", "mse")
    save("always_dropping", model)


def main() -> None:
    FIXTURES.mkdir(exist_ok=True)
    keras.utils.set_random_seed(1)
    random = np.random.default_rng(0)
    x, y = random.normal(size=(8, 4)).astype("float32"), random.normal(size=(8, 1)).astype("float32")
    with np.errstate(all="ignore"):
        extremes()
    halves(x, y)
    frozen("frozen", x, y, [True, True, True], [False, True, True])
    frozen("thawed", x, y, [False, False, True], [True, True, True])
    frozen("swapped", x, y, [True, False, True], [False, True, True])
    segmentation(random)
    unsupported()
    always_dropping()
    unsupported_weights()


if __name__ == "__main__":
    main()
