"""NumPy's functions, with JAX's types.

Those that are missing, such as `hypot` and `nanmean`, Keras composes from these. It does so for any name that it does
not find here, so a helper must never have the name of one of NumPy's functions.
"""

from keras_tinsmith.src.ops.numpy.arithmetic import *  # noqa: F403
from keras_tinsmith.src.ops.numpy.creation import *  # noqa: F403
from keras_tinsmith.src.ops.numpy.elementwise import *  # noqa: F403
from keras_tinsmith.src.ops.numpy.joins import *  # noqa: F403
from keras_tinsmith.src.ops.numpy.logic import *  # noqa: F403
from keras_tinsmith.src.ops.numpy.ordering import *  # noqa: F403
from keras_tinsmith.src.ops.numpy.padding import *  # noqa: F403
from keras_tinsmith.src.ops.numpy.picking import *  # noqa: F403
from keras_tinsmith.src.ops.numpy.products import *  # noqa: F403
from keras_tinsmith.src.ops.numpy.reductions import *  # noqa: F403
from keras_tinsmith.src.ops.numpy.shapes import *  # noqa: F403
from keras_tinsmith.src.ops.numpy.vectorizing import *  # noqa: F403
