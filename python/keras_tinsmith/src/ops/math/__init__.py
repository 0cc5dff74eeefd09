"""Special functions, reductions by segment, and Fourier transforms."""

from keras_tinsmith.src.ops.math.fourier import *  # noqa: F403
from keras_tinsmith.src.ops.math.fourier import _get_complex_tensor_from_tuple  # noqa: F401
from keras_tinsmith.src.ops.math.functions import *  # noqa: F403
from keras_tinsmith.src.ops.math.segments import *  # noqa: F403
