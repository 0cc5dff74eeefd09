"""Anything to a tensor and back, by Keras's rules for types. As in JAX, types of 64 bits become those of 32."""

import functools
import operator
from collections.abc import Iterable
from typing import Any

import ml_dtypes
import numpy as np
from keras.src.backend import config
from keras.src.backend.common.dtypes import BIT64_TO_BIT32_DTYPE, result_type, standardize_dtype
from keras.src.backend.common.variables import Variable as KerasVariable

from keras_tinsmith.src.notes import CannotRecord, stock_caller
from keras_tinsmith.src.text import for_layers, is_text_tensor
from tinsmith import Tensor
from tinsmith import _native as native

Number = bool | int | float

NUMBERS = (bool, int, float)
HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32")
INTEGERS = ("int8", "int16", "int32", "uint8", "uint16", "uint32")
# A list of up to so many integers may be a shape.
MOST_SIZES = 8

_NUMPY_TYPES = {
    name: np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name) for name in (*FLOATS, *INTEGERS, "bool")
}
_NAMES = {dtype: name for name, dtype in _NUMPY_TYPES.items()}
_promoted = functools.lru_cache(1024)(
    lambda floatx, *dtypes: BIT64_TO_BIT32_DTYPE.get(name := result_type(*dtypes), name)
)


def tensor_dtype(dtype: Any) -> str:
    """The type that a tensor has when it is asked for `dtype`. `None` is Keras's default float."""
    if type(dtype) is str and dtype in _NUMPY_TYPES:
        return dtype
    name = standardize_dtype(dtype)
    name = BIT64_TO_BIT32_DTYPE.get(name, name)
    if name not in _NUMPY_TYPES:
        raise ValueError(f"Tinsmith has no tensors of {name}. It has {', '.join(_NUMPY_TYPES)}.")
    return name


def common_dtype(*operands: Tensor | Number | str | type) -> str:
    """The type of a result of these tensors, numbers and types. `float` or `int` only asks for that kind."""
    dtypes = [x.dtype if type(x) is Tensor else type(x) if type(x) in NUMBERS else x for x in operands]
    return _promoted(config.floatx(), *dtypes)


def convert_to_tensor(x: Any, dtype: Any = None, sparse: bool | None = None, ragged: bool | None = None) -> Tensor:
    if sparse or ragged:
        raise ValueError(f"`{'sparse' if sparse else 'ragged'}=True` is not supported by Tinsmith's tensors.")
    if type(x) is not Tensor:
        if isinstance(x, KerasVariable):
            x = x.value
        elif is_text_tensor(x) and dtype in (None, "string"):
            return x
        elif isinstance(dtype, str) and dtype == "string":
            # Text stays on the host, where the layers that look it up work.
            return for_layers(np.asarray(x))
        else:
            return _from_host(x, None if dtype is None else tensor_dtype(dtype))
    return x if dtype is None else _cast(x, tensor_dtype(dtype))


def cast(x: Any, dtype: Any) -> Tensor:
    return convert_to_tensor(x, dtype)


def operand(x: Any) -> Tensor | Number:
    """A tensor, unless it is a Python number, which stays one so that it takes the type of the tensor beside it."""
    return x if type(x) is Tensor or type(x) in NUMBERS else convert_to_tensor(x)


def promote(*operands: Any) -> list[Tensor]:
    """Tensors of their common type."""
    converted = [operand(x) for x in operands]
    dtype = common_dtype(*converted)
    return [convert_to_tensor(x, dtype) for x in converted]


def as_float(x: Any) -> Tensor:
    """A tensor of floats: of its own type if that is one, and otherwise of Keras's default."""
    x = convert_to_tensor(x)
    return x if x.dtype in FLOATS else _cast(x, tensor_dtype(None))


def as_ints(values: Any) -> tuple[int, ...]:
    """A shape or a list of axes, however it was given. One number stands for a list of one."""
    if isinstance(values, Tensor | KerasVariable):
        values = read(convert_to_tensor(values)).tolist()
    elif isinstance(values, np.ndarray):
        values = values.tolist()
    return tuple(map(operator.index, values)) if isinstance(values, Iterable) else (operator.index(values),)


