"""Who is watching this thread's work."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from tinsmith import Tensor
from tinsmith import _native as native

VariableWatcher = Callable[[Any, Tensor], None]


class _Thread(threading.local):
    def __init__(self) -> None:
        self.tapes: list[native.Tape] = []
        # The tape of the stock `train_step`, which is asked only about weights.
        self.tape_of_weights: native.Tape | None = None
        # In either pass of `remat`, which must do the same operations though the second has none of these tapes.
        self.is_in_remat = False
        self.of_variables: list[VariableWatcher] = []
        # For the profiler: the line that made each layer, by its path.
        self.source_lines: dict[str, str] = {}
        # While a step is recorded: wraps a branch of `cond`, both of which are called, to see that it only computes.
        self.around_branch: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext


thread = _Thread()


def needs_gradient(x: Tensor) -> bool:
    """Whether a running tape would want a gradient to pass through this tensor."""
    return any(tape.tracks(x._id) for tape in thread.tapes)


def may_skip(x: Tensor, source: Tensor) -> bool:
    """Whether an operation may read `source`, from which `x` was made, and so leave `x` with no gradient of its own."""
    return not thread.is_in_remat and all(
        tape.tracks(x._id) == tape.tracks(source._id) and (tape is thread.tape_of_weights or not tape.tracks(x._id))
        for tape in thread.tapes
    )


@contextlib.contextmanager
def variable_reads(watcher: VariableWatcher) -> Iterator[None]:
    """Shows `watcher` each variable that is read, with its value."""
    thread.of_variables.append(watcher)
    try:
        yield
    finally:
        thread.of_variables.remove(watcher)


@contextlib.contextmanager
def in_remat() -> Iterator[None]:
    outer, thread.is_in_remat = thread.is_in_remat, True
    try:
        yield
    finally:
        thread.is_in_remat = outer
