"""Decides, at each call of a step, whether to replay it, to record it, or to run it eagerly.

A recording is replayed once the next one has come out the same, and until anything that the step could depend on
changes. For what cannot be seen to change, it is made again from time to time. A recorded call counts as that step, so
the user's code runs once a step or not at all. If a recording fails, what it did is undone, and the step runs eagerly.
"""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from traceback import walk_tb
from typing import Any

from keras_tinsmith.src.notes import CannotRecord, Line, note, users_line
from keras_tinsmith.src.replay import effects
from keras_tinsmith.src.replay.recording import Recording, stepping
from keras_tinsmith.src.replay.seeds import GlobalSeeds
from keras_tinsmith.src.replay.snapshot import Snapshot
from keras_tinsmith.src.replay.structure import Outline, split
from tinsmith import Tensor
from tinsmith import _native as native

_MOST_RECORDINGS = 64
# The replays between one recording and the next, which grow from the first of these to the second.
_FEWEST_REPLAYS, _MOST_REPLAYS = 512, 32_768
# How many steps in a row may have side effects, or differ from the one before, until it is taken as the rule.
_MOST_EFFECTS, _MOST_DIFFERENCES = 3, 6
# Python gets control back this often, for Ctrl-C and the progress bar.
SECONDS_IN_RUST = 0.1


@dataclass
class _Entry:
    recording: Recording
    objects: list[Any]
    interval: int = _FEWEST_REPLAYS
    replays_left: int = 0


