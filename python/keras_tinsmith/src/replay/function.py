"""`keras_tinsmith.function`."""

from collections.abc import Callable
from typing import Any, overload

import numpy as np
from keras.src import tree
from keras.src.backend.common.autocast_scope import get_autocast_scope
from keras.src.backend.common.keras_tensor import KerasTensor
from keras.src.backend.common.stateless_scope import in_stateless_scope
from keras.src.backend.common.variables import Variable as KerasVariable

from keras_tinsmith.src import watchers
from keras_tinsmith.src.convert import convert_to_tensor
from keras_tinsmith.src.job import Loop
from keras_tinsmith.src.replay.arguments import apply_edits, with_edits
from keras_tinsmith.src.replay.reach import Reach
from keras_tinsmith.src.replay.replayer import Replayer
from tinsmith import Tensor
from tinsmith import _native as native


class Function:
    """A function that is replayed. See `function`."""

    def __init__(self, step: Callable[..., Any]) -> None:
        self.__wrapped__ = step
        self.__name__, self.__doc__ = getattr(step, "__name__", type(step).__name__), step.__doc__
        self._replayer, self._loop = Replayer(with_edits(step), f"`{self.__name__}`"), Loop()

    def __get__(self, owner: Any, kind: type | None = None) -> Any:
        if owner is None:
            return self
        # Each object has recordings of its own, which go when it does.
        methods = vars(owner).setdefault(_Methods.ATTRIBUTE, _Methods())
        if self not in methods.bound:
            methods.bound[self] = Function(self.__wrapped__.__get__(owner, kind))
        return methods.bound[self]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        is_inlined = _is_part_of_other_work()
        if not is_inlined and any(isinstance(x, KerasTensor) for x in args):
            return self.__wrapped__(*args, **kwargs)

        def describe() -> tuple[list[Any], int]:
            batches = [x.shape[0] for x in tree.flatten((args, kwargs)) if _is_array(x) and len(x.shape)]
            return Reach([self.__wrapped__, args, kwargs]).layers, next(iter(batches), 1)

        def call() -> Any:
            step = self._replayer.step if is_inlined else self._replayer
            return step(*map(_as_inputs, args), **{name: _as_inputs(value) for name, value in kwargs.items()})

        result, edits = call() if is_inlined else self._loop.run(describe, self._replayer, call)
        apply_edits(edits, args, kwargs)
        return result


class _Methods:
    ATTRIBUTE = "_tinsmith_functions"

    def __init__(self) -> None:
        self.bound: dict[Function, Function] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Methods, ()


def _is_part_of_other_work() -> bool:
    """A gradient, a recording or an export must see each operation, and Keras's scopes change what variables hold."""
    if watchers.thread.tapes or native.is_capturing() or native.is_exporting():
        return True
    return in_stateless_scope() or get_autocast_scope() is not None


def _is_array(x: Any) -> bool:
    if isinstance(x, KerasVariable | KerasTensor) or not (type(x) is Tensor or hasattr(x, "__array__")):
        return False
    return not isinstance(x, np.ndarray | np.generic) or x.dtype.kind not in "USO"


def _as_input(x: Any) -> Any:
    return convert_to_tensor(x) if _is_array(x) else x


def _as_inputs(value: Any) -> Any:
    return tree.map_structure(_as_input, value) if isinstance(value, tuple | list | dict) else _as_input(value)


@overload
def function(step: Callable[..., Any], **options: Any) -> Function: ...
@overload
def function(step: None = None, **options: Any) -> Callable[[Callable[..., Any]], Function]: ...
def function(step: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Makes a step of your own as fast as one of `fit`. It takes the place of `tf.function`.

    The step is recorded and then replayed from Rust, on the faster device. Its results are those of calling it: when
    that cannot be shown, it is called, and a note says why. Arrays among its arguments become tensors.

    Args:
        step: Any function or method.
        options: Those of `tf.function` that only tune TensorFlow, which have no effect here.
    """
    if unknown := options.keys() - {"autograph", "input_signature", "jit_compile", "reduce_retracing"}:
        raise TypeError(f"`function` takes no argument {unknown.pop()!r}.")
    return Function if step is None else Function(step)
