"""Serves `model.export(path, format="onnx")`."""

import functools
import os
from collections.abc import Callable
from typing import Any

from keras.src import tree
from keras.src.utils import io_utils

from keras_tinsmith.src.convert import convert_to_tensor, tensor_dtype
from keras_tinsmith.src.devices import on_device
from keras_tinsmith.src.distributed import world
from tinsmith import Device, Tensor
from tinsmith import _native as native


def with_onnx(export: Callable[..., None]) -> Callable[..., None]:
    """Keras's `Model.export` refuses every format on a back end that is not its own, and has no hook for one."""

    @functools.wraps(export)
    def method(
        model: Any,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: Any = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> None:
        if format != "onnx":
            try:
                return export(model, filepath, format, verbose, input_signature, **kwargs)
            except Exception as error:
                error.add_note(
                    "On Tinsmith, `export` writes `format='onnx'`. For another format, save the model as a `.keras` "
                    "file and export that on a back end that has it."
                )
                raise
        if kwargs:
            raise TypeError(f"On Tinsmith, `export` takes no argument {next(iter(kwargs))!r}.")
        if world.is_first():
            _write(model, filepath, input_signature)
            if verbose is None or verbose:
                io_utils.print_msg(f"Saved artifact at '{filepath}'.")

    return method


def _write(model: Any, path: str | os.PathLike[str], signature: Any) -> None:
    from keras.src.export.export_utils import get_input_signature  # It imports the models, which import this.

    signature = list(get_input_signature(model) if signature is None else signature)
    specs = tree.flatten(signature)
    shapes: list[Any] = [tuple(spec.shape) for spec in specs]
    if not all(shapes) or len({shape[0] for shape in shapes}) != 1:
        raise ValueError(f"Each input must begin with the same batch axis, but their shapes are {shapes}.")
    inputs = [
        (getattr(spec, "name", None) or f"input_{at}", shape[1:], tensor_dtype(spec.dtype))
        for at, (spec, shape) in enumerate(zip(specs, shapes, strict=True))
    ]

    def call(tensors: list[Tensor]) -> list[Tensor]:
        options = {"training": False} if model._call_has_training_arg else {}
        outputs = model(*tree.pack_sequence_as(signature, tensors), **options)
        return [convert_to_tensor(y) for y in tree.flatten(outputs) if y is not None]

    names = list(getattr(model, "output_names", ()))
    are_usable = names and len({*names, *(name for name, _, _ in inputs)}) == len(names) + len(inputs)
    weights = [(v.path, v._cell) for v in model.weights]
    with on_device(native.named_device() or next((cell.device for _, cell in weights), Device("cpu"))):
        native.export_onnx(path, model.name, call, weights, inputs, names if are_usable else None, shapes[0][0])
