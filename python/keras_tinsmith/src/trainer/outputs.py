"""Collects predictions."""

from typing import Any

import numpy as np
from keras.src import tree

from keras_tinsmith.src.ops import convert_to_numpy
from tinsmith import Tensor
from tinsmith import _native as native

# Batches are joined on the device and read together, up to these limits, since each read waits for it.
_MOST_BATCHES, _MOST_ELEMENTS = 32, 1 << 22


def concatenate(batches: list[Any]) -> Any:
    def join(*parts: Any) -> Any:
        if all(type(part) is Tensor for part in parts):
            return native.concat(parts, 0)
        return np.concatenate([convert_to_numpy(part) for part in parts])

    return batches[0] if len(batches) == 1 else tree.map_structure(join, *batches, none_is_leaf=False)


def to_numpy(outputs: Any) -> Any:
    return tree.map_structure(convert_to_numpy, outputs, none_is_leaf=False)


class Predictions:
    def __init__(self) -> None:
        self._read: list[Any] = []
        self._waiting: list[Any] = []
        self._group = 1

    @property
    def room(self) -> int:
        """How many more batches it takes before it reads."""
        return self._group - len(self._waiting)

    def add(self, batches: list[Any]) -> None:
        if not self._read and not self._waiting:
            elements = sum(x.size for x in tree.flatten(batches[0]) if type(x) is Tensor)
            self._group = max(1, min(_MOST_BATCHES, _MOST_ELEMENTS // max(1, elements)))
        self._waiting += batches
        if self.room <= 0:
            self._read_waiting()

    def _read_waiting(self) -> None:
        if self._waiting:
            self._read.append(to_numpy(concatenate(self._waiting)))
            self._waiting = []

    def finish(self) -> Any:
        self._read_waiting()
        if not self._read:
            raise ValueError("There is nothing to predict: the data has no batches.")
        return concatenate(self._read)
