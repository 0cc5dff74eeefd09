"""Each example learns in a short run, with every step replayed, and the notebook runs in a real kernel."""

import re
import runpy
import sys
from pathlib import Path

import keras_tinsmith  # noqa: F401  # isort: skip
import keras
import nbclient
import nbformat
import pytest

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"

pytestmark = pytest.mark.filterwarnings("error::keras_tinsmith.TinsmithWarning")


def figures(text):
    """The lines that are a name, a colon and a number."""
    return {name: float(number) for name, number in re.findall(r"^([a-z ]+): ([\d.]+)$", text, re.MULTILINE)}


@pytest.fixture
def example(monkeypatch, capsys):
    def run(command):
        name, *arguments = command.split()
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_mnist_ends_with_its_accuracy(example):
    assert figures(example("mnist.py").splitlines()[-1])["test accuracy"] > 0.89


def test_the_gans_digits_come_to_vary_as_real_ones_do(example):
    found = figures(example("gan.py --epochs 5"))
    assert found["distance before training"] > 0.95 and found["distance from real digits"] < 0.9


def test_the_vae_does_much_better_than_the_mean_image(example):
    assert figures(example("vae.py --epochs 3"))["test loss"] < 170


def test_the_transformer_sorts(example):
    assert figures(example("transformer.py --length 4 --samples 3200 --epochs 3"))["sorted without a mistake"] > 0.9


def test_transfer_learning_learns_the_other_digits(example):
    found = figures(example("transfer_learning.py --epochs 2"))
    assert found["with a frozen base"] > 0.8 and found["test accuracy"] > 0.85


def test_fine_tuning_an_application_leaves_its_batch_normalization_alone(example, monkeypatch):
    norm, dense = keras.layers.BatchNormalization(), keras.layers.Dense(4, kernel_initializer="ones")

    def without_a_download(include_top, input_shape, pooling):
        return keras.Sequential([keras.Input(input_shape), keras.layers.GlobalAveragePooling2D(), norm, dense])

    monkeypatch.setattr(keras.applications, "MobileNetV3Small", without_a_download)
    assert "test accuracy" in example("transfer_learning.py --base MobileNetV3Small --samples 50 --epochs 1")
    assert not norm.moving_mean.numpy().any() and (dense.kernel.numpy() != 1).any()


def test_the_notebook_runs_in_a_kernel(monkeypatch, tmp_path):
    notebook = nbformat.read(EXAMPLES / "tour.ipynb", as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") for cell in notebook.cells), "store it without outputs"
    # Otherwise the name could stand for a kernel of the user's, in another environment.
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    nbclient.execute(notebook, cwd=str(EXAMPLES), timeout=300, startup_timeout=300)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    text = "".join(output.get("text", "") for output in outputs)
    scores = figures(text)
    assert scores.keys() == {"stock layers", "a layer of your own", "a loop of your own"}
    assert min(scores.values()) > 0.87 and "Warning" not in text, text
    (page,) = [output.data["text/html"] for output in outputs if output.output_type == "display_data"]
    assert "<iframe" in page and "gated" in page
