"""The wall time of whole `tinsmith fit` commands on each device and under `auto`, on random data.

python whole_fit.py make FOLDER                     saves the models there; needs `pip install keras jax`
python whole_fit.py time FOLDER PATH/TO/tinsmith    needs NumPy
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

RUNS = 3
# The workload, its samples, its batch and its epochs.
JOBS = [
    ("mlp", 60_000, 32, 1),
    ("mlp", 60_000, 32, 30),
    ("sigmoid", 50_000, 500, 1),
    ("sigmoid", 50_000, 500, 20),
    ("cnn", 60_000, 128, 1),
    ("lstm", 10_000, 64, 1),
]


def make(folder: Path) -> None:
    os.environ["KERAS_BACKEND"] = "jax"
    import keras
    from keras import layers as L

    convolutions = [L.Conv2D(32, 3, activation="relu"), L.Conv2D(64, 3, activation="relu"), L.MaxPooling2D()]
    stacks = {
        "mlp": [keras.Input((28, 28)), L.Flatten(), L.Dense(128, "relu"), L.Dropout(0.2), L.Dense(10, "softmax")],
        "sigmoid": [keras.Input((5,)), *[L.Dense(256, "sigmoid") for _ in range(5)], L.Dense(2, "sigmoid")],
        "cnn": [keras.Input((28, 28, 1)), *convolutions, L.Flatten(), L.Dense(128, "relu"), L.Dense(10, "softmax")],
        "lstm": [
            keras.Input((100,), dtype="int32"),
            L.Embedding(65, 256),
            L.LSTM(256, return_sequences=True),
            L.Dense(65, "softmax"),
        ],
    }
    for name, layers in stacks.items():
        model, is_regression = keras.Sequential(layers), name == "sigmoid"
        loss = "mse" if is_regression else "sparse_categorical_crossentropy"
        model.compile("adam", loss, metrics=[] if is_regression else ["accuracy"])
        model.save(folder / f"{name}.keras")


def data(name: str, samples: int) -> dict[str, Any]:
    random = np.random.default_rng(0)
    if name == "sigmoid":
        return {"x": random.random((samples, 5), np.float32), "y": random.random((samples, 2), np.float32)}
    if name == "lstm":
        return {side: random.integers(0, 65, (samples, 100), np.int32) for side in "xy"}
    return {"x": random.random((samples, 28, 28), np.float32), "y": random.integers(0, 10, samples)}


def fit(command: list[str]) -> tuple[float, str]:
    start = time.perf_counter()
    stderr = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    steps = [float(each) for each in re.findall(r"([\d.]+) ms/step", stderr)]
    return time.perf_counter() - start, f"{statistics.median(steps):.3f} ms/step; {re.findall('device: .*', stderr)[0]}"


def time_all(models: Path, binary: str, scratch: Path) -> None:
    for name, samples, batch, epochs in JOBS:
        np.savez(scratch / "data.npz", **data(name, samples))
        command = [binary, "fit", f"{models / name}.keras", "--data", f"{scratch}/data.npz"]
        command += ["--out", f"{scratch}/out.keras", "--batch-size", str(batch), "--epochs", str(epochs), "--device"]
        # In turn, so that a slow spell of the machine falls on all three.
        rounds = [{device: fit([*command, device]) for device in ("cpu", "gpu", "auto")} for _ in range(RUNS)]
        medians = {device: sorted(each[device] for each in rounds)[RUNS // 2] for device in rounds[0]}
        allowed = 1.15 * min(medians["cpu"][0], medians["gpu"][0]) + 0.3
        print(f"{name}, {epochs} epochs: auto should take at most {allowed:.2f} s")
        for device, (seconds, remark) in medians.items():
            print(f"  {device:4} {seconds:6.2f} s  {remark}", flush=True)


def main() -> None:
    match sys.argv[1:]:
        case ["make", folder]:
            make(Path(folder))
        case ["time", folder, binary]:
            with tempfile.TemporaryDirectory() as scratch:
                time_all(Path(folder), binary, Path(scratch))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
