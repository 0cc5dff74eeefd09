"""Trains a Keras model with the command, and reads its log as TensorBoard's server does.

pip install keras jax tensorboard
python real_tensorboard.py PATH/TO/tinsmith
"""

import io
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np
from PIL import Image
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.context import RequestContext

EPOCHS = 3


def train(binary: str, folder: Path) -> None:
    model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(3, name="last")])
    model.compile(keras.optimizers.SGD(0.25), "mse", metrics=["mae"])
    model.save(folder / "model.keras")
    random = np.random.default_rng(0)
    np.savez(folder / "data.npz", x=random.normal(size=(50, 5)), y=random.normal(size=(50, 3)))
    fit = "fit model.keras --data data.npz --validation-split 0.2 --out trained.keras --history history.json"
    # In two parts, which TensorBoard must show as one run.
    for epochs in 1, EPOCHS:
        flags = f"--tensorboard logs --checkpoint saved --resume --epochs {epochs}"
        subprocess.run([binary, *fit.split(), *flags.split()], cwd=folder, check=True)


def check(folder: Path) -> None:
    runs, context = EventMultiplexer({}, tensor_size_guidance={"scalars": 99, "histograms": 99}), RequestContext()
    runs.AddRunsFromDirectory(str(folder / "logs"))
    runs.Reload()
    provider = MultiplexerDataProvider(runs, str(folder / "logs"))

    def read(method: Any, plugin: str) -> Any:
        return method(context, experiment_id="", plugin_name=plugin, downsample=99)

    history = json.loads((folder / "history.json").read_text()) | {"learning_rate": [0.25] * EPOCHS}
    scalars = read(provider.read_scalars, "scalars")
    for name, values in history.items():
        points = scalars["validation" if name.startswith("val_") else "train"][f"epoch_{name.removeprefix('val_')}"]
        expected = list(enumerate(np.array(values, np.float32)))
        np.testing.assert_equal([(point.step, point.value) for point in points], expected)

    kernel = keras.saving.load_model(folder / "trained.keras").get_weights()[0]
    buckets = read(provider.read_tensors, "histograms")["train"]["last/kernel/histogram"][EPOCHS - 1].numpy
    counts, edges = np.histogram(kernel.astype("float64"), 30)
    np.testing.assert_allclose(buckets, np.stack([edges[:-1], edges[1:], counts], 1), atol=1e-6)

    blob = read(provider.read_blob_sequences, "images")["train"]["last/kernel/image"][-1].values[-1]
    picture = Image.open(io.BytesIO(provider.read_blob(context, blob_key=blob.blob_key)))
    np.testing.assert_allclose(np.asarray(picture), 127.5 + 127.5 * kernel / np.abs(kernel).max(), atol=0.51)
    print("TensorBoard reads the scalars, histograms and images that were logged")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        train(os.path.abspath(sys.argv[1]), Path(name))
        check(Path(name))
