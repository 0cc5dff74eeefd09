"""Tinsmith's engine. To use it from Keras, import `keras_tinsmith`.

It has a package of its own because `keras.config.set_backend` reloads every module whose name starts with `keras`.
"""

import atexit

from tinsmith import _native
from tinsmith._native import Device, Tensor, __version__

__all__ = ["Device", "Tensor", "__version__"]

atexit.register(_native.close_gpus_at_exit)