class Replayer:
    """Calls a step on the named device."""

    def __init__(self, step: Callable[..., Any], name: str, is_quiet: bool = False) -> None:
        self.step, self._name, self._is_quiet = step, name, is_quiet
        # Whether the last call took as long as later ones will.
        self.is_steady = False
        self._entries: dict[Any, _Entry] = {}
        self._snapshot: Snapshot | None = None
        self._has_run = self._has_run_without_effects = self._is_eager = self._may_settle = False
        self._effects = self._failures = self._differences = 0
        self._last_change: str | None = None
        self._last_shapes: list[tuple[int, ...]] | None = None
        self._notes: set[str] = set()
        self._seeds = GlobalSeeds()
        # Threads that share a model, as a server's do, take turns.
        self._lock = threading.RLock()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        tensors: list[Tensor] = []
        objects: list[Any] = []
        outline = split((args, kwargs), tensors, objects)
        with self._lock:
            if entry := self._replayable(outline):
                entry.replays_left -= 1
                return entry.recording.results(entry.recording.program.run(tensors))
            return self._without_replay(outline, tensors, objects, args, kwargs)

    def on_rows(
        self, whole: Any, first: Any, sliced: list[Tensor], rows: tuple[int, int, int], keep_all: bool
    ) -> tuple[int, list[Any]]:
        """Calls `step(whole, first)`, and goes on with later rows of the tensors that `first` was sliced from.

        `rows` is the start, the size, and the most steps. It gives the steps taken, and the results of all or the last.
        """
        tensors: list[Tensor] = []
        objects: list[Any] = []
        outline = split(((whole, first), {}), tensors, objects)
        with self._lock:
            if not (entry := self._replayable(outline)):
                return 1, [self._without_replay(outline, tensors, objects, (whole, first), {})]
            rows = (*rows[:2], min(rows[2], entry.replays_left))
            steps, outputs = entry.recording.program.run_rows(
                tensors[: -len(sliced)], sliced, rows, SECONDS_IN_RUST, keep_all
            )
            entry.replays_left -= steps
            return steps, [entry.recording.results(each) for each in outputs]

    def begin_epoch(self, is_first: bool) -> None:
        with self._lock:
            if is_first or self._may_settle:
                self._is_eager, self._differences, self._failures = False, 0, 0
            if self._snapshot is not None and self._snapshot.reach.has_other_code:
                self._distrust()

    def eagerly(self, *args: Any, **kwargs: Any) -> Any:
        device = native.named_device()
        assert device is not None
        if not self._has_run:
            # New weights may still be queued, and must not share a run that fails.
            device.flush()
        with stepping():
            result = self.step(*args, **kwargs)
        self._has_run = True
        device.flush()
        return result

    def _distrust(self) -> None:
        self._snapshot = None
        for entry in self._entries.values():
            entry.replays_left = 0

    @staticmethod
    def _key(outline: Outline) -> Any:
        # Only what is recorded under the profiler or the check for NaN knows its layers' names.
        return outline, native.named_device(), native.is_watched()

    def _replayable(self, outline: Outline) -> _Entry | None:
        if self._seeds.are_replaced():
            # The step starts afresh, since its next call makes a generator.
            self._entries.clear()
            self._snapshot, self._has_run, self._last_shapes = None, False, None
        if self._snapshot is None:
            return None
        if changes := self._snapshot.changes():
            self._last_change = changes[0].what
            self._distrust()
        entry = self._entries.get(self._key(outline))
        if entry is None or entry.replays_left <= 0:
            return None
        self._differences, self.is_steady = 0, True
        return entry

    def _without_replay(
        self, outline: Outline, tensors: list[Tensor], objects: list[Any], args: Any, kwargs: Any
    ) -> Any:
        self.is_steady = self._is_eager
        if self._is_eager:
            return self.eagerly(*args, **kwargs)
        # The first call builds what is still unbuilt.
        if not self._has_run:
            with self._seeds.watching():
                return self.eagerly(*args, **kwargs)
        snapshot = Snapshot(
            [self.step, *objects, *(each for entry in self._entries.values() for each in entry.objects)]
        )
        if self._effects or (snapshot.reach.has_other_code and not self._has_run_without_effects):
            return self._eagerly_under_watch(snapshot, args, kwargs)
        try:
            with self._seeds.watching():
                recording = Recording(self.step, outline, tensors, snapshot)
        except CannotRecord as refusal:
            reason, line, may_pass = refusal.reason, refusal.line, refusal.may_pass
        except Exception as error:
            # If the error is the step's own, the eager call raises it again.
            reason = f"recording it fails: {str(error).strip()}"
            line, may_pass = users_line(reversed(list(walk_tb(error.__traceback__)))) or users_line(), False
        else:
            self._keep(self._key(outline), _Entry(recording, objects), snapshot, [x.shape for x in tensors])
            return recording.results(recording.program.run(tensors), copies_kept=True)
        self._distrust()
        result = self.eagerly(*args, **kwargs)
        self._failures += 1
        if may_pass and self._failures < _MOST_EFFECTS:
            self._effects = 1
        else:
            self._give_up(reason, line)
        return result

    def _eagerly_under_watch(self, snapshot: Snapshot, args: Any, kwargs: Any) -> Any:
        """Sees whether the step has side effects, which a failed recording could not be sure to undo."""
        self._distrust()
        prints: list[Line | None] = []
        lines: list[Line | None] = []
        is_last = self._effects + 1 >= _MOST_EFFECTS
        search = effects.lines_with_effects(snapshot, lines) if is_last else contextlib.nullcontext()
        with effects.before_printing(lambda: prints.append(users_line())), search:
            result = self.eagerly(*args, **kwargs)
        reason = effects.PRINTS if prints else effects.side_effect(snapshot)
        self._effects = self._effects + 1 if reason else 0
        self._has_run_without_effects |= reason is None
        if reason and is_last:
            self._give_up(reason, next(iter(prints + lines), snapshot.reach.volatile_line or users_line()))
        return result

    def _keep(self, key: Any, entry: _Entry, snapshot: Snapshot, shapes: list[tuple[int, ...]]) -> None:
        change, self._last_change, self._failures = self._last_change, None, 0
        earlier = self._entries.pop(key, None)
        is_repeat = earlier is not None and earlier.recording.is_same_as(entry.recording)
        if earlier is not None and is_repeat:
            entry = earlier
            entry.replays_left, entry.interval = entry.interval, min(4 * entry.interval, _MOST_REPLAYS)
        self._entries[key] = entry
        if len(self._entries) > _MOST_RECORDINGS:
            del self._entries[next(iter(self._entries))]
        # A recording that does not store a tensor under one of these names may read the one that is there.
        in_use = [each.recording.written for each in self._entries.values() if each.replays_left > 0]
        snapshot.ignore(set(entry.recording.written).intersection(*in_use))
        self._snapshot = snapshot

        reason, line = None, users_line()
        if change is not None:
            reason = f"{change} changes at every step. Keep it in a `keras.Variable`, and `assign` to that"
        elif earlier is not None and not is_repeat and entry.recording.stores and not snapshot.reach.volatile_line:
            reason = (
                f"it differs at every step, as it does if it reads what the last one left in "
                f"{' or '.join(entry.recording.stores)}. Keep such state in a `keras.Variable`"
            )
        elif earlier is not None and not is_repeat:
            reason = (
                "it uses a number or an array from Python that differs at every step, such as the time or a random "
                "number. Pass that in as data, or use `keras.random` or a `keras.Variable`"
            )
            line = snapshot.reach.volatile_line or line
        elif earlier is None and shapes == self._last_shapes:
            reason = (
                "it is given another Python number, text or object at every step. Pass numbers as tensors or arrays"
            )
        self._last_shapes = shapes
        self._differences = self._differences + 1 if reason else 0
        if reason and self._differences >= _MOST_DIFFERENCES:
            self._give_up(reason, line, may_settle=True)

    def _give_up(self, reason: str, line: Line | None, may_settle: bool = False) -> None:
        self._entries.clear()
        self._snapshot, self._is_eager, self._may_settle, self._effects = None, True, may_settle, 0
        self._has_run_without_effects &= may_settle
        if reason not in self._notes and not self._is_quiet:
            self._notes.add(reason)
            note(f"{self._name} runs eagerly, which is right but slower, because {reason}.", line)
