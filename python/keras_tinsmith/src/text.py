"""Text stays on the host. The layers that take it compute in TensorFlow, and Keras knows only its type for strings."""

import sys
from typing import Any

import numpy as np


def is_text_array(x: Any) -> bool:
    if not isinstance(x, np.ndarray):
        return False
    return x.dtype.kind in "US" or (x.dtype == object and x.size > 0 and isinstance(x.flat[0], str | bytes))


def is_text_tensor(x: Any) -> bool:
    return type(x).__name__ == "EagerTensor" and x.dtype.name == "string"


def for_layers(x: Any) -> Any:
    """An array of text as TensorFlow's tensor, if any such layer has imported that. Anything else stays as it is."""
    tensorflow = sys.modules.get("tensorflow")
    return tensorflow.constant(x, "string") if tensorflow is not None and is_text_array(x) else x
