"""Keras's operations, in the modules where Keras looks for them."""

from keras_tinsmith.src.ops import core, image, linalg, math, nn, numpy
from keras_tinsmith.src.ops.core import *  # noqa: F403

__all__ = ["core", "image", "linalg", "math", "nn", "numpy"]
