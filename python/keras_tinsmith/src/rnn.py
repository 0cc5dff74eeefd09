"""Recurrent layers: the loop over any cell, and the engine's own LSTM and GRU.

Keras takes `NotImplementedError` from a fused layer as a request for the general loop.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from keras.src import tree

from keras_tinsmith.src.convert import convert_to_tensor
from keras_tinsmith.src.name_scope import current_layer
from tinsmith import Tensor
from tinsmith import _native as native


def rnn(
    step_function: Callable[[Any, Any], tuple[Any, Any]],
    inputs: Any,
    initial_states: Any,
    go_backwards: bool = False,
    mask: Any = None,
    constants: Sequence[Any] | None = None,
    unroll: bool = False,
    input_length: int | None = None,
    time_major: bool = False,
    zero_output_for_mask: bool = False,
    return_all_outputs: bool = True,
) -> tuple[Any, Any, Any]:
    """The last output, the outputs in the order in which they were made, and the last states."""
    if not unroll and (fused := _with_recurrent_dropout(step_function, inputs, initial_states, mask)):
        return fused
    time = 0 if time_major else 1
    steps = list(zip(*(native.unstack(convert_to_tensor(x), time) for x in tree.flatten(inputs)), strict=True))
    if not steps:
        raise ValueError("A recurrent layer needs at least one time step.")
    live = None if mask is None else native.unstack(_steps_mask(mask), time)
    states = tree.map_structure(convert_to_tensor, initial_states)
    outputs: list[Any] = []
    for step in reversed(range(len(steps))) if go_backwards else range(len(steps)):
        given = (*states, *constants) if constants else states
        output, new_states = step_function(tree.pack_sequence_as(inputs, steps[step]), given)
        if live is not None:
            old, new, parts = tree.flatten(states), tree.flatten(new_states), tree.flatten(output)
            if zero_output_for_mask or (unroll and not outputs):
                before = [0] * len(parts)
            elif outputs:
                before = tree.flatten(outputs[-1])
            else:
                # Before the first step, an output that is also a state has that state's value.
                states_before = dict(zip(map(id, new), old, strict=True))
                before = [states_before.get(id(part), 0) for part in parts]
            output = tree.pack_sequence_as(output, _where_live(live[step], parts, before))
            new_states = tree.pack_sequence_as(new_states, _where_live(live[step], new, old))
        if not return_all_outputs:
            outputs.clear()
        outputs.append(output)
        states = new_states
    return outputs[-1], tree.map_structure(lambda *parts: native.stack(parts, time), *outputs), states


def _with_recurrent_dropout(step: Any, inputs: Any, states: Any, mask: Any) -> tuple[Any, Any, Any] | None:
    """Keras keeps such an LSTM or GRU from the fused layers, which can take its masks all the same."""
    from keras.src import layers

    if getattr(step, "__code__", None) not in layers.RNN.inner_loop.__code__.co_consts or not inspect.isfunction(step):
        return None
    seen = inspect.getclosurevars(step).nonlocals
    layer, is_training = seen["self"], seen["cell_kwargs"].get("training")
    cell = layer.cell
    if type(cell) not in (layers.LSTMCell, layers.GRUCell) or not cell.recurrent_dropout or cell.implementation != 1:
        return None
    states = tree.flatten(states)
    of_input = cell.get_dropout_mask(inputs[:, 0]) if is_training and 0 < cell.dropout < 1 else []
    of_state = cell.get_recurrent_dropout_mask(states[0]) if is_training and cell.recurrent_dropout < 1 else []
    try:
        return _fused(
            inputs,
            states,
            mask,
            (cell.kernel, cell.recurrent_kernel, cell.bias),
            (cell.activation, cell.recurrent_activation),
            layer.return_sequences,
            layer.go_backwards,
            unroll=False,
            reset_after=getattr(cell, "reset_after", False),
            dropout=([native.expand_dims(each, 1) for each in of_input], of_state),
        )
    except NotImplementedError:
        return None


def _steps_mask(mask: Any) -> Tensor:
    """Bools with only the axes of batch and time. Of several inputs' masks, the first counts."""
    mask = convert_to_tensor(next(each for each in tree.flatten(mask) if each is not None), "bool")
    return mask if mask.ndim == 2 else native.any(mask, tuple(range(2, mask.ndim)), False)


