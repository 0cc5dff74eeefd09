"""Makes the fixtures of our own formats. Needs `pip install keras==3.16.0 jax`.

    python make_formats.py TINSMITH

A fixture shows that files of its version are still understood, so it is made once: a new version gets a new name.
"""

import json
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np

FIXTURES = Path(__file__).parent / "fixtures"


def notes(tinsmith: str, folder: Path) -> None:
    """A model with both notes, and what Keras predicts for a green row of size 2, whose last step is masked."""
    keras.utils.set_random_seed(1)
    L = keras.layers
    steps = [keras.Input((3,)), L.Reshape((3, 1)), L.Masking(), L.GRU(2, return_sequences=True), L.GRU(2)]
    model = keras.Sequential([*steps, L.Dense(2, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.save(folder / "model.keras")
    (folder / "table.csv").write_text("colour,size,action\nred,1.5,stop\ngreen,2,go\n")
    line = "fit model.keras --data table.csv --label action --seed 1 --out trained.keras"
    subprocess.run([tinsmith, *line.split()], cwd=folder, check=True)
    with zipfile.ZipFile(folder / "trained.keras") as source:
        with zipfile.ZipFile(FIXTURES / "notes-1.keras", "w", zipfile.ZIP_DEFLATED) as target:
            for entry in source.namelist():
                target.writestr(entry, source.read(entry))
        print(source.read("tinsmith.json").decode())
    print(keras.saving.load_model(FIXTURES / "notes-1.keras").predict_on_batch(np.array([[2.0, 1.0, 0.0]])))


def schema(tinsmith: str, folder: Path) -> None:
    """A model that gives its inputs back, with a schema of version 2, and that schema alone."""
    data = Path(__file__).parents[3] / "data/tests/fixtures"
    model = keras.Sequential([keras.Input((7,)), keras.layers.Dense(7, kernel_initializer="identity")])
    model.compile(keras.optimizers.SGD(0.0), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.save(folder / "echo.keras")
    (folder / "table.csv").write_text((data / "tables/pandas.csv").read_text().replace("yes", "1").replace("no", "0"))
    line = "fit echo.keras --data table.csv --out trained.keras"
    subprocess.run([tinsmith, *line.split()], cwd=folder, check=True)
    with zipfile.ZipFile(folder / "trained.keras") as source:
        with zipfile.ZipFile(FIXTURES / "notes-2.keras", "w", zipfile.ZIP_DEFLATED) as target:
            for entry in source.namelist():
                target.writestr(entry, source.read(entry))
        note = json.loads(source.read("tinsmith.json"))["tinsmith/schema"]["note"]
    (data / "schema-2.json").write_text(note + "\n")


def shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: shortened(item) for key, item in value.items()}
    return [shortened(item) for item in value[:1]] if isinstance(value, list) else value


def doctor(tinsmith: str, name: str, flags: str) -> None:
    report = json.loads(subprocess.check_output([tinsmith, "doctor", "--json", *flags.split()]))
    (FIXTURES / name).write_text(json.dumps(shortened(report), indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        notes(sys.argv[1], Path(scratch))
        schema(sys.argv[1], Path(scratch))
    doctor(sys.argv[1], "doctor-1.json", "--only row")
    doctor(sys.argv[1], "doctor-1-cpu.json", "--device cpu")
