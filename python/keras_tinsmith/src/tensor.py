"""Gives tensors NumPy's operators and common methods, and the ways to read them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from keras.src.backend.common.keras_tensor import KerasTensor

from keras_tinsmith.src import ops
from keras_tinsmith.src.convert import FLOATS, cast, convert_to_tensor, read
from keras_tinsmith.src.indexing import get_item
from keras_tinsmith.src.watchers import needs_gradient
from tinsmith import Tensor
from tinsmith import _native as native

_OPERATORS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "true_divide",
    "floordiv": "floor_divide",
    "mod": "mod",
    "pow": "power",
    "matmul": "matmul",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "left_shift",
    "rshift": "right_shift",
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_METHODS = "all any argmax argmin clip cumsum dot max mean min prod ravel repeat round squeeze std sum swapaxes var"


def _is_operand(other: Any) -> bool:
    # A symbolic tensor has operators of its own, and `x == None` or `x == "auto"` is simply false.
    if isinstance(other, Tensor | int | float | list | tuple):
        return True
    return hasattr(other, "__array__") and not isinstance(other, KerasTensor | str)


def _operator(function: Callable[[Any, Any], Tensor], reflected: bool = False) -> Callable[[Tensor, Any], Any]:
    def forward(self: Tensor, other: Any) -> Any:
        return function(self, other) if type(other) is Tensor or _is_operand(other) else NotImplemented

    def backward(self: Tensor, other: Any) -> Any:
        return function(other, self) if _is_operand(other) else NotImplemented

    return backward if reflected else forward


def _method(name: str) -> Callable[..., Any]:
    """NumPy's own functions call these, with `out` and `dtype`."""
    function = getattr(ops.numpy, name)

    def method(self: Tensor, *args: Any, out: Any = None, dtype: Any = None, **kwargs: Any) -> Any:
        if out is not None:
            raise TypeError("A tensor's methods take no `out`: tensors never change.")
        return function(self if dtype is None else cast(self, dtype), *args, **kwargs)

    return method


def _spread(values: tuple[Any, ...]) -> Any:
    """Takes both `x.reshape(2, 3)` and `x.reshape((2, 3))`."""
    return values[0] if len(values) == 1 else values


class _Methods:
    # So that an array beside a tensor leaves the operation to it.
    __array_priority__ = 100
    __getitem__ = get_item

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if needs_gradient(self):
            raise TypeError(
                "A tensor that needs a gradient was handed to NumPy or TensorFlow, through which none can flow. "
                "Use the function of the same name in `keras.ops`, such as `keras.ops.relu` for `tf.nn.relu` or "
                "`keras.ops.exp` for `np.exp`. If no gradient is wanted, pass `keras.ops.stop_gradient(x)`."
            )
        return np.asarray(read(self), dtype)

    def numpy(self: Any) -> np.ndarray:
        """The values as a NumPy array. This waits for the device."""
        return ops.convert_to_numpy(self)

    def item(self: Any) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ValueError(f"Only a tensor of one element is a number, and this one has the shape {self.shape}.")
        value = read(self).item()
        return float(value) if self.dtype in FLOATS else value

    def tolist(self: Any) -> Any:
        return self.numpy().tolist()

    def astype(self: Any, dtype: Any, copy: bool = True) -> Tensor:
        return cast(self, dtype)

    def reshape(self: Any, *shape: Any, order: str = "C", copy: bool | None = None) -> Tensor:
        if order != "C":
            raise ValueError(f"A tensor is reshaped in C's order, not {order!r}.")
        return ops.numpy.reshape(self, _spread(shape))

    def transpose(self: Any, *axes: Any) -> Tensor:
        return ops.numpy.transpose(self, _spread(axes) if axes else None)

    def flatten(self: Any) -> Tensor:
        return native.reshape(self, (self.size,))

    @property
    def T(self: Any) -> Tensor:
        return ops.numpy.transpose(self)

    def __len__(self: Any) -> int:
        if not self.ndim:
            raise TypeError("A scalar tensor has no length.")
        return self.shape[0]

    def __iter__(self: Any) -> Iterator[Tensor]:
        return map(lambda row: native.index(self, 0, row), range(len(self)))

    def __bool__(self: Any) -> bool:
        return bool(self.item())

    def __float__(self: Any) -> float:
        if self.size != 1:
            raise TypeError(f"Only a tensor of one element is a number, and this one has the shape {self.shape}.")
        return float(self.item())

    def __int__(self: Any) -> int:
        return int(float(self))

    def __index__(self: Any) -> int:
        if self.dtype in FLOATS or self.ndim:
            raise TypeError(f"Only a scalar tensor of integers is an index, not {self.shape} {self.dtype}.")
        return int(self.item())

    def __neg__(self: Any) -> Tensor:
        return ops.numpy.negative(self)

    def __pos__(self: Any) -> Tensor:
        return self

    def __abs__(self: Any) -> Tensor:
        return ops.numpy.absolute(self)

    def __invert__(self: Any) -> Tensor:
        return native.logical_not(self) if self.dtype == "bool" else native.bitwise_invert(self)

    def __round__(self: Any, digits: int | None = None) -> Tensor:
        return native.round_to(self, digits or 0)

    def __setitem__(self: Any, key: Any, value: Any) -> None:
        raise TypeError("A tensor never changes. Use `keras.ops.scatter_update`, `slice_update` or `where`.")

    def __hash__(self: Any) -> int:
        return id(self)

    def __repr__(self: Any) -> str:
        values = np.array2string(read(self), separator=", ", prefix="Tensor(")
        return (
            f"Tensor({values}, shape={self.shape}, dtype={self.dtype}, device={'gpu' if self.device.is_gpu else 'cpu'})"
        )

    def __format__(self: Any, spec: str) -> str:
        return format(self.item(), spec) if spec or not self.ndim else repr(self)

    def __deepcopy__(self: Any, memo: Any = None) -> Tensor:
        return native.alias(self)

    __copy__ = __deepcopy__

    def __reduce__(self: Any) -> tuple[Any, ...]:
        return convert_to_tensor, (read(self),)


def add_methods() -> None:
    for name, member in vars(_Methods).items():
        if name not in ("__module__", "__dict__", "__weakref__", "__doc__", "__firstlineno__", "__static_attributes__"):
            setattr(Tensor, name, member)
    for name in _METHODS.split():
        setattr(Tensor, name, _method(name))
    for short, name in {**_OPERATORS, **_COMPARISONS}.items():
        setattr(Tensor, f"__{short}__", _operator(getattr(ops.numpy, name)))
    for short, name in _OPERATORS.items():
        setattr(Tensor, f"__r{short}__", _operator(getattr(ops.numpy, name), reflected=True))
