"""Keras's side of the parity tests. Needs `pip install keras jax safetensors`.

    python parity.py make [NAME ...]           writes those fixtures, or the ones that are missing
    python parity.py check FOLDER [NAME ...]   loads what the Rust tests wrote there, and compares

Beside each NAME.keras, NAME.safetensors holds inputs (`x/0`), targets (`y/0`) and predictions (`prediction/0`).
For a compiled model it also holds an epoch's scores (`score/loss`) and every array of the weights file after that
epoch (`trained/PATH`), the optimizer's included.
"""

import io
import os
import sys
import tempfile
import warnings
import zipfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

os.environ["KERAS_BACKEND"] = "jax"
# With models this small, nearly all the time goes to compiling.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"

import h5py
import keras
import numpy as np
from cases import CASES
from safetensors.numpy import load_file, save_file

FIXTURES = Path(__file__).parent / "fixtures"
BATCH = 4
# JAX takes long to compile their gradients, so `check` trains them only when they are named.
SLOW = {"contractions", "more_core", "padded_steps", "preprocessing", "wrappers"}

warnings.filterwarnings("ignore", ".*does not support masking")


def arrays_in(path: Path) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    with zipfile.ZipFile(path) as archive, h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as file:
        file.visititems(lambda name, item: arrays.update({name: item[()]} if isinstance(item, h5py.Dataset) else {}))
    return arrays


def packed(like: Any, arrays: list[Any]) -> Any:
    return keras.tree.pack_sequence_as(like, arrays) if len(arrays) > 1 else arrays[0]


def fit(model: Any, x: list[Any], y: list[Any]) -> dict[str, list[float]]:
    inputs, targets = (x[0], y[0]) if len(x) == len(y) == 1 else (packed(model.input, x), packed(model.output, y))
    return model.fit(inputs, targets, BATCH, shuffle=False, verbose=0).history


def predict(model: Any, x: list[Any]) -> list[Any]:
    return keras.tree.flatten(model.predict_on_batch(x[0] if len(x) == 1 else packed(model.input, x)))


def results(model: Any, x: list[Any], y: list[Any]) -> dict[str, Any]:
    found = {f"prediction/{at}": output.astype("float32") for at, output in enumerate(predict(model, x))}
    if model.compiled:
        found |= {f"score/{name}": np.array(values, "float32") for name, values in fit(model, x, y).items()}
        with tempfile.TemporaryDirectory() as folder:
            model.save(Path(folder, "trained.keras"))
            found |= {f"trained/{name}": array for name, array in arrays_in(Path(folder, "trained.keras")).items()}
    return found


def make(name: str) -> None:
    keras.utils.clear_session()
    keras.utils.set_random_seed(1)
    case = CASES[name]()
    y = case.y or [np.random.standard_normal(output.shape).astype("float32") for output in predict(case.model, case.x)]
    if case.compile:
        case.model.compile(**case.compile)
    if case.warm:
        fit(case.model, case.x, y)
    with tempfile.TemporaryDirectory() as folder:
        case.model.save(Path(folder, "model.keras"))
        # Keras's entries as they are, but compressed: most of a small HDF5 file is padding.
        with zipfile.ZipFile(Path(folder, "model.keras")) as source:
            with zipfile.ZipFile(FIXTURES / f"{name}.keras", "w", zipfile.ZIP_DEFLATED) as target:
                for entry in source.namelist():
                    target.writestr(entry, source.read(entry))
    data = {f"{side}/{at}": array for side, arrays in (("x", case.x), ("y", y)) for at, array in enumerate(arrays)}
    arrays = data | results(case.model, case.x, y)
    save_file({key: np.array(array, order="C") for key, array in arrays.items()}, FIXTURES / f"{name}.safetensors")
    print(f"made {name}", flush=True)


def check(path: Path, trains: bool = True) -> None:
    ours, before = load_file(path.with_suffix(".safetensors")), arrays_in(path)
    x, y = ([ours.pop(key) for key in sorted(ours) if key.startswith(side)] for side in ("x/", "y/"))
    with warnings.catch_warnings():
        # Keras only warns when an optimizer's state does not fit.
        warnings.filterwarnings("error", "Skipping")
        model = keras.saving.load_model(path)
    if (weights := path.with_suffix(".weights.h5")).exists():
        model.set_weights([np.zeros_like(weight) for weight in model.get_weights()])
        model.load_weights(weights)
    is_mixed = any(layer.compute_dtype == "float16" for layer in model.layers)
    if not trains:
        model.compiled = False
        ours = {key: array for key, array in ours.items() if key.startswith("prediction/")}
    theirs = results(model, x, y)
    if ours.keys() != theirs.keys():
        raise ValueError(f"only one side has {sorted(ours.keys() ^ theirs.keys())}")
    for key, want in theirs.items():
        # The same rule as in main.rs: a trained array is judged by how far it moved.
        start = before.get(key.removeprefix("trained/"), 0.0)
        tolerance = 2e-2 if is_mixed else 2e-3 if key.startswith("trained/") else 1e-4
        np.testing.assert_equal(ours[key].shape, np.shape(want), err_msg=key)
        limit = tolerance * np.abs(want - start).max() + 1e-6
        np.testing.assert_allclose(ours[key], want, rtol=0, atol=limit, equal_nan=False, err_msg=key)
    print(f"ok {path.stem}", flush=True)


def main() -> None:
    match sys.argv[1:]:
        case ["make", *names]:
            for name in names or [name for name in CASES if not (FIXTURES / f"{name}.keras").exists()]:
                make(name)
        case ["check", folder, *names]:
            # Every fixture must have come back.
            chosen = names or sorted({path.stem for path in Path(folder).glob("*.keras")} | CASES.keys())
            # JAX compiles on one core, and cannot be forked.
            with ProcessPoolExecutor(2, get_context("spawn")) as pool:
                paths = [Path(folder, f"{name}.keras") for name in chosen]
                list(pool.map(check, paths, [name in names or name not in SLOW for name in chosen]))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
