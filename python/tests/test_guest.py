"""The package in someone else's process: imports, errors, Ctrl-C, threads, forks, memory and the exit."""

import _thread
import gc
import os
import sys
import threading
import time
import traceback

import keras
import numpy as np
import pytest
from keras import layers

import keras_tinsmith
from keras_tinsmith import __version__

X, LABELS = np.random.default_rng(0).random((640, 4)), np.arange(640) % 3


def classifier(width=8):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(width, "relu"), layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def test_a_script_runs_unchanged_and_needs_no_other_framework(run_script):
    source = """
        import os, sys
        os.environ["KERAS_BACKEND"] = "tensorflow"
        import keras
        if __name__ == "__main__":
            print(keras.backend.backend(), sys.argv, float(keras.ops.sum([1, 2])))
    """
    hide = "import sys; sys.modules.update(tensorflow=None, jax=None, torch=None, scipy=None, pandas=None)"
    launch = f"{hide}; import runpy; runpy.run_module('keras_tinsmith', run_name='__main__')"
    done = run_script(source, before=(sys.executable, "-c", launch))
    assert done.stdout == "tinsmith ['script.py'] 3.0\n", done.stderr


def test_importing_it_too_late_says_what_to_do(run_script):
    done = run_script("import keras, keras_tinsmith", KERAS_BACKEND="jax")
    assert "above `import keras`" in done.stderr


def test_the_command_is_installed_and_can_start_itself(run_script):
    source = """
        import subprocess, sys
        for words in (["--version"], ["doctor", "--device", "cpu", "--time-limit", "1"], ["summary", "missing.keras"]):
            print("status", subprocess.run([sys.executable, "-m", "tinsmith", *words]).returncode, flush=True)
    """
    done = run_script(source)
    assert done.stdout.startswith(f"tinsmith {__version__}") and "error: missing.keras" in done.stderr
    assert [line for line in done.stdout.splitlines() if line.startswith("status")] == [
        "status 0",
        "status 0",
        "status 1",
    ]


def test_an_error_points_at_the_users_line():
    class Wrong(layers.Layer):
        def call(self, x):
            return keras.ops.matmul(x, x)

    with pytest.raises(ValueError, match="inner sizes 4 and 640 differ") as caught:
        Wrong()(X)
    lines = [frame.line for frame in traceback.extract_tb(caught.value.__traceback__) if frame.filename == __file__]
    assert lines[-1] == "return keras.ops.matmul(x, x)"


@pytest.mark.parametrize("verbose", [0, 1])
def test_a_bad_label_raises_and_leaves_the_weights_of_the_step_before(verbose):
    model, twin, labels = classifier(), classifier(), LABELS.copy()
    twin.set_weights(model.get_weights())
    labels[330] = 3
    with pytest.raises(IndexError, match="3 is outside the range 0..3"):
        model.fit(X, labels, shuffle=False, verbose=verbose)
    twin.fit(X[:320], labels[:320], shuffle=False, verbose=0)
    for got, wanted in zip(model.get_weights(), twin.get_weights(), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5)
    assert np.isfinite(model.fit(X, LABELS, verbose=0).history["loss"])


def test_another_thread_runs_during_fit_and_can_interrupt_it():
    model, is_replaying = classifier(), threading.Event()
    start = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: is_replaying.set())
    threading.Thread(target=lambda: is_replaying.wait() and (time.sleep(0.05), _thread.interrupt_main())).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(np.tile(X, (20, 1)), np.tile(LABELS, 20), epochs=10**6, verbose=0, callbacks=[start])
    assert gc.isenabled() and np.isfinite(model.fit(X, LABELS, verbose=0).history["loss"])


def test_two_threads_train_models_of_their_own():
    models = [classifier() for _ in range(3)]
    for model in models[1:]:
        model.set_weights(models[0].get_weights())
    threads = [
        threading.Thread(target=lambda model=model: model.fit(X, LABELS, epochs=3, verbose=0)) for model in models[1:]
    ]
    for thread in threads:
        thread.start()
    models[0].fit(X, LABELS, epochs=3, verbose=0)
    for thread, model in zip(threads, models[1:], strict=True):
        thread.join()
        np.testing.assert_allclose(model.get_weights()[0], models[0].get_weights()[0], rtol=1e-5)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_forked_child_gets_an_error_and_a_busy_process_exits_cleanly(run_script, gpu):
    source = """
        import keras_tinsmith
        import multiprocessing, sys, threading, keras, numpy as np
        x = keras.ops.array(np.eye(256))
        def square(_=None):
            try:
                return float(keras.ops.sum(x @ x))
            except RuntimeError as error:
                return str(error)
        print(square())
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.map(square, [0])[0])
        def work():
            # Not through `keras.ops`: on any back end, Python aborts if it ends a daemon thread within Keras's C++.
            while True:
                (x @ x).numpy()
        threading.Thread(target=work, daemon=True).start()
        x.device.flush()
        sys.exit(7)
    """
    done = run_script(source, TINSMITH_DEVICE="gpu")
    assert done.returncode == 7 and done.stdout.startswith("256.0\n") and "forked" in done.stdout, done.stderr


def test_memory_is_flat_over_200_models():
    gc.collect()
    before, most = keras_tinsmith.memory_usage("cpu")["active"], 0
    for index in range(200):
        model = keras.Sequential([keras.Input((4,)), layers.Embedding(4096, 256, embeddings_initializer="zeros")])
        model.compile("sgd", "mse")
        model.predict_on_batch(np.zeros((1, 4)))
        if index % 20 == 0:
            model.fit(np.zeros((8, 4)), np.zeros((8, 4, 256)), batch_size=1, verbose=0)
        most = max(most, keras_tinsmith.memory_usage("cpu")["active"] - before)
    del model
    gc.collect()
    # They take 800 MiB in all.
    assert most < 100 * 2**20 and keras_tinsmith.memory_usage("cpu")["active"] - before < 2**16


def test_a_stock_model_is_not_recorded_each_epoch_wherever_keras_is_installed(run_script, tmp_path):
    (tmp_path / "keras").symlink_to(keras.__path__[0])
    source = """
        import keras_tinsmith, keras, numpy as np
        from keras_tinsmith.src.replay import replayer
        recordings, record = [], replayer.Recording
        replayer.Recording = lambda *arguments: recordings.append(1) or record(*arguments)
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dropout(0.5), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(np.ones((16, 4)), np.ones(16), 2, epochs=4, verbose=0)
        print("-packages" in keras.__file__, len(recordings))
    """
    done = run_script(source)
    assert done.stdout == "False 2\n", done.stderr
