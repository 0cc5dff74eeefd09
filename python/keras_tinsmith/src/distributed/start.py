"""`keras_tinsmith.distribute`."""

import functools
import os
import random
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import keras

from keras_tinsmith.src.distributed import world
from keras_tinsmith.src.distributed.step import averaging
from tinsmith import _native as native


class Ranks(NamedTuple):
    """This process's number, from 0, and how many there are."""

    rank: int
    size: int


def distribute() -> Ranks:
    """Makes `fit` share each batch among the processes that `mpirun` has started. Call it before building a model.

    Every rank must run the same script on the same data. All end with the weights that one process would have, and only
    rank 0 shows progress and writes the files of `save`, `export` and Keras's callbacks.
    Without `mpirun` it does nothing.
    """
    try:
        from mpi4py import MPI
    except ImportError as error:
        raise ImportError("`distribute` needs mpi4py: pip install 'keras-tinsmith[mpi]'") from error
    everyone = MPI.COMM_WORLD
    if everyone.size > 1 and world.communicator is None:
        world.communicator = everyone
        # Layers take their seeds from this, so even weights that the first step builds are alike.
        random.setstate(everyone.bcast(random.getstate()))
        neighbours = everyone.Split_type(MPI.COMM_TYPE_SHARED)
        native.share_machine(neighbours.rank, max(1, (os.cpu_count() or 1) // neighbours.size))
        for kind in (keras.optimizers.Optimizer, keras.optimizers.LossScaleOptimizer):
            kind.apply = averaging(kind.apply)
        sys.excepthook = functools.partial(_report_and_abort, sys.excepthook)
        if everyone.rank > 0:
            _write_nothing()
    return Ranks(everyone.rank, everyone.size)


def _report_and_abort(report: Callable[..., object], *exception: Any) -> None:
    """The other ranks would wait for this one for ever."""
    report(*exception)
    sys.stderr.flush()
    world.communicator.Abort(1)


def _write_nothing() -> None:
    def nothing(*args: Any, **kwargs: Any) -> None:
        pass

    keras.Model.save = keras.Model.save_weights = keras.saving.save_model = keras.saving.save_weights = nothing
    keras.models.save_model = nothing
    callbacks = keras.callbacks
    for kind in (callbacks.CSVLogger, callbacks.ModelCheckpoint, callbacks.ProgbarLogger, callbacks.TensorBoard):
        for name in vars(kind):
            if name.startswith("on_") or name == "set_model":
                setattr(kind, name, getattr(callbacks.Callback, name))
    # Every rank restores the backup.
    callbacks.BackupAndRestore._save_model = callbacks.BackupAndRestore.on_train_end = nothing
