"""Follows the advice for Keras 2's files, and compares predictions. Needs `pip install tensorflow-cpu tf-keras`.

python from_keras_2.py TINSMITH
"""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tf_keras


def dense(k: Any) -> Any:
    return k.Sequential([k.Input((4,)), k.layers.Dense(3, activation="relu"), k.layers.Dropout(0.1), k.layers.Dense(1)])


def residual(k: Any) -> Any:
    x = k.Input((8, 8, 3))
    y = k.layers.Add()([x, k.layers.BatchNormalization()(k.layers.Conv2D(3, 3, padding="same")(x))])
    return k.Model(x, k.layers.Dense(1)(k.layers.Flatten()(k.layers.MaxPooling2D()(y))))


def depthwise(k: Any) -> Any:
    x = k.Input((8, 8, 3))
    y = k.layers.Conv2DTranspose(2, 3)(k.layers.DepthwiseConv2D(3)(x)) * 2.0
    return k.Model(x, k.layers.Dense(1)(k.layers.GlobalAveragePooling2D()(y)))


def recurrent(k: Any) -> Any:
    both_ways = k.layers.Bidirectional(k.layers.LSTM(3, return_sequences=True))
    return k.Sequential([k.Input((5,)), k.layers.Embedding(4, 3), both_ways, k.layers.GRU(2), k.layers.Dense(1)])


def attention(k: Any) -> Any:
    x = k.Input((5, 4))
    y = k.layers.LayerNormalization()(k.layers.MultiHeadAttention(2, 3)(x, x))
    return k.Model(x, k.layers.Dense(1)(k.layers.GlobalAveragePooling1D()(y)))


def convert(tinsmith: Path, build: Callable[[Any], Any]) -> None:
    old = build(tf_keras)
    old.compile("adam", "mse")
    x = np.random.default_rng(0).uniform(0, 3, (4, *old.input_shape[1:])).astype("float32")
    old.train_on_batch(x, np.ones((4, 1)))
    np.save("x.npy", x)
    for name in ("zip.keras", "hdf5.h5", "folder"):
        old.save(name)
    shutil.move("hdf5.h5", "hdf5.keras")

    def compare(way: str, new: Any) -> None:
        new.save("new.keras")
        subprocess.run([tinsmith, *"predict new.keras --data x.npy --out p.npy --device cpu".split()], check=True)
        np.testing.assert_allclose(np.load("p.npy"), old(x), atol=1e-5)
        print(f"ok {build.__name__} from {way}", flush=True)

    for name, copy in {"zip.keras": "old.keras", "folder": "old.h5", "hdf5.keras": "old.h5"}.items():
        advice = subprocess.run([tinsmith, "summary", name], capture_output=True, text=True).stderr
        if f'model.load_weights("{copy}")' not in advice:
            sys.exit(f"{name} gets other advice: {advice}")
        if name == "folder":
            tf_keras.models.load_model(name).save(copy)
        else:
            shutil.copy(name, copy)
        new = build(keras)
        new.load_weights(copy)
        compare(name, new)
    if build in (dense, residual):
        compare("hdf5.keras, without its code", keras.models.load_model("old.h5", compile=False))


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    tinsmith = Path(sys.argv[1]).resolve()
    for build in (dense, residual, depthwise, recurrent, attention):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            convert(tinsmith, build)


if __name__ == "__main__":
    main()
