"""Keras's variables."""

import gc
import sys
from typing import Any

import numpy as np
from keras.src.backend.common.stateless_scope import in_stateless_scope
from keras.src.backend.common.variables import Variable as KerasVariable

from keras_tinsmith.src import watchers
from keras_tinsmith.src.convert import convert_to_tensor
from keras_tinsmith.src.notes import CannotRecord
from tinsmith import Tensor
from tinsmith import _native as native


class _Collector:
    """Keras's layers refer to themselves, so only Python's collector frees them, and it cannot see their size."""

    LEAST_ELEMENTS = 1 << 24

    def __init__(self) -> None:
        self._made, self._due = 0, self.LEAST_ELEMENTS

    def count(self, value: Tensor) -> None:
        self._made += value.size
        if self._made > self._due:
            gc.collect()
            self._made, self._due = 0, max(self.LEAST_ELEMENTS, value.device.memory()[0] // 4)


_collector = _Collector()


def _is_under_tensorflows_tape() -> bool:
    could_record = getattr(sys.modules.get("tensorflow.python.eager.record"), "could_possibly_record", None)
    return could_record is not None and could_record()


class Variable(KerasVariable):
    _cell: native.Cell | None = None

    @property
    def _value(self) -> Tensor | None:
        if self._cell is None:
            return None
        value = self._cell.read()
        if self._trainable and _is_under_tensorflows_tape():
            raise TypeError(
                "`tf.GradientTape` cannot see Tinsmith's operations. "
                "Use `keras_tinsmith.GradientTape`, which has the same methods."
            )
        for watcher in watchers.thread.of_variables:
            watcher(self, value)
        return value

    @_value.setter
    def _value(self, value: Tensor | None) -> None:
        if value is not None and native.is_capturing():
            reason = "it makes a new variable at every step. Make it once, in `__init__` or `build`"
            raise CannotRecord(reason, may_pass=True)
        self._cell = None if value is None else native.Cell(value)

    @property
    def value(self) -> Tensor:
        if self._cell is None or in_stateless_scope():
            return super().value
        return self._maybe_autocast(self._value)

    def _initialize(self, value: Any) -> None:
        self._value = value = convert_to_tensor(value, self._dtype)
        _collector.count(value)

    def _direct_assign(self, value: Tensor) -> None:
        if self._cell is None:
            self._initialize(value)
        else:
            self._cell.assign(value)

    def _convert_to_tensor(self, value: Any, dtype: Any = None) -> Tensor:
        return convert_to_tensor(value, dtype)

    def numpy(self) -> np.ndarray:
        return self.value.numpy()

    def __index__(self) -> int:
        return self.value.__index__()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_cell": self._value}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._value = state["_cell"]

    # So that an array beside a variable leaves the operation to it.
    __array_priority__ = 100
