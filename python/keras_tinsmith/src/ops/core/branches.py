"""Branches. Eager code reads the predicate; a recording or an export computes both sides and selects on the device."""

from collections.abc import Callable, Sequence
from typing import Any

from keras.src import tree
from keras.src.backend.common.stateless_scope import get_stateless_scope
from keras.src.backend.common.symbolic_scope import in_symbolic_scope
from keras.src.backend.common.variables import Variable as KerasVariable

from keras_tinsmith.src import watchers
from keras_tinsmith.src.convert import convert_to_tensor
from keras_tinsmith.src.notes import CannotRecord
from tinsmith import Tensor
from tinsmith import _native as native


def _stays_on_device(x: Tensor) -> bool:
    return x._constant is None and (native.is_capturing() or native.is_exporting())


def cond(pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    predicate = native.reshape(convert_to_tensor(pred, "bool"), ())
    if in_symbolic_scope() and predicate._constant is None:
        return true_fn()
    if not _stays_on_device(predicate):
        return true_fn() if predicate else false_fn()

    structures = []

    def branch(function: Callable[[], Any]) -> list[Tensor]:
        scope = get_stateless_scope()
        before = dict(scope.state_mapping) if scope else {}
        with watchers.thread.around_branch():
            result = function()
        leaves = tree.flatten(result)
        structures.append((result, [leaf is None for leaf in leaves]))
        if scope and any(before.get(key) is not value for key, value in scope.state_mapping.items()):
            raise _refusal("a branch of `cond` assigns a variable within a `StatelessScope`. Return the value instead")
        if not all(leaf is None or isinstance(leaf, Tensor | KerasVariable | int | float) for leaf in leaves):
            raise _refusal("a branch of `cond` returns something that is not a tensor")
        if structures[0][1] != structures[-1][1]:
            raise _refusal("the branches of `cond` return different structures. Return the same from both")
        return [convert_to_tensor(leaf) for leaf in leaves if leaf is not None]

    chosen = iter(native.cond(predicate, lambda: branch(true_fn), lambda: branch(false_fn)))
    result, are_none = structures[0]
    return tree.pack_sequence_as(result, [None if is_none else next(chosen) for is_none in are_none])


def _refusal(reason: str) -> BaseException:
    return CannotRecord(reason) if native.is_capturing() else ValueError(f"This cannot be exported: {reason}.")


def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    index = native.clip(convert_to_tensor(index, "int32"), 0, len(branches) - 1)
    if not (_stays_on_device(index) or in_symbolic_scope()):
        return branches[int(index)](*operands)
    if len(branches) == 1:
        return branches[0](*operands)
    return cond(
        native.equal(index, 0), lambda: branches[0](*operands), lambda: switch(index - 1, branches[1:], *operands)
    )
