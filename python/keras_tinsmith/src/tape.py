"""`GradientTape`, with TensorFlow's methods."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

from keras.src import tree
from keras.src.backend.common.variables import Variable as KerasVariable

from keras_tinsmith.src import watchers
from keras_tinsmith.src.convert import FLOATS, convert_to_tensor, tensor_dtype
from tinsmith import Tensor
from tinsmith import _native as native


class GradientTape:
    """Records operations, so that their gradients can be found. It takes the place of `tf.GradientTape`.

    ```python
    with keras_tinsmith.GradientTape() as tape:
        loss = loss_fn(y, model(x, training=True))
    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
    ```

    Args:
        persistent: Whether `gradient` may be called more than once.
        watch_accessed_variables: Whether each trainable variable that is used is watched without a call of `watch`.
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent, self._watches_trainable = persistent, watch_accessed_variables
        self._tape = native.Tape()
        # By each variable's identity: the variable, and the ids of the values that it has had.
        self._variables: dict[int, tuple[KerasVariable, set[int]]] = {}
        self._is_running = self._is_used = False

    def __enter__(self) -> "GradientTape":
        if self._is_running:
            raise ValueError("This tape is already recording.")
        self._start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()

    def _start(self) -> None:
        self._tape.start()
        watchers.thread.tapes.append(self._tape)
        watchers.thread.of_variables.append(self._on_read)
        self._is_running = True

    def _stop(self) -> None:
        if self._is_running:
            self._is_running = False
            self._tape.stop()
            watchers.thread.tapes.remove(self._tape)
            watchers.thread.of_variables.remove(self._on_read)

    def _on_read(self, variable: KerasVariable, value: Tensor) -> None:
        if id(variable) in self._variables or (self._watches_trainable and variable.trainable):
            if value.dtype in FLOATS:
                self._variables.setdefault(id(variable), (variable, set()))[1].add(value._id)
                self._tape.watch(value._id)

    def watch(self, tensor: Any) -> None:
        """Makes sure that a tensor or variable, or each in a structure of them, can be a source."""
        for source in tree.flatten(tensor):
            if isinstance(source, KerasVariable):
                self._variables.setdefault(id(source), (source, set()))
                self._on_read(source, source._value)
            else:
                self._tape.watch(_checked(source, "watch")._id)

    def watched_variables(self) -> tuple[KerasVariable, ...]:
        """The variables that it watches, in the order of their first use."""
        return tuple(variable for variable, _ in self._variables.values())

    @contextlib.contextmanager
    def stop_recording(self) -> Iterator[None]:
        """Leaves the operations within this block off the tape."""
        if not self._is_running:
            raise RuntimeError("This tape is not recording.")
        self._tape.set_paused(True)
        watchers.thread.tapes.remove(self._tape)
        try:
            yield
        finally:
            watchers.thread.tapes.append(self._tape)
            self._tape.set_paused(False)

    def reset(self) -> None:
        """Forgets all that it has recorded."""
        was_running = self._is_running
        self._stop()
        self._tape, self._variables, self._is_used = native.Tape(), {}, False
        if was_running:
            self._start()

    def gradient(
        self, target: Any, sources: Any, output_gradients: Any = None, unconnected_gradients: Any = "none"
    ) -> Any:
        """The gradient of the sum of `target` for each of `sources`, in their structure.

        Args:
            target: A tensor, or a structure of them.
            sources: A tensor or variable, or a structure of them.
            output_gradients: A weight for each element of each target. By default, ones.
            unconnected_gradients: What a source gets if the target does not depend on it: `"none"` or `"zero"`.
        """
        self._use()
        targets = [_target(each) for each in tree.flatten(target)]
        weights = [None] * len(targets) if output_gradients is None else tree.flatten(output_gradients)
        seeds = [
            (y._id, native.broadcast_to(_beside(1 if weight is None else weight, y), y.shape))
            for y, weight in zip(targets, weights, strict=True)
            if y.dtype in FLOATS
        ]
        found = self._gradients(seeds, tree.flatten(sources), unconnected_gradients, self._persistent)
        return tree.pack_sequence_as(sources, found)

    def jacobian(self, target: Any, sources: Any, unconnected_gradients: Any = "none", **_: Any) -> Any:
        """For each source, the gradient of each element of `target`: its shape is the target's and then the source's.

        It takes one backward pass for each element.
        """
        self._use()
        y = _target(target)
        found = self._by_element(y, y.shape, tree.flatten(sources), unconnected_gradients)
        return tree.pack_sequence_as(sources, found)

    def batch_jacobian(self, target: Any, source: Any, unconnected_gradients: Any = "none", **_: Any) -> Tensor:
        """The Jacobian of each sample of `target` for the same sample of `source`, on which alone it must depend."""
        self._use()
        y = _target(target)
        if y.shape[:1] != tuple(source.shape[:1]) or y.ndim < 2:
            raise ValueError(f"The target {y.shape} and the source {source.shape} must be batches of one size.")
        (found,) = self._by_element(y, y.shape[1:], [source], "zero")
        assert found is not None
        return native.move_axis(found, y.ndim - 1, 0)

    def _by_element(
        self, y: Tensor, shape: tuple[int, ...], sources: list[Any], unconnected: Any
    ) -> list[Tensor | None]:
        positions = native.reshape(_beside(native.arange(math.prod(shape)), y, "int32"), shape)
        rows = []
        for element in range(positions.size):
            seed = native.broadcast_to(native.cast(native.equal(positions, element), y.dtype), y.shape)
            rows.append(self._gradients([(y._id, seed)], sources, unconnected, persistent=True))
        return [
            None if parts[0] is None else native.reshape(native.stack(parts, 0), shape + parts[0].shape)
            for parts in zip(*rows, strict=True)
        ]

    def _use(self) -> None:
        if self._is_used and not self._persistent:
            raise RuntimeError("A tape gives one set of gradients. For more, make it with `persistent=True`.")
        self._is_used = True
        if not self._persistent:
            self._stop()

    def _gradients(
        self, seeds: list[tuple[int, Tensor]], sources: list[Any], unconnected: Any, persistent: bool
    ) -> list[Any]:
        unconnected = getattr(unconnected, "value", unconnected)
        if unconnected not in ("none", "zero"):
            raise ValueError(f"`unconnected_gradients` must be 'none' or 'zero', not {unconnected!r}.")
        ids = [self._ids_of(source) for source in sources]
        seeds = [seed for seed in seeds if self._tape.tracks(seed[0])]
        found = iter(self._tape.gradients(seeds, [each for some in ids for each in some], persistent))
        gradients = []
        for source, some in zip(sources, ids, strict=True):
            parts = [part for _ in some if (part := next(found)) is not None]
            if not parts and unconnected == "zero":
                parts = [native.full(source.shape, 0, tensor_dtype(source.dtype))]
            gradients.append(functools.reduce(native.add, parts) if parts else None)
        return gradients

    def _ids_of(self, source: Any) -> list[int]:
        if isinstance(source, KerasVariable):
            return sorted(self._variables[id(source)][1]) if id(source) in self._variables else []
        return [_checked(source, "gradient")._id]


class TapeOfWeights(GradientTape):
    """One that will be asked only about weights, so that the values in between need no gradients of their own."""

    def _start(self) -> None:
        super()._start()
        watchers.thread.tape_of_weights = self._tape

    def _stop(self) -> None:
        super()._stop()
        watchers.thread.tape_of_weights = None


def _checked(x: Any, method: str) -> Tensor:
    if type(x) is not Tensor:
        kind = f"{type(x).__module__}.{type(x).__name__}"
        raise TypeError(
            f"`GradientTape.{method}` takes Keras's tensors and variables, not a {kind}. Make it with `keras.ops` or "
            "`keras.Variable`, or convert it with `keras.ops.convert_to_tensor` before it is used."
        )
    return x


def _target(x: Any) -> Tensor:
    return x.value if isinstance(x, KerasVariable) else _checked(x, "gradient")


def _beside(value: Any, like: Tensor, dtype: str | None = None) -> Tensor:
    return native.to_device(convert_to_tensor(value, dtype or like.dtype), like.device)
