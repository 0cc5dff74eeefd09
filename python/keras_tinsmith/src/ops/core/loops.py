"""Loops. They run in Python, so a recording holds each turn of them."""

import operator
from collections.abc import Callable
from typing import Any

from keras.src import tree
from keras.src.backend.common.backend_utils import empty_scan_ys_spec
from keras.src.backend.common.symbolic_scope import in_symbolic_scope

from keras_tinsmith.src.convert import convert_to_tensor, tensor_dtype
from keras_tinsmith.src.symbolic import compute_output_spec
from tinsmith import Tensor
from tinsmith import _native as native


def _tensors(structure: Any) -> Any:
    return tree.map_structure(convert_to_tensor, structure, none_is_leaf=False)


def _rows(structure: Any) -> list[Any]:
    """One structure for each row of the tensors in a structure."""
    columns = [native.unstack(x, 0) for x in tree.flatten(structure)]
    if len({len(column) for column in columns}) != 1:
        raise ValueError(f"All must have the same first dimension, not {[len(column) for column in columns]}.")
    return [tree.pack_sequence_as(structure, list(row)) for row in zip(*columns, strict=True)]


def _stacked(rows: list[Any]) -> Any:
    return tree.map_structure(lambda *parts: None if parts[0] is None else convert_to_tensor(parts), *rows)


def fori_loop(lower: Any, upper: Any, body_fun: Callable[[int, Any], Any], init_val: Any) -> Any:
    for turn in range(operator.index(lower), operator.index(upper)):
        init_val = body_fun(turn, init_val)
    return init_val


def while_loop(
    cond: Callable[..., Any], body: Callable[..., Any], loop_vars: Any, maximum_iterations: Any = None
) -> Any:
    is_sequence = isinstance(loop_vars, tuple | list)
    state, turns = _tensors(tuple(loop_vars) if is_sequence else (loop_vars,)), 0
    while maximum_iterations is None or turns < maximum_iterations:
        goes_on = convert_to_tensor(cond(*state))
        # A loop keeps its shapes, so where only those are wanted one turn is enough.
        if turns > 0 if in_symbolic_scope() else not goes_on:
            break
        result = body(*state)
        is_whole_state = is_sequence and isinstance(result, tuple | list)
        state, turns = _tensors(tuple(result) if is_whole_state else (result,)), turns + 1
    return state if is_sequence else state[0]


def scan(
    f: Callable[[Any, Any], Any], init: Any, xs: Any = None, length: Any = None, reverse: bool = False, unroll: Any = 1
) -> Any:
    if not callable(f):
        raise TypeError(f"`f` should be a callable. Received: f={f}")
    if not isinstance(unroll, bool) and not (isinstance(unroll, int) and unroll >= 1):
        raise ValueError(f"`unroll` must be an positive integer or boolean. Received: unroll={unroll}")
    if xs is None and length is None:
        raise ValueError("Got no `xs` to scan over and `length` not provided.")
    carry, xs = _tensors(init), _tensors(xs)
    rows = _rows(xs) if tree.flatten(xs) and xs is not None else [xs] * int(length)
    if length is not None and int(length) != len(rows):
        raise ValueError(f"`length` is {length}, but `xs` has {len(rows)} rows.")
    if not rows:
        specs = empty_scan_ys_spec(compute_output_spec, f, carry, xs)
        empty = tree.map_structure(
            lambda y: native.full((0, *y.shape), 0, tensor_dtype(y.dtype)), specs, none_is_leaf=False
        )
        return carry, empty
    ys = []
    for row in reversed(rows) if reverse else rows:
        carry, y = f(carry, row)
        ys.append(y)
    return carry, _stacked(ys[::-1] if reverse else ys)


def map(f: Callable[[Any], Any], xs: Any) -> Any:
    return scan(lambda carry, x: (carry, f(x)), (), xs)[1]


def vectorized_map(function: Callable[[Any], Any], elements: Any) -> Any:
    if not tree.flatten(elements):
        raise ValueError(f"`elements` cannot be empty. Received: elements={elements}")
    return map(function, elements)


def associative_scan(f: Callable[[Any, Any], Any], elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    """Combines neighbours in pairs, scans those, and fills in between: twice a loop's work, in log n turns."""
    if not callable(f):
        raise TypeError(f"`f` should be a callable. Received: f={f}")
    leaves = [convert_to_tensor(x) for x in tree.flatten(elems)]
    if len({x.shape[axis] for x in leaves}) != 1:
        shapes = [x.shape for x in leaves]
        raise ValueError(f"Array inputs to associative_scan must have the same first dimension. (saw: {shapes})")

    def combine(left: list[Tensor], right: list[Tensor]) -> list[Tensor]:
        return tree.flatten(_tensors(f(tree.pack_sequence_as(elems, left), tree.pack_sequence_as(elems, right))))

    def part(xs: list[Tensor], start: int, stop: int, step: int = 1) -> list[Tensor]:
        return [native.slice(x, axis, start, stop, step) for x in xs]

    def prefixes(xs: list[Tensor]) -> list[Tensor]:
        count = xs[0].shape[axis]
        if count < 2:
            return xs
        odd = prefixes(combine(part(xs, 0, count - 1, 2), part(xs, 1, count, 2)))
        pieces = [part(xs, 0, 1), odd]
        if count > 2:
            pieces.insert(1, combine(part(odd, 0, (count - 1) // 2), part(xs, 2, count, 2)))
        # The even places come first in the join.
        places = native.arange(count)
        order = native.add(
            native.floor_divide(places, 2), native.multiply(native.remainder(places, 2), (count + 1) // 2)
        )
        return [native.gather(native.concat(parts, axis), order, axis) for parts in zip(*pieces, strict=True)]

    def turned(xs: list[Tensor]) -> list[Tensor]:
        return [native.flip(x, axis) for x in xs] if reverse else xs

    return tree.pack_sequence_as(elems, turned(prefixes(turned(leaves))))
