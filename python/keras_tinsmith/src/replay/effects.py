"""What a step does besides computing, which a replay would leave out: changing Python's state, and printing."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from traceback import walk_stack
from types import FrameType
from typing import Any

from keras_tinsmith.src.notes import CannotRecord, Line, is_users_file, users_line
from keras_tinsmith.src.replay.snapshot import Snapshot
from keras_tinsmith.src.replay.structure import is_only_tensors

PRINTS = "it prints. Print from a callback instead"
# Looking at the state after each line is slow, so the search for the one that changes it ends here.
_MOST_LINES = 2000


def side_effect(snapshot: Snapshot) -> str | None:
    """Why the step that has run since the snapshot cannot be replayed. Keeping tensors in an attribute can be."""
    if snapshot.draws():
        return (
            "it draws from NumPy's or Python's random numbers. Use `keras.random` with a `keras.random.SeedGenerator`"
        )
    for change in snapshot.changes():
        if not is_only_tensors(change.new):
            return f"it changes {change.what}. Keep what changes in a `keras.Variable`, or change it in a callback"
    return None


def undo(snapshot: Snapshot) -> None:
    for change in snapshot.changes() + snapshot.draws():
        change.undo()


@contextlib.contextmanager
def only_computing(snapshot: Snapshot) -> Iterator[None]:
    """For a branch of `cond`, which a recording calls whether or not it is taken."""

    def state() -> list[Any]:
        return [id(change.new) for change in snapshot.changes()] + [
            len(layer._losses) for layer in snapshot.reach.layers
        ]

    before = state()
    yield
    if state() != before:
        raise CannotRecord(
            "a branch of `cond` sets an attribute or calls `add_loss`. Return the value, and do that after it"
        )


class _Output:
    """Stands in for `sys.stdout`."""

    def __init__(self, on_write: Callable[[], None]) -> None:
        self.real, self._on_write, self._thread = sys.stdout, on_write, threading.get_ident()
        self.is_on = True

    def write(self, text: str) -> int:
        if self.is_on and threading.get_ident() == self._thread:
            self._on_write()
        return self.real.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)


@contextlib.contextmanager
def before_printing(on_write: Callable[[], None]) -> Iterator[None]:
    if sys.stdout is None:
        yield
        return
    sys.stdout = output = _Output(on_write)
    try:
        yield
    finally:
        output.is_on = False
        # Threads need not end in the reverse of the order in which they began.
        while isinstance(current := sys.stdout, _Output) and not current.is_on:
            sys.stdout = current.real


@contextlib.contextmanager
def lines_with_effects(snapshot: Snapshot, found: list[Line | None]) -> Iterator[None]:
    """Adds to `found` the first line of the user's after which there is a side effect."""
    last, count = None, 0

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        nonlocal last, count
        if found or count > _MOST_LINES or not is_users_file(frame.f_code.co_filename):
            return None
        if last is not None and side_effect(snapshot):
            found.append(last)
        last, count = users_line(walk_stack(frame.f_back if event == "return" else frame)), count + 1
        return trace

    # A debugger keeps its place.
    if sys.gettrace() is not None:
        yield
        return
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(None)