def as_axes(axis: Any, rank: int) -> tuple[int, ...]:
    """Axes counted from the front, in the order given. `None` is all of them."""
    if axis is None:
        return tuple(range(rank))
    axes = as_ints(axis)
    for each in axes:
        if not -rank <= each < rank:
            raise ValueError(f"axis {each} is out of bounds for an array with dimension {rank}.")
    return tuple(each % rank for each in axes)


def read(x: Tensor) -> np.ndarray:
    """The values on the host, with no regard for gradients. This waits for the device."""
    dtype = _NUMPY_TYPES[x.dtype]
    if x._constant is not None:
        return np.full(x.shape, x._constant, dtype)
    try:
        return np.frombuffer(native.to_bytes(x), dtype).reshape(x.shape)
    except ValueError:
        if not native.is_capturing():
            raise
    if name := stock_caller():
        raise CannotRecord(f"Keras's `{name}` reads a tensor's value in Python. Call it outside the model")
    raise CannotRecord(
        "it reads a tensor's value in Python. Use `keras.ops.where` or `keras.ops.cond` in place of an `if`, "
        "and `keras.ops` in place of NumPy"
    )


def _cast(x: Tensor, dtype: str) -> Tensor:
    if x.dtype == dtype:
        return x
    notes = x.__dict__
    narrowed = notes.get("_narrowed")
    if narrowed is not None and narrowed.dtype == dtype:
        return narrowed
    y = native.cast(x, dtype)
    if dtype == "float32" and x.dtype in HALVES:
        # See `ops.nn.normalization`, which can then read the halves themselves.
        y._widened_from = x
        if "_keras_logits" in notes:
            y._keras_logits = x._keras_logits
    return y


def _from_host(x: Any, dtype: str | None) -> Tensor:
    if type(x) in NUMBERS:
        return native.full((), x, dtype or common_dtype(x))
    if isinstance(x, list | tuple) and _holds_tensors(x):
        return native.stack([convert_to_tensor(part, dtype) for part in x] if dtype else promote(*x), 0)
    if x is None:
        raise ValueError("`None` cannot be converted to a tensor.")
    if type(x).__name__ == "SymbolicTensor":
        raise TypeError(
            "A tensor of a TensorFlow graph has no values for Tinsmith. Use `keras_tinsmith.function` in place of "
            "`tf.function`. In a `tf.data` pipeline, use TensorFlow's operations or Keras's preprocessing layers."
        )
    if hasattr(x, "detach"):  # PyTorch's
        x = x.detach().cpu()
    array = x.toarray() if hasattr(x, "toarray") else np.asarray(x)
    if array.dtype == object:
        array = np.array(array.tolist())
    if array.dtype.kind in "USO":
        raise TypeError(f"A tensor holds numbers, and cannot be made from this {type(x).__name__} of {array.dtype}.")
    if dtype is None:
        is_plain = array.dtype.kind == "f" and isinstance(x, list | tuple)
        dtype = _NAMES.get(array.dtype) or tensor_dtype(None if is_plain else array.dtype.name)
    if array.dtype.kind in "iu" and array.itemsize == 8 and dtype in ("int32", "uint32") and array.size:
        _check_fit(array, dtype)
    array = array.astype(_NUMPY_TYPES[dtype], order="C", copy=False)
    if array.size == 1:
        # The engine passes such a number to its kernels as an argument.
        return native.full(array.shape, float(array.flat[0]), dtype)
    tensor = native.from_bytes(array.reshape(-1).view(np.uint8), array.shape, dtype)
    if dtype == "int32" and array.ndim == 1 and array.size <= MOST_SIZES:
        # See `ops.numpy.sizes`.
        tensor._sizes = array.copy()
    return tensor


def _check_fit(array: np.ndarray, dtype: str) -> None:
    for value in (int(array.min()), int(array.max())):
        if not -(2**31) <= value < (2**31 if dtype == "int32" else 2**32):
            raise ValueError(
                f"{value} does not fit {dtype}, and Tinsmith has no wider integers. Convert it to a float."
            )


def _holds_tensors(values: list[Any] | tuple[Any, ...]) -> bool:
    return any(
        isinstance(x, Tensor | KerasVariable) or (isinstance(x, list | tuple) and _holds_tensors(x))
        for x in values
        if type(x) not in NUMBERS
    )
