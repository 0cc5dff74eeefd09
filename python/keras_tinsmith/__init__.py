"""Tinsmith as a Keras 3 back end. Import this before `keras` and `tensorflow`, and your script runs on your GPU."""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

from tinsmith import Tensor, __version__, tune

if TYPE_CHECKING:
    from keras_tinsmith.src.devices import memory_usage, set_device, set_memory_limit
    from keras_tinsmith.src.distributed.start import distribute
    from keras_tinsmith.src.inspection import Profile, debug_nan, profile
    from keras_tinsmith.src.notes import TinsmithWarning
    from keras_tinsmith.src.replay.function import function
    from keras_tinsmith.src.tape import GradientTape

__all__ = [
    "GradientTape",
    "Profile",
    "Tensor",
    "TinsmithWarning",
    "__version__",
    "debug_nan",
    "distribute",
    "function",
    "memory_usage",
    "profile",
    "set_device",
    "set_memory_limit",
    "tune",
]

# These need Keras, which may itself be the one that is importing this package.
_MODULES = {
    "GradientTape": "tape",
    "Profile": "inspection",
    "TinsmithWarning": "notes",
    "debug_nan": "inspection",
    "distribute": "distributed.start",
    "function": "replay.function",
    "memory_usage": "devices",
    "profile": "inspection",
    "set_device": "devices",
    "set_memory_limit": "devices",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"keras_tinsmith.src.{_MODULES[name]}"), name)


def _become_the_back_end() -> None:
    config = sys.modules.get("keras.src.backend.config")
    if config is not None and config.backend() != "tinsmith":
        raise ImportError(
            f"Keras has already chosen the back end {config.backend()!r}. Put `import keras_tinsmith` above "
            "`import keras` and `import tensorflow`; in a notebook, restart the kernel first."
        )
    os.environ.update(KERAS_BACKEND="tinsmith", KERAS_ALLOW_UNOFFICIAL_BACKEND="1")
    # Now, since many scripts go on to set KERAS_BACKEND themselves.
    importlib.import_module("keras")


_become_the_back_end()
