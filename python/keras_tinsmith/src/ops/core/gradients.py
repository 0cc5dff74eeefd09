"""Gradients of functions, gradient rules of the user's own, and recomputation."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from keras.src import tree
from keras.src.backend.common import global_state
from keras.src.backend.common.backend_utils import standardize_argnums
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask
from keras.src.backend.common.stateless_scope import StatelessScope, get_stateless_scope
from keras.src.backend.common.variables import Variable as KerasVariable

from keras_tinsmith.src import watchers
from keras_tinsmith.src.convert import FLOATS, convert_to_tensor
from keras_tinsmith.src.tape import GradientTape
from tinsmith import Tensor
from tinsmith import _native as native


def grad(f: Callable[..., Any], argnums: int | tuple[int, ...] = 0) -> Callable[..., Any]:
    def gradient(*args: Any, **kwargs: Any) -> Any:
        given, positions = list(args), standardize_argnums(argnums, len(args))
        # A variable that `f` uses itself, as a model uses its weights, counts as the argument too.
        variables: dict[int, KerasVariable] = {}
        for position in positions:
            given[position] = tree.map_structure(lambda x: _source(x, variables), given[position])
        sources = [given[position] for position in positions]
        leaves = tree.flatten(sources)
        with GradientTape(watch_accessed_variables=False) as tape:
            tape.watch([leaves, list(variables.values())])
            result = convert_to_tensor(f(*given, **kwargs))
        of_leaves, of_variables = tape.gradient(result, [leaves, variables])
        found = []
        for leaf, first in zip(leaves, of_leaves, strict=True):
            parts = [part for part in (first, of_variables.get(leaf._id)) if part is not None]
            found.append(functools.reduce(native.add, parts) if parts else native.full(leaf.shape, 0, leaf.dtype))
        gradients = tree.pack_sequence_as(sources, found)
        return gradients[0] if isinstance(argnums, int) else tuple(gradients)

    return gradient


def _source(x: Any, variables: dict[int, KerasVariable]) -> Tensor:
    value = convert_to_tensor(x)
    if value.dtype not in FLOATS:
        raise TypeError(f"Only floats have gradients, and an argument of the shape {value.shape} holds {value.dtype}.")
    # Under a new id, so that the same tensor in `f`'s closure is not taken for the argument.
    source = native.alias(value)
    set_keras_mask(source, get_keras_mask(value))
    if isinstance(x, KerasVariable):
        variables[source._id] = x
    return source


def custom_gradient(fun: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(fun)
    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = tree.map_structure(lambda x: x.value if isinstance(x, KerasVariable) else x, (args, kwargs))
        used: dict[int, tuple[KerasVariable, Tensor]] = {}

        def on_read(variable: KerasVariable, value: Tensor) -> None:
            if watchers.needs_gradient(value):
                used[id(variable)] = variable, value

        with watchers.variable_reads(on_read):
            result, rule = fun(*args, **kwargs)
        if not watchers.thread.tapes:
            return result
        parameters = inspect.signature(rule).parameters
        if used and "variables" not in parameters:
            paths = [variable.path for variable, _ in used.values()]
            raise TypeError(
                f"A function with a custom gradient uses {paths}, which would get none. Pass them as arguments, "
                "or give the gradient function a `variables` argument and return their gradients second."
            )
        leaves = tree.flatten(args)
        inputs = leaves + [value for _, value in used.values()]

        def backward(upstream: list[Tensor]) -> list[Tensor | None]:
            extra = {"variables": [variable for variable, _ in used.values()]} if used else {}
            packed = tree.pack_sequence_as(result, upstream)
            # `rule(*args, upstream)` is PyTorch's form.
            wants_args = getattr(parameters.get("upstream"), "kind", None) is inspect.Parameter.KEYWORD_ONLY
            if wants_args:
                found = rule(*args, upstream=packed, **extra)
            else:
                found = rule(*packed, **extra) if _takes(parameters, packed) else rule(packed, **extra)
            return _fitted(found, inputs)

        outputs = [convert_to_tensor(y) for y in tree.flatten(result)]
        attached = native.attach_gradient([x for x in inputs if type(x) is Tensor], outputs, backward)
        return tree.pack_sequence_as(result, attached)

    return call


def _takes(parameters: Any, upstream: Any) -> bool:
    """Whether a rule takes one argument for each output, as in TensorFlow, and not their structure, as in JAX."""
    return isinstance(upstream, tuple | list) and len([name for name in parameters if name != "variables"]) > 1


def _fitted(found: Any, inputs: list[Any]) -> list[Tensor | None]:
    """A rule's answer as one gradient for each input that is a tensor."""
    gradients = tree.flatten(found)
    tensors = [x for x in inputs if type(x) is Tensor]
    if len(gradients) == len(inputs):
        gradients = [gradient for gradient, x in zip(gradients, inputs, strict=True) if type(x) is Tensor]
    if len(gradients) != len(tensors):
        raise ValueError(f"A custom gradient must give one for each of its {len(inputs)} inputs, not {len(gradients)}.")
    return [
        None if gradient is None or x.dtype not in FLOATS else convert_to_tensor(gradient, x.dtype)
        for gradient, x in zip(gradients, tensors, strict=True)
    ]


def remat(f: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(f)
    def call(*args: Any, **kwargs: Any) -> Any:
        tapes = watchers.thread.tapes
        # An outer tape would keep the values all the same.
        if len(tapes) != 1:
            return f(*args, **kwargs)
        tape, outer = tapes[0], get_stateless_scope()
        values = dict(outer.state_mapping) if outer else {}
        scopes = {
            name: copy.copy(global_state.get_global_attribute(name)) for name in ("autocast_scope", "current_call_ctx")
        }

        def on_read(variable: KerasVariable, value: Tensor) -> None:
            values.setdefault(id(variable), value)

        def again() -> None:
            # Variables, seeds among them, hold what they held then, and what is assigned to them is dropped.
            with watchers.in_remat(), _keras_state(scopes), StatelessScope() as scope:
                scope.state_mapping.update(values)
                f(*args, **kwargs)

        start = tape.position()
        with watchers.in_remat(), watchers.variable_reads(on_read):
            result = f(*args, **kwargs)
        tape.recompute_from(start, again)
        return result

    return call


@contextlib.contextmanager
def _keras_state(values: dict[str, Any]) -> Iterator[None]:
    outer = {name: global_state.get_global_attribute(name) for name in values}
    try:
        for name, value in values.items():
            global_state.set_global_attribute(name, copy.copy(value))
        yield
    finally:
        for name, value in outer.items():
            global_state.set_global_attribute(name, value)
