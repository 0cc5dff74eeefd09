"""One call of a step, kept as a program."""

import contextlib
import functools
import gc
import random
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from keras.src.backend.common.variables import Variable as KerasVariable

from keras_tinsmith.src import watchers
from keras_tinsmith.src.notes import CannotRecord
from keras_tinsmith.src.replay import effects
from keras_tinsmith.src.replay.reach import place_of
from keras_tinsmith.src.replay.snapshot import Snapshot
from keras_tinsmith.src.replay.structure import Outline, join, split
from tinsmith import Tensor
from tinsmith import _native as native


@contextlib.contextmanager
def stepping() -> Iterator[None]:
    """A step stores each tensor that is still held at its end, so that must not depend on when garbage is collected."""
    was_collecting = gc.isenabled()
    gc.disable()
    native.share_scalars(True)
    try:
        yield
    finally:
        native.share_scalars(False)
        if was_collecting:
            gc.collect(0)
            gc.enable()


class Recording:
    """Making one calls the step, but computes nothing, and leaves variables and the snapshot's state as they were."""

    def __init__(self, step: Callable[..., Any], arguments: Outline, inputs: list[Tensor], snapshot: Snapshot) -> None:
        # Where the step keeps tensors for later: names with their namespaces' values, and lists of losses.
        self._written: list[tuple[Any, Any]] = []
        # What those names are called in a note.
        self.stores: list[str] = []
        self._losses: list[list[Tensor]] = []
        self._results: Outline = ()
        watchers.thread.around_branch = functools.partial(effects.only_computing, snapshot)
        # Keras draws from these to seed a new layer or generator, which then cannot be recorded.
        python_draws = random.getstate()
        try:
            self.program = native.Program(inputs, functools.partial(self._call, step, arguments, snapshot))
        except BaseException as error:
            effects.undo(snapshot)
            if isinstance(error, CannotRecord) and error.may_pass:
                random.setstate(python_draws)
            raise
        finally:
            watchers.thread.around_branch = contextlib.nullcontext

    def _call(
        self, step: Callable[..., Any], arguments: Outline, snapshot: Snapshot, inputs: list[Tensor]
    ) -> list[Tensor]:
        args, kwargs = join(arguments, iter(inputs))
        earlier_losses = [list(layer._losses) for layer in snapshot.reach.layers]
        with stepping(), effects.before_printing(_refuse_printing):
            result = step(*args, **kwargs)
        if reason := effects.side_effect(snapshot):
            raise CannotRecord(reason, may_pass=True)
        changes = snapshot.changes()
        self._written = [(change.values, change.name) for change in changes]
        self.stores = [change.what for change in changes]
        self._losses = [
            layer._losses
            for layer, earlier in zip(snapshot.reach.layers, earlier_losses, strict=True)
            if list(map(id, layer._losses)) != list(map(id, earlier))
        ]
        outputs: list[Tensor] = []
        others: list[Any] = []
        self._results = split((result, [change.new for change in changes], self._losses), outputs, others)
        for other in others:
            if not isinstance(other, KerasVariable):
                raise CannotRecord(
                    f"it returns a {type(other).__name__}. Return tensors, or lists or dictionaries of them"
                )
        for change in changes:
            change.undo()
        for losses in self._losses:
            losses.clear()
        return outputs

    def results(self, outputs: list[Tensor], copies_kept: bool = False) -> Any:
        """What the step returns, given a run's outputs. It also keeps tensors where the step would.

        If those are copies, the next recording of a step that reads them differs, even when they are as before.
        """
        result, kept, losses = join(self._results, iter(outputs))
        if copies_kept and kept:
            tensors: list[Tensor] = []
            kept = join(split(kept, tensors, []), map(_copied, tensors))
        for (values, name), value in zip(self._written, kept, strict=True):
            values[name] = value
        for held, new in zip(self._losses, losses, strict=True):
            held[:] = new
        return result

    def is_same_as(self, other: "Recording") -> bool:
        return self.program == other.program and self._results == other._results and self._places() == other._places()

    @property
    def written(self) -> list[tuple[int, Any]]:
        return [place_of(values, name) for values, name in self._written]

    def _places(self) -> list[Any]:
        return [*self.written, *map(id, self._losses)]


def _copied(x: Tensor) -> Tensor:
    return native.select(native.equal(x, x), x, x)


def _refuse_printing() -> NoReturn:
    raise CannotRecord(effects.PRINTS)
