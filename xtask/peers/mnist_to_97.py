"""The wall time to 97% on MNIST's test set, for Keras on JAX and for `tinsmith fit`, on this CPU.

python mnist_to_97.py MNIST_FOLDER PATH/TO/tinsmith    needs `pip install keras jax`

Both load the same `.keras` file and the four gzipped idx files, train in batches of 32, and are tested after each
epoch. The whole process is timed from outside. The training alone leaves out starting, loading and testing.
"""

import gzip
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

GOAL = 0.97
MOST_EPOCHS = 10
SEEDS = range(5)


class Run(NamedTuple):
    whole_s: float
    training_s: float
    epochs: int
    accuracy: float


def import_keras() -> Any:
    os.environ.update(KERAS_BACKEND="jax", JAX_PLATFORMS="cpu")
    import keras

    return keras


def make(folder: Path) -> None:
    keras = import_keras()
    L = keras.layers
    for seed in SEEDS:
        keras.utils.set_random_seed(seed)
        layers = [L.Rescaling(1 / 255), L.Flatten(), L.Dense(128, "relu"), L.Dropout(0.2), L.Dense(10, "softmax")]
        model = keras.Sequential([keras.Input((28, 28)), *layers])
        model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
        model.save(folder / f"{seed}.keras")


def train_in_keras(path: str, mnist: Path, seed: int) -> None:
    """Prints the seconds of training and the test accuracy, for each epoch up to the goal."""
    import numpy as np

    keras = import_keras()

    def read(part: str) -> tuple[Any, Any]:
        images = gzip.decompress((mnist / f"{part}-images-idx3-ubyte.gz").read_bytes())
        labels = gzip.decompress((mnist / f"{part}-labels-idx1-ubyte.gz").read_bytes())
        return np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28), np.frombuffer(labels, np.uint8, offset=8)

    marks: list[float] = []
    epochs: list[tuple[float, float]] = []

    def mark(*_: object) -> None:
        marks.append(time.perf_counter())

    def judge(_epoch: int, logs: dict[str, float]) -> None:
        epochs.append((marks[-1] - marks[-2], logs["val_accuracy"]))
        model.stop_training = logs["val_accuracy"] >= GOAL

    keras.utils.set_random_seed(seed)
    model = keras.saving.load_model(path)
    watch = keras.callbacks.LambdaCallback(on_epoch_begin=mark, on_test_begin=mark, on_epoch_end=judge)
    model.fit(*read("train"), epochs=MOST_EPOCHS, validation_data=read("t10k"), callbacks=[watch], verbose=0)
    print(json.dumps(epochs))


def timed(command: list[str]) -> tuple[float, subprocess.CompletedProcess[str]]:
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{done.stderr}")
    return time.perf_counter() - start, done


def time_keras(model: Path, mnist: str, seed: int) -> Run:
    whole, done = timed([sys.executable, __file__, "keras", str(model), mnist, str(seed)])
    seconds, accuracies = zip(*json.loads(done.stdout.splitlines()[-1]), strict=True)
    return Run(whole, sum(seconds), len(seconds), accuracies[-1])


def time_tinsmith(model: Path, mnist: str, seed: int, binary: str) -> Run:
    history = model.with_name("history.json")
    command = [binary, "fit", str(model), "--data", mnist, "--validation-data", mnist, "--device", "cpu"]
    command += ["--seed", str(seed), "--history", str(history), "--out", str(model.with_name("out.keras")), "--epochs"]
    # The command cannot stop at a score. A seed gives the same run each time, so an untimed one finds the epoch.
    timed([*command, str(MOST_EPOCHS)])
    scores = json.loads(history.read_text())["val_accuracy"]
    epochs = next((number for number, score in enumerate(scores, 1) if score >= GOAL), MOST_EPOCHS)
    whole, done = timed([*command, str(epochs)])
    lines = re.findall(r"(\d+) steps .*? ([\d.]+) ms/step", done.stderr)
    training = sum(int(steps) * float(each) for steps, each in lines) / 1000
    return Run(whole, training, len(lines), json.loads(history.read_text())["val_accuracy"][-1])


def show(name: str, run: Run) -> None:
    times = f"{run.whole_s:6.2f} s in all, {run.training_s:6.2f} s of training"
    print(f"  {name:9}{times}, {run.epochs} epochs, accuracy {run.accuracy:.4f}", flush=True)


def compare(mnist: str, binary: str, scratch: Path) -> None:
    timed([sys.executable, __file__, "make", str(scratch)])
    runs: dict[str, list[Run]] = {"Keras": [], "Tinsmith": []}
    # In turn, so that a slow spell of the machine falls on both.
    for seed in SEEDS:
        model = scratch / f"{seed}.keras"
        runs["Keras"].append(time_keras(model, mnist, seed))
        runs["Tinsmith"].append(time_tinsmith(model, mnist, seed, binary))
        print(f"seed {seed}")
        for name, each in runs.items():
            show(name, each[-1])
            if each[-1].accuracy < GOAL:
                sys.exit(f"{name} did not reach {GOAL} in {MOST_EPOCHS} epochs")
    print("the median of each figure")
    for name, each in runs.items():
        show(name, Run(*map(statistics.median_low, zip(*each, strict=True))))


def main() -> None:
    match sys.argv[1:]:
        case ["make", folder]:
            make(Path(folder))
        case ["keras", model, mnist, seed]:
            train_in_keras(model, Path(mnist), int(seed))
        case [mnist, binary]:
            with tempfile.TemporaryDirectory() as scratch:
                compare(mnist, binary, Path(scratch))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
