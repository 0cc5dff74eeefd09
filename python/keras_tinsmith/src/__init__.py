"""What Keras imports as its back end, while it is itself half loaded."""

from keras_tinsmith.src import ops, random, rnn, tensor
from keras_tinsmith.src.devices import device_scope
from keras_tinsmith.src.name_scope import name_scope
from keras_tinsmith.src.symbolic import compute_output_spec
from keras_tinsmith.src.variable import Variable

__all__ = [
    "IS_THREAD_SAFE",
    "SUPPORTS_COMPLEX_DTYPES",
    "SUPPORTS_GRADIENT",
    "SUPPORTS_RAGGED_TENSORS",
    "SUPPORTS_SPARSE_TENSORS",
    "Variable",
    "compute_output_spec",
    "device_scope",
    "distribution_lib",
    "name_scope",
    "ops",
    "random",
    "rnn",
]

# Otherwise Keras would call batch callbacks on other threads.
IS_THREAD_SAFE = False
SUPPORTS_COMPLEX_DTYPES = False
SUPPORTS_GRADIENT = True
SUPPORTS_RAGGED_TENSORS = False
SUPPORTS_SPARSE_TENSORS = False

distribution_lib = None

tensor.add_methods()
