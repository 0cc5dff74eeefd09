"""Derivatives along a direction, from two backward passes."""

from collections.abc import Callable
from typing import Any

from keras.src import tree

from keras_tinsmith.src.convert import convert_to_tensor
from keras_tinsmith.src.tape import GradientTape
from tinsmith import _native as native


def jvp(fun: Callable[..., Any], primals: Any, tangents: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """A backward pass is linear in the gradients that it starts from, so its own backward pass runs forward."""
    # Under new ids, so that the same tensor in `fun`'s closure is not taken for the argument.
    inputs = [native.alias(convert_to_tensor(x)) for x in tree.flatten(primals)]
    directions = [convert_to_tensor(x) for x in tree.flatten(tangents)]
    if [x.shape for x in inputs] != [x.shape for x in directions]:
        raise ValueError("`primals` and `tangents` must have the same structure and shapes.")
    with GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(inputs)
        result = fun(*tree.pack_sequence_as(primals, inputs))
    result, *auxiliary = result if has_aux else (result,)
    outputs = [convert_to_tensor(y) for y in tree.flatten(result)]
    upstream = [native.full(y.shape, 0, y.dtype) for y in outputs]
    with GradientTape(watch_accessed_variables=False) as second:
        second.watch(upstream)
        gradients = tape.gradient(outputs, inputs, upstream, "zero")
    changes = second.gradient(gradients, upstream, directions, "zero")
    return (result, tree.pack_sequence_as(result, changes), *auxiliary)
