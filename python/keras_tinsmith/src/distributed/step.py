"""A training step on several ranks."""

import functools
import math
from collections.abc import Callable
from typing import Any

from keras.src import tree

from keras_tinsmith.src.convert import convert_to_tensor, read
from keras_tinsmith.src.distributed import world
from keras_tinsmith.src.distributed.world import Share
from keras_tinsmith.src.replay.replayer import Replayer
from keras_tinsmith.src.trainer.feed import Batches, batch_size
from keras_tinsmith.src.trainer.step import batch_of, rows_of
from tinsmith import Tensor
from tinsmith import _native as native


def _joined(gradients: list[Tensor | None], weight: float) -> Tensor:
    parts = [native.reshape(convert_to_tensor(g, "float32"), (-1,)) for g in gradients if g is not None]
    return native.multiply(native.concat(parts, 0), weight) if parts else native.full((0,), 0, "float32")


def _parted(joined: Tensor, variables: list[Any], present: list[bool]) -> list[Tensor | None]:
    wanted = [v for v, is_present in zip(variables, present, strict=True) if is_present]
    parts = iter(native.split_sizes(joined, [math.prod(v.shape) for v in wanted], 0))
    return [
        convert_to_tensor(native.reshape(next(parts), v.shape), v.dtype) if is_present else None
        for v, is_present in zip(variables, present, strict=True)
    ]


def averaging(apply: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps an optimizer's `apply`, so that a `train_step` of the user's own needs no change."""

    @functools.wraps(apply)
    def method(optimizer: Any, grads: Any, trainable_variables: Any = None) -> Any:
        if (share := world.thread.share) is not None:
            variables = list(optimizer._trainable_variables if trainable_variables is None else trainable_variables)
            grads = _parted(
                world.sum_over_ranks(_joined(grads, share.weight)), variables, [g is not None for g in grads]
            )
        # An optimizer that wraps another must not average twice.
        with world.sharing(None):
            return apply(optimizer, grads, trainable_variables)

    return method


class DistributedStep:
    """Keras's own step is replayed in two halves, with the exchange of gradients between. Any other runs eagerly."""

    is_steady = True

    def __init__(self, model: Any, is_stock: bool) -> None:
        self._model, self._is_stock = model, is_stock
        # Batch statistics are exchanged within the first half, which must then run eagerly. That needs no note.
        self._first_half = Replayer(functools.partial(_gradients, model), "`train_step`", is_quiet=True)
        self._second_half = Replayer(functools.partial(_apply, model), "The optimizer")

    def begin_epoch(self, is_first: bool) -> None:
        self._first_half.begin_epoch(is_first)
        self._second_half.begin_epoch(is_first)

    def run(self, batches: Batches, most: int) -> tuple[int, list[Any]]:
        whole = None if batches.order is None else batches.data
        rows = batches.data if batches.rows is None else rows_of(batches)
        share = Share.of(batch_size(rows))
        data = batch_of(whole, tree.map_structure(share.rows, rows, none_is_leaf=False))
        # A batch with fewer samples than there are ranks goes to each whole, and counts in the metrics of the first.
        is_repeat = share.size == share.batch_size and not world.is_first()
        metrics = [(v, v.value) for v in self._model.metrics_variables] if is_repeat else []
        if self._is_stock and not self._model.run_eagerly:
            joined, present, logs = self._first_half(data, share)
            self._second_half(world.sum_over_ranks(joined), present)
        else:
            with world.sharing(share):
                logs = self._model.train_step(data)
        for variable, value in metrics:
            variable.assign(value)
        return 1, [logs]


def _gradients(model: Any, data: Any, share: Share) -> tuple[Tensor, list[bool], Any]:
    with world.sharing(share):
        gradients, update_metrics = model._gradients(data)
    return _joined(gradients, share.weight), [g is not None for g in gradients], update_metrics()


def _apply(model: Any, joined: Tensor, present: list[bool]) -> None:
    if weights := model.trainable_weights:
        model.optimizer.apply(_parted(joined, weights, present), weights)


def start_alike(model: Any) -> None:
    """Gives every rank the first one's weights, seeds and optimizer state."""
    optimizers = [value for value in vars(model).values() if hasattr(value, "apply_gradients")]
    for variable in [*model.variables, *(v for optimizer in optimizers for v in optimizer.variables)]:
        variable.assign(world.communicator.bcast(read(variable.value) if world.is_first() else None))


def sum_metrics(model: Any) -> None:
    """Keras's metrics keep sums, so those of all the ranks add up to what one process would have."""
    for variable in model.metrics_variables:
        variable.assign(world.communicator.allreduce(read(variable.value)))
