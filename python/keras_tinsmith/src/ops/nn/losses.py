"""Labels, and the measures of how far an output is from them."""

from typing import Any

from keras.src.backend import config
from keras.src.backend.common.backend_utils import canonicalize_axis

from keras_tinsmith.src.convert import FLOATS, as_float, convert_to_tensor, promote, tensor_dtype
from keras_tinsmith.src.ops.nn.activations import logits_behind
from tinsmith import Tensor
from tinsmith import _native as native

# The least log-probability. It is finite even as a half, so that a target of 0 cancels it.
_IMPOSSIBLE = -6e4


def _marks(x: Any, num_classes: int, axis: int, sparse: bool) -> Tensor:
    """Bools along a new axis. An index that is out of range marks nothing."""
    x = convert_to_tensor(x, sparse=sparse)
    axis = canonicalize_axis(axis, x.ndim + 1)
    classes = native.arange(num_classes)
    if axis != x.ndim:
        classes = native.reshape(classes, (num_classes, *[1] * (x.ndim - axis)))
    x = convert_to_tensor(x, "float32" if x.dtype in FLOATS else "int32")
    return native.equal(native.expand_dims(x, axis), classes)


def one_hot(x: Any, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False) -> Tensor:
    return convert_to_tensor(_marks(x, num_classes, axis, sparse), tensor_dtype(dtype))


def multi_hot(x: Any, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False) -> Tensor:
    marks = _marks(convert_to_tensor(x, "int32"), num_classes, axis, sparse)
    return convert_to_tensor(native.any(marks, [1 if marks.ndim > 2 else 0], False), tensor_dtype(dtype))


def _mismatch(rule: str, target: Tensor, output: Tensor) -> ValueError:
    return ValueError(
        f"Arguments `target` and `output` must {rule}. "
        f"Received: target.shape={target.shape}, output.shape={output.shape}"
    )


def _clipped(probabilities: Tensor) -> Tensor:
    return native.clip(probabilities, config.epsilon(), 1.0 - config.epsilon())


def categorical_crossentropy(target: Any, output: Any, from_logits: bool = False, axis: int = -1) -> Tensor:
    target, output = convert_to_tensor(target), as_float(output)
    if target.shape != output.shape:
        raise _mismatch("have the same shape", target, output)
    if not output.ndim:
        raise _mismatch("be at least rank 1", target, output)
    axis = canonicalize_axis(axis, output.ndim)
    if from_logits:
        logs = native.log_softmax(output, axis)
    elif (logits := logits_behind(output, "softmax", axis)) is not None:
        logs = native.maximum(native.log_softmax(convert_to_tensor(logits, output.dtype), axis), _IMPOSSIBLE)
    else:
        logs = native.log(_clipped(native.divide(output, native.sum(output, [axis], True))))
    return native.negative(native.sum(native.multiply(target, logs), [axis], False))


def sparse_categorical_crossentropy(target: Any, output: Any, from_logits: bool = False, axis: int = -1) -> Tensor:
    target, output = convert_to_tensor(target, "int32"), as_float(output)
    if not output.ndim:
        raise ValueError(f"Argument `output` must be at least rank 1. Received: output.shape={output.shape}")
    axis = canonicalize_axis(axis, output.ndim)
    if target.ndim == output.ndim and 1 in (target.shape[axis], target.shape[-1]):
        target = native.squeeze(target, axis if target.shape[axis] == 1 else -1)
    if target.shape != output.shape[:axis] + output.shape[axis + 1 :]:
        where = "up until the last dimension" if axis == target.ndim else f"apart from the classes' axis, {axis}"
        raise _mismatch(f"have the same shape {where}", target, output)
    logits = output if from_logits else logits_behind(output, "softmax", axis)
    if logits is not None:
        return native.sparse_cross_entropy(
            logits if axis == target.ndim else native.move_axis(logits, axis, -1), target
        )
    output = convert_to_tensor(output, "float32")
    chosen = native.squeeze(native.take_along_axis(output, native.expand_dims(target, axis), axis), axis)
    return native.negative(native.log(_clipped(native.divide(chosen, native.sum(output, [axis], False)))))


def binary_crossentropy(target: Any, output: Any, from_logits: bool = False) -> Tensor:
    output = as_float(output)
    target = convert_to_tensor(target, output.dtype)
    if target.shape != output.shape:
        raise _mismatch("have the same shape", target, output)
    logits = output if from_logits else logits_behind(output, "sigmoid")
    if logits is not None:
        # No term overflows or cancels another, and one branch serves both, so that the gradient at 0 is right too.
        logits = convert_to_tensor(logits, output.dtype)
        is_positive = native.greater(logits, 0.0)
        tail = native.log1p(native.exp(native.select(is_positive, native.negative(logits), logits)))
        return native.add(
            native.multiply(native.subtract(native.cast(is_positive, output.dtype), target), logits), tail
        )
    # As a half, 1 - epsilon would be 1.
    probabilities = _clipped(convert_to_tensor(output, "float32"))
    if_false = native.multiply(native.subtract(target, 1.0), native.log(native.subtract(1.0, probabilities)))
    return convert_to_tensor(
        native.subtract(if_false, native.multiply(target, native.log(probabilities))), output.dtype
    )


def psnr(x1: Any, x2: Any, max_val: Any) -> Tensor:
    x1, x2 = map(as_float, promote(x1, x2))
    if x1.shape != x2.shape:
        raise ValueError(f"Input shapes {x1.shape} and {x2.shape} must match for PSNR calculation.")
    error = native.mean(native.square(native.subtract(x1, x2)), tuple(range(x1.ndim)), False)
    peak = native.multiply(native.log10(convert_to_tensor(max_val, x1.dtype)), 20.0)
    return native.subtract(peak, native.multiply(native.log10(error), 10.0))
