"""Runs a script's cases on Tinsmith, and then again on JAX in a process of its own, from the same weights."""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


def difference(found: np.ndarray, expected: np.ndarray) -> float:
    """The largest error, as a share of the largest value. It is infinite for a NaN, or if all that is expected is 0."""
    if found.shape != expected.shape or not expected.any():
        return np.inf
    return float(np.nan_to_num(np.abs(found - expected).max() / np.abs(expected).max(), nan=np.inf))


def compare(
    names: Collection[str],
    build: Callable[[str], Any],
    prepare: Callable[[Any], None],
    run: Callable[[Any], Arrays],
    tolerance: float,
) -> None:
    """`build` makes a model, `prepare` sets its weights on Tinsmith, and `run` gives what must agree. Then it exits."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("names", nargs="*", default=list(names), help=f"some of: {' '.join(names)}")
    parser.add_argument("--peer", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(names):
        parser.error(f"there is no case called {', '.join(sorted(unknown))}")
    if arguments.peer:
        sys.exit(sum(not _agrees(name, build(name), run, arguments.peer, tolerance) for name in arguments.names))

    import keras_tinsmith  # isort: skip
    import keras

    warnings.simplefilter("error", keras_tinsmith.TinsmithWarning)
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.names:
            keras.utils.set_random_seed(0)
            model = build(name)
            prepare(model)
            np.savez(Path(folder, f"{name}.weights.npz"), *model.get_weights())
            np.savez(Path(folder, f"{name}.npz"), allow_pickle=False, **run(model))
            print(f"{name} ran on Tinsmith", flush=True)
        command = [sys.executable, sys.argv[0], "--peer", folder, *arguments.names]
        environment = {**os.environ, "KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu"}
        sys.exit(subprocess.run(command, env=environment, check=False).returncode)


def _agrees(name: str, model: Any, run: Callable[[Any], Arrays], folder: Path, tolerance: float) -> bool:
    with np.load(folder / f"{name}.weights.npz") as weights, np.load(folder / f"{name}.npz") as found:
        model.set_weights(list(weights.values()))
        errors = {what: difference(found[what], expected) for what, expected in run(model).items()}
    is_close = max(errors.values()) <= tolerance
    details = ", ".join(f"{what} {error:.1e}" for what, error in errors.items())
    print(f"{'ok    ' if is_close else 'FAILED'} {name}: {details}", flush=True)
    return is_close
