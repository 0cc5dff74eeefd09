"""Tinsmith's engine, and pretrained models on lists of strings. To use it from Keras, import `keras_tinsmith`.

It has a package of its own because `keras.config.set_backend` reloads every module whose name starts with `keras`.
"""

import atexit
import os
import sys

from tinsmith import _native
from tinsmith._embed import TextEmbedder, embed
from tinsmith._finetune import finetune
from tinsmith._generate import TextGenerator, generate
from tinsmith._native import Device, Tensor, __version__
from tinsmith._tune import tune

__all__ = ["Device", "Tensor", "TextEmbedder", "TextGenerator", "__version__", "embed", "finetune", "generate", "tune"]

atexit.register(_native.close_gpus_at_exit)

# With no desktop session, Mesa's Vulkan layer that orders adapters by display prints lines that start `error:`.
if sys.platform == "linux" and not os.environ.keys() & {"XDG_RUNTIME_DIR", "MESA_VK_DEVICE_SELECT", "DRI_PRIME"}:
    os.environ.setdefault("NODEVICE_SELECT", "1")
