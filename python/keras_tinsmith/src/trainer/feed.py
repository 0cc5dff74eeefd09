"""Brings an epoch's batches to the device."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from keras.src import tree
from keras.src.trainers.data_adapters import array_slicing
from keras.src.trainers.data_adapters.array_data_adapter import ArrayDataAdapter
from keras.src.trainers.epoch_iterator import EpochIterator

from keras_tinsmith.src.convert import convert_to_tensor
from keras_tinsmith.src.text import for_layers, is_text_array
from tinsmith import Device, Tensor
from tinsmith import _native as native

# A tensor has at most this many elements.
_MOST_ELEMENTS = 2**31 - 1
# The elements of an array that are looked at, each epoch, to see whether a callback has changed it.
_SAMPLED = 1 << 14


class Batches(NamedTuple):
    """One batch, or several of one size that are rows of tensors on the device."""

    data: Any
    steps: int = 1
    # The first row and the rows in each batch, unless `data` is the batch itself.
    rows: tuple[int, int] | None = None
    # With this, `rows` counts places in it, each of which names a row.
    order: Tensor | None = None


def upload(batch: Any) -> Any:
    """Text stays on the host."""

    def one(x: Any) -> Any:
        return for_layers(x) if is_text_array(x) else convert_to_tensor(x)

    return tree.map_structure(one, batch, none_is_leaf=False)


def batch_size(batch: Any) -> int:
    return next((x.shape[0] for x in tree.flatten(batch) if x is not None and len(x.shape)), 1)


def make_feed(**arguments: Any) -> "Feed":
    """Takes the arguments of Keras's `EpochIterator`."""
    iterator = EpochIterator(**arguments)
    adapter = iterator.data_adapter
    if type(adapter) is ArrayDataAdapter:
        # Not what is read from a file as it is sliced, nor what is sparse.
        in_memory = (np.ndarray, Tensor, type(None))
        if all(isinstance(x, in_memory) or hasattr(x, "iloc") for x in tree.flatten(adapter._inputs)):
            return ArrayFeed(iterator)
    return Feed(iterator)


class Feed:
    """Any data that Keras can iterate over. Each batch is loaded while the device works on the one before."""

    def __init__(self, iterator: EpochIterator) -> None:
        self.iterator = iterator
        self.batch_size = iterator.data_adapter.batch_size or 32
        self._batches: Iterator[Any] = iter(())
        self._next: Any = None
        self._has_next = False

    @property
    def steps(self) -> int | None:
        return self.iterator.num_batches

    def start(self, model: Any) -> None:
        """Builds a model, if one is given, from the first batch. Then, as in Keras's loops, the data starts afresh."""
        if model is not None:
            # Keras takes a batch from this only if something is unbuilt.
            batches = ((0, 0, [tree.map_structure(for_layers, batch)]) for batch in self._host_batches())
            model._symbolic_build(iterator=batches)
        self.iterator.reset()
        # A `PyDataset`'s workers keep what they loaded after that first batch, and each epoch would start with it.
        adapter = self.iterator.data_adapter
        if getattr(adapter, "enqueuer", None) and adapter.num_batches is not None:
            adapter.enqueuer.ready_queue.queue.clear()

    def _host_batches(self) -> Iterator[Any]:
        for _, _, group in self.iterator:
            yield from group

    def begin_epoch(self) -> None:
        self._batches = self._host_batches()
        self.advance(0)

    def prepare_epoch(self) -> None:
        """May do some of the next epoch's work, while the device is busy with this one."""

    def peek(self) -> Batches | None:
        """The next batches, or `None` at the end of the epoch."""
        return Batches(self._next) if self._has_next else None

    def advance(self, steps: int) -> None:
        waiting = native.Scope.input()
        try:
            batch = next(self._batches, self)
        finally:
            waiting.close()
        self._has_next = batch is not self
        self._next = upload(batch) if self._has_next else None

    @property
    def is_over(self) -> bool:
        return not self._has_next

    def is_last(self, steps: int) -> bool:
        """Whether these steps are known to end the epoch."""
        return False


