"""A model's `train_function`, `test_function` or `predict_function`."""

from collections.abc import Callable, Iterable
from typing import Any

from keras.src import tree

from keras_tinsmith.src.job import Loop
from keras_tinsmith.src.replay.replayer import Replayer
from keras_tinsmith.src.replay.structure import split
from keras_tinsmith.src.trainer.feed import Batches, batch_size, upload
from keras_tinsmith.src.trainer.outputs import concatenate
from tinsmith import Tensor
from tinsmith import _native as native


def rows_of(batches: Batches) -> Any:
    """The first batch's rows: of the order if there is one, and otherwise of the data."""
    assert batches.rows is not None
    start, size = batches.rows
    sliced = batches.data if batches.order is None else batches.order
    return tree.map_structure(lambda x: native.slice(x, 0, start, start + size, 1), sliced, none_is_leaf=False)


def batch_of(whole: Any, rows: Any) -> Any:
    """`rows` is the batch itself, or else the numbers of its rows in `whole`."""
    return rows if whole is None else tree.map_structure(lambda x: native.gather(x, rows, 0), whole, none_is_leaf=False)


class Step:
    """Keras's step for one mode, which is replayed unless the model is to run eagerly."""

    def __init__(self, model: Any, mode: str) -> None:
        self._model, self._mode, self._loop = model, mode, Loop()
        # What `fit` runs in its place under `mpirun`.
        self.among_ranks: Any = None
        method = f"{mode}_step"
        self._replayer = Replayer(lambda whole, rows: getattr(model, method)(batch_of(whole, rows)), f"`{method}`")

    @property
    def is_steady(self) -> bool:
        return self._replayer.is_steady or self._model.run_eagerly

    def __call__(self, batches: Iterable[Any]) -> Any:
        """Takes a step for each batch, and gives the last one's logs or all the predictions."""
        results = [self._on_batch(batch) for batch in batches]
        return concatenate(results) if self._mode == "predict" else results[-1]

    def _on_batch(self, batch: Any) -> Any:
        def describe() -> tuple[list[Any], int]:
            return self._model._flatten_layers(), batch_size(upload(batch))

        return self._loop.run(describe, self, lambda: self.run(Batches(upload(batch)), 1)[1][0])

    def begin_epoch(self, is_first: bool) -> None:
        self._replayer.begin_epoch(is_first)

    def run(self, batches: Batches, most: int) -> tuple[int, list[Any]]:
        """Takes one step or more. It gives their number, and the last one's logs or each one's predictions."""
        whole = None if batches.order is None else batches.data
        first = batches.data if batches.rows is None else rows_of(batches)
        if self._model.run_eagerly:
            return 1, [self._replayer.eagerly(whole, first)]
        if batches.rows is None:
            return 1, [self._replayer(whole, first)]
        # Mapping may reorder a dictionary's keys, and `first` has been mapped.
        sliced = _tensors(tree.map_structure(lambda x: x, batches.data)) if batches.order is None else [batches.order]
        return self._replayer.on_rows(whole, first, sliced, (*batches.rows, most), keep_all=self._mode == "predict")


def _tensors(data: Any) -> list[Tensor]:
    """In the order in which a recording takes them."""
    tensors: list[Tensor] = []
    split(data, tensors, [])
    return tensors


class UsersStep:
    """A function that the user has put in the place of a `Step`."""

    is_steady = True

    def __init__(self, function: Callable[[list[Any]], Any]) -> None:
        self._function = function

    def begin_epoch(self, is_first: bool) -> None:
        pass

    def run(self, batches: Batches, most: int) -> tuple[int, list[Any]]:
        whole = None if batches.order is None else batches.data
        return 1, [self._function([batches.data if batches.rows is None else batch_of(whole, rows_of(batches))])]