def _where_live(live: Tensor, new: list[Tensor], old: list[Any]) -> list[Tensor]:
    return [
        native.select(native.reshape(live, (live.size, *[1] * (part.ndim - 1))), part, before)
        for part, before in zip(new, old, strict=True)
    ]


def _fused(
    inputs: Any,
    states: list[Any],
    mask: Any,
    weights: tuple[Any, Any, Any],
    functions: tuple[Any, Any],
    return_sequences: bool,
    go_backwards: bool,
    unroll: bool,
    reset_after: bool = False,
    dropout: tuple[Sequence[Tensor], Sequence[Tensor]] = ((), ()),
) -> tuple[Tensor, Tensor, list[Tensor]]:
    from keras.src import activations, ops

    if functions[0] not in (activations.tanh, ops.tanh) or functions[1] not in (activations.sigmoid, ops.sigmoid):
        raise NotImplementedError
    zero_output_for_mask = False
    if mask is not None:
        # Only the layer knows what a masked step gives, and it has no scope if its `call` was called directly.
        layer = current_layer()
        if unroll or getattr(getattr(layer, "cell", None), "recurrent_kernel", None) is not weights[1]:
            raise NotImplementedError
        mask, zero_output_for_mask = _steps_mask(mask), bool(layer.zero_output_for_mask)
    kernel = convert_to_tensor(weights[0])
    x, recurrent_kernel, *states = (convert_to_tensor(each, kernel.dtype) for each in (inputs, weights[1], *states))
    bias = None if weights[2] is None else convert_to_tensor(weights[2], kernel.dtype)
    options: native.RecurrentOptions = {
        "return_sequences": bool(return_sequences),
        "go_backwards": bool(go_backwards),
        "zero_output_for_mask": zero_output_for_mask,
        "reset_after": bool(reset_after),
    }
    y, states = native.recur(x, (kernel, recurrent_kernel, bias), states, mask, dropout, options)
    return (native.index(y, 1, -1), y, states) if return_sequences else (y, native.expand_dims(y, 1), states)


def lstm(
    inputs: Any,
    initial_state_h: Any,
    initial_state_c: Any,
    mask: Any,
    kernel: Any,
    recurrent_kernel: Any,
    bias: Any,
    activation: Any,
    recurrent_activation: Any,
    return_sequences: bool = False,
    go_backwards: bool = False,
    unroll: bool = False,
) -> tuple[Tensor, Tensor, list[Tensor]]:
    states, weights = [initial_state_h, initial_state_c], (kernel, recurrent_kernel, bias)
    functions = activation, recurrent_activation
    return _fused(inputs, states, mask, weights, functions, return_sequences, go_backwards, unroll)


def gru(
    inputs: Any,
    initial_state: Any,
    mask: Any,
    kernel: Any,
    recurrent_kernel: Any,
    bias: Any,
    activation: Any,
    recurrent_activation: Any,
    return_sequences: bool = False,
    go_backwards: bool = False,
    unroll: bool = False,
    reset_after: bool = True,
) -> tuple[Tensor, Tensor, list[Tensor]]:
    weights, functions = (kernel, recurrent_kernel, bias), (activation, recurrent_activation)
    return _fused(
        inputs, [initial_state], mask, weights, functions, return_sequences, go_backwards, unroll, reset_after
    )


def bidirectional_lstm(*args: Any, **kwargs: Any) -> NoReturn:
    """Keras then calls each direction, which is fused."""
    raise NotImplementedError


bidirectional_gru = bidirectional_lstm


def cudnn_ok(*args: Any, **kwargs: Any) -> bool:
    return False
