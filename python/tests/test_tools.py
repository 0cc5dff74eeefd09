"""Devices, the memory limit, the profiler, the check for NaN, ONNX export and MPI."""

import json
import os
import shutil
import sys

import keras
import numpy as np
import pytest
from keras import layers, ops
from numpy.testing import assert_allclose

import keras_tinsmith

X = np.random.default_rng(0).normal(size=(64, 4)).astype("float32")


def regressor(width=8, middle=None):
    keras.utils.set_random_seed(0)
    stack = [layers.Dense(width, name="first"), middle or layers.Dropout(0.2), layers.Dense(1, name="last")]
    model = keras.Sequential([keras.Input((4,)), *stack], name="net")
    model.compile("adam", "mse")
    return model


def test_a_model_follows_the_named_device_and_operands_follow_the_model(gpu):
    moved, stayed = regressor(), regressor()
    for device in ("gpu:0", "cpu:0", "gpu:0"):
        with keras.device(device):
            moved.fit(X, X[:, :1], batch_size=8, verbose=0)
        with keras.device("cpu"):
            stayed.fit(X, X[:, :1], batch_size=8, verbose=0)
    with keras.device("cpu"):
        expected = stayed(X)
    assert moved(X).device == gpu and not expected.device.is_gpu
    assert_allclose(moved(X) - expected, 0, atol=1e-5)
    with pytest.raises(ValueError, match="is not one of auto, cpu, gpu"):
        keras.device("tpu:0")


def test_tune_needs_a_gpu_and_some_time(gpu):
    with pytest.raises(RuntimeError, match="only a GPU has tiles to tune"):
        keras_tinsmith.tune("cpu")
    with pytest.raises(ValueError, match="the time limit must be a positive number"):
        keras_tinsmith.tune("gpu", time_limit=float("nan"))
    with pytest.raises(RuntimeError, match="no time to measure any tile"):
        keras_tinsmith.tune("gpu", time_limit=1e-6, verbose=False)


def test_the_device_is_reported_once(run_script):
    source = """
        import keras_tinsmith, keras, numpy as np
        model = keras.Sequential([keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(np.ones((64, 2)), np.ones(64), epochs=2), model.predict(np.ones((4, 2)))
    """
    done = run_script(source, TINSMITH_DEVICE="")
    assert done.stderr.count("device: CPU") == 1, done.stderr


def test_work_past_the_memory_limit_raises_and_leaves_the_weights():
    before, model = regressor(100_000).get_weights(), regressor(100_000)
    keras_tinsmith.set_memory_limit(keras_tinsmith.memory_usage("cpu")["active"] + 20 * 2**20)
    try:
        with keras.device("cpu"), pytest.raises(MemoryError, match="limit"):
            model.fit(X, X[:, :1], batch_size=64, verbose=0)
    finally:
        keras_tinsmith.set_memory_limit(None)
    for got, wanted in zip(model.get_weights(), before, strict=True):
        assert_allclose(got, wanted)


def test_a_profile_names_layers_passes_and_lines_of_a_replayed_step(tmp_path, capsys):
    model = regressor()
    model.fit(X, X[:, :1], batch_size=8, verbose=0)
    with keras_tinsmith.profile() as report:
        model.fit(X, X[:, :1], batch_size=8, epochs=2, verbose=0)
    kernels = report.to_dict()["kernels"]
    products = [kernel for kernel in kernels if kernel["layer"] == "net/first" and "matmul" in kernel["name"]]
    assert {(kernel["pass"], kernel["calls"]) for kernel in products} == {("forward", 16), ("backward", 16)}
    assert products[0]["source"].startswith(__file__) and not any(".rs" in kernel["source"] for kernel in kernels)
    assert "net/first" in capsys.readouterr().out and "net/first" in report._repr_html_()
    report.write(tmp_path)
    assert json.loads((tmp_path / "profile.json").read_text())["kernels"] == kernels


def test_the_check_for_nan_names_the_layer_and_keeps_the_weights():
    before, model = regressor().get_weights(), regressor(middle=layers.Lambda(ops.sqrt, name="root"))
    with pytest.raises(FloatingPointError, match="`sqrt` made a NaN.*net/root"), keras_tinsmith.debug_nan():
        model.fit(X, X[:, :1], verbose=0)
    assert_allclose(model.get_weights()[0], before[0])