class ArrayFeed(Feed):
    """Arrays in memory, in the order in which Keras gives them. They stay on the device if there is room to spare."""

    def __init__(self, iterator: EpochIterator) -> None:
        super().__init__(iterator)
        self._adapter = iterator.data_adapter
        self._samples, self._sources = self._adapter._num_samples, tree.flatten(self._adapter._inputs)
        self._kept: list[native.Kept | None] | None = None
        self._device: Device | None = None
        self._fingerprints: list[bytes] = []
        self._order: np.ndarray | None = None
        self._device_order: Tensor | None = None
        # The order of a later epoch, with its number.
        self._prepared: tuple[int, np.ndarray | None] | None = None
        # The next batch in this pass over the data, and the steps left in this epoch.
        self._position = self._left = 0
        self._runs_out = False

    def start(self, model: Any) -> None:
        super().start(model)
        self._position = 0

    def _host_batches(self) -> Iterator[Any]:
        # Keras's own iterator refuses arrays of text.
        for start in range(0, self._samples, self.batch_size):
            yield self._structure([_rows(x, slice(start, start + self.batch_size)) for x in self._sources])

    def begin_epoch(self) -> None:
        iterator, batches = self.iterator, self._adapter.num_batches
        self.prepare_epoch()
        if self._prepared is not None:
            self._position, self._order, self._device_order = 0, self._prepared[1], None
            self._prepared = None
        self._adapter.on_epoch_end()
        wanted = iterator.steps_per_epoch or batches
        self._runs_out = wanted > batches - self._position
        self._left = min(
            math.ceil(wanted / iterator.steps_per_execution) * iterator.steps_per_execution, batches - self._position
        )
        fingerprints = [_fingerprint(x) for x in self._sources]
        if fingerprints != self._fingerprints:
            self._fingerprints, self._device = fingerprints, None

    def prepare_epoch(self) -> None:
        if self.iterator.steps_per_epoch and self._position not in (0, self._adapter.num_batches):
            self._prepared = None
        elif self._prepared is None or self._prepared[0] != self._adapter._epoch:
            self._prepared = self._adapter._epoch, self._shuffled()

    def _shuffled(self) -> np.ndarray | None:
        epoch, shuffle, size = self._adapter._epoch, self._adapter._shuffle, self.batch_size
        if shuffle != "batch":
            return np.random.default_rng(epoch).permutation(self._samples).astype("int32") if shuffle else None
        order = np.arange(self._samples, dtype="int32")
        for batch, start in enumerate(range(0, self._samples, size)):
            rows = order[start : start + size]
            rows[:] = start + np.random.default_rng(epoch + batch).permutation(len(rows))
        return order

    def peek(self) -> Batches | None:
        if not self._left:
            return None
        start = self._position * self.batch_size
        size = min(self.batch_size, self._samples - start)
        if (data := self._on_device()) is None:
            rows = slice(start, start + size) if self._order is None else self._order[start : start + size]
            return Batches(upload(self._structure([_rows(x, rows) for x in self._sources])))
        if self._order is not None and self._device_order is None:
            self._device_order = convert_to_tensor(self._order)
        return Batches(data, min(self._left, (self._samples - start) // size), (start, size), self._device_order)

    def advance(self, steps: int) -> None:
        self._position, self._left = self._position + steps, self._left - steps
        if not self._left and self._runs_out:
            self.iterator._interrupted_warning()

    @property
    def is_over(self) -> bool:
        return not self._left

    def is_last(self, steps: int) -> bool:
        return steps == self._left

    def _structure(self, leaves: list[Any]) -> Any:
        return tree.pack_sequence_as(self._adapter._inputs, leaves)

    def _on_device(self) -> Any:
        if self._device != (device := native.named_device()):
            self._kept = self._device_order = None
            self._kept, self._device = self._keep(), device
        if self._kept is None:
            return None
        leaves = [kept and kept.get() for kept in self._kept]
        if any(leaf is None and source is not None for leaf, source in zip(leaves, self._sources, strict=True)):
            # The device needed the room.
            self._kept = None
            return None
        return self._structure(leaves)

    def _keep(self) -> list[native.Kept | None] | None:
        all_kept: list[native.Kept | None] = []
        for source in self._sources:
            if source is None:
                all_kept.append(None)
                continue
            first = _rows(source, slice(1))
            if source.size > _MOST_ELEMENTS or is_text_array(first):
                return None
            item_size = 4 if type(first) is Tensor or first.dtype == bool else min(first.itemsize, 4)
            try:
                kept = native.keep(source.size * item_size, functools.partial(_whole, source))
            except MemoryError:
                return None
            if kept is None:
                return None
            all_kept.append(kept)
        return all_kept


def _whole(source: Any) -> Tensor:
    device = native.named_device()
    assert device is not None
    return native.to_device(convert_to_tensor(_rows(source, slice(None))), device)


def _rows(source: Any, rows: Any) -> Any:
    """As Keras converts them: floats become its default type, and a pandas series gains an axis."""
    if source is None or type(source) is Tensor:
        return None if source is None else source[rows]
    part = getattr(source, "iloc", source)[rows]
    if is_text_array(text := np.asarray(part)):
        return text[:, None] if text.ndim == 1 and hasattr(source, "iloc") else text
    sliceable = array_slicing.convert_to_sliceable(part, target_backend="numpy")
    return sliceable.convert_to_numpy(sliceable[:])


def _fingerprint(source: Any) -> bytes:
    if source is None or type(source) is Tensor:
        return b""
    # An odd stride, so that it does not keep to one column.
    stride = source.size // _SAMPLED | 1
    if isinstance(source, np.ndarray):
        return (source.reshape(-1) if source.flags.c_contiguous else source.flat)[::stride].tobytes()
    return _rows(source, slice(None, None, stride)).tobytes()
