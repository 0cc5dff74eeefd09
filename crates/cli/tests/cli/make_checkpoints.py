"""Makes a checkpoint's fixtures. Needs `pip install keras==3.16.0 jax`.

    python make_checkpoints.py TINSMITH

The version is the one that this build writes, so version 1 comes from Tinsmith 0.1.0. Each is made once, and so are
the model and the table that they share.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ["KERAS_BACKEND"] = "jax"

import keras

FIXTURES = Path(__file__).parent.resolve() / "fixtures"
MODEL, TABLE = FIXTURES / "checkpoint.keras", FIXTURES / "checkpoint.csv"


def make_inputs() -> None:
    keras.utils.set_random_seed(1)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, "tanh"), keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.05), "mse")
    model.save(MODEL)
    rows = [f"{at / 4},{(2, 10, 1)[at % 3]},{at % 3 + at / 8}\n" for at in range(12)]
    TABLE.write_text("".join(["size,zone,price\n", *rows]))


def main(tinsmith: str, folder: Path) -> None:
    flags = "--label price --categorical zone --batch-size 4 --device cpu --seed 1"
    fit = [tinsmith, "fit", str(MODEL), "--data", str(TABLE), *flags.split()]
    subprocess.run([*fit, *"--epochs 2 --out a.keras --checkpoint run".split()], cwd=folder, check=True)
    checkpoint = folder / "run/checkpoint.tinsmith"
    version = int(checkpoint.read_bytes().split(b"\n")[0].split()[-1])
    shutil.copy(checkpoint, FIXTURES / f"checkpoint-{version}.tinsmith")
    history = str(FIXTURES / f"checkpoint-{version}.json")
    subprocess.run([*fit, *"--epochs 6 --out a.keras --history".split(), history], cwd=folder, check=True)

    unfinished = FIXTURES / "unfinished-1.keras"
    if version > 1 and not unfinished.exists():
        with subprocess.Popen([*fit, "--epochs", "1000000", "--out", str(unfinished)], stderr=subprocess.PIPE) as run:
            assert run.stderr and any(line.startswith(b"Epoch") for line in run.stderr)
            run.send_signal(signal.SIGINT)
            run.communicate()


if __name__ == "__main__":
    if not MODEL.exists():
        make_inputs()
    with tempfile.TemporaryDirectory() as temporary:
        main(os.path.abspath(sys.argv[1]), Path(temporary))