class Gated(layers.Layer):
    def build(self, shape):
        self.gate = self.add_weight((shape[-1],), "normal")

    def call(self, x):
        return ops.where(x > 0, x * ops.sigmoid(self.gate), x[:, :1] / ops.shape(x)[-1])


def test_onnx_runtime_runs_an_exported_model_with_a_layer_of_ones_own(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    tokens, image = keras.Input((None,), dtype="int32", name="tokens"), keras.Input((8, 8, 1), name="image")
    words = Gated()(layers.Embedding(9, 64)(tokens))
    words = layers.LSTM(3)(layers.LayerNormalization()(words + layers.MultiHeadAttention(2, 2)(words, words)))
    seen = layers.Flatten()(
        layers.MaxPooling2D()(layers.BatchNormalization()(layers.Conv2D(2, 3, padding="same")(image)))
    )
    model = keras.Model([tokens, image], layers.Dense(2, "softmax", name="scores")(ops.concatenate([words, seen], -1)))
    model.export(tmp_path / "model.onnx", format="onnx", verbose=False)
    rng = np.random.default_rng(0)
    data = {"tokens": rng.integers(9, size=(6, 21), dtype="int32"), "image": rng.random((6, 8, 8, 1), "float32")}
    (scores,) = runtime.InferenceSession(tmp_path / "model.onnx").run(["scores"], data)
    assert_allclose(scores, model([data["tokens"], data["image"]]), atol=1e-5)
    with pytest.raises(Exception, match="format='onnx'"):
        model.export(tmp_path / "saved")


DISTRIBUTED = """
import keras_tinsmith
import keras, numpy as np
from keras import layers

rank, size = keras_tinsmith.distribute()

class Own(keras.Sequential):
    def train_step(self, data):
        with keras_tinsmith.GradientTape() as tape:
            loss = self.compute_loss(y=data[1], y_pred=self(data[0], training=True))
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {}

rng, results = np.random.default_rng(0), []
x, y = rng.normal(size=(46, 4)), rng.integers(2, size=46)
Stock = keras.Sequential
for kind, middle in ((Stock, layers.Dropout), (Stock, layers.BatchNormalization), (Own, layers.Dropout)):
    # The other ranks start from other weights.
    keras.utils.set_random_seed(rank)
    extra = middle(0.3) if middle is layers.Dropout else middle()
    model = kind([keras.Input((4,)), layers.Dense(8, "tanh"), extra, layers.Dense(2, "softmax")])
    model.compile(keras.optimizers.SGD(0.1, 0.9), "sparse_categorical_crossentropy", metrics=["accuracy"])
    callbacks = [keras.callbacks.CSVLogger(f"log-{size}-{rank}.csv")]
    callbacks.append(keras.callbacks.ModelCheckpoint(f"best-{size}-{rank}.keras"))
    # Batches of 9 split unevenly, and the last has one sample.
    history = model.fit(x, y, batch_size=9, epochs=3, callbacks=callbacks, verbose=2).history
    model.save(f"model-{size}-{rank}.keras")
    results += [*(w.ravel() for w in model.get_weights()), history.get("loss", []), history.get("accuracy", [])]
np.save(f"results-{size}-{rank}.npy", np.concatenate(results))
"""


def test_two_ranks_end_as_one_process_does_and_only_one_writes(run_script, tmp_path):
    pytest.importorskip("mpi4py")
    if not shutil.which("mpirun"):
        pytest.skip("no mpirun")
    settings = {"OMPI_MCA_rmaps_base_oversubscribe": "1"}
    if os.geteuid() == 0:
        settings.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    for launcher in ((), ("mpirun", "-n", "2")):
        done = run_script(DISTRIBUTED, before=(*launcher, sys.executable), **settings)
        assert done.returncode == 0 and done.stdout.count("Epoch 3/3") == 3 and "eagerly" not in done.stderr, (
            done.stderr
        )
    for rank in (0, 1):
        assert_allclose(np.load(tmp_path / f"results-2-{rank}.npy"), np.load(tmp_path / "results-1-0.npy"), atol=2e-5)
    assert [path.name for path in tmp_path.glob("*-2-1.*")] == ["results-2-1.npy"] and len(
        list(tmp_path.glob("*-2-0.*"))
    ) == 4
