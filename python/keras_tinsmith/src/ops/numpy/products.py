"""Products of matrices and tensors. Those of integers are exact."""

import functools
import math
from typing import Any

from keras_tinsmith.src.convert import FLOATS, as_axes, as_float, as_ints, cast, convert_to_tensor, promote
from keras_tinsmith.src.ops.numpy.arithmetic import multiply
from keras_tinsmith.src.ops.numpy.operands import along
from tinsmith import Tensor
from tinsmith import _native as native

# A sum of this many products of `int8`s is at most 2²⁴, and so is exact in a `float32`.
_EXACT_TERMS = 1024


def matmul(x1: Any, x2: Any) -> Tensor:
    a, b = convert_to_tensor(x1), convert_to_tensor(x2)
    if a.dtype in FLOATS and b.dtype in FLOATS:
        if a.dtype == b.dtype and a.ndim > 2 and a.shape[-2] == 1 and b.shape == (*a.shape[:-2], a.shape[-1], 1):
            # A batch of dot products, as the layer `Dot` makes, would leave a matrix product's tiles nearly empty.
            terms = native.multiply(cast(a, "float32"), native.reshape(b, a.shape))
            return cast(native.sum(terms, [a.ndim - 1], True), a.dtype)
        return native.matmul(a, b)
    if a.dtype in FLOATS or b.dtype in FLOATS:
        return native.matmul(*promote(a, b))
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"`matmul` cannot multiply the shapes {a.shape} and {b.shape}.")
    if b.ndim <= 2:
        return einsum("...j,j->..." if b.ndim == 1 else "...j,jk->...k", a, b)
    return einsum("j,...jk->...k" if a.ndim == 1 else "...ij,...jk->...ik", a, b)


def einsum(subscripts: str, *operands: Any, **kwargs: Any) -> Tensor:
    tensors = [convert_to_tensor(x) for x in operands]
    dtypes = {x.dtype for x in tensors}
    if dtypes == {"int8"}:
        return _einsum_of_bytes(subscripts.replace(" ", ""), tensors)
    if len(dtypes) > 1:
        tensors = promote(*tensors)
    return cast(native.einsum(subscripts, tensors), tensors[0].dtype)


def _einsum_of_bytes(equation: str, tensors: list[Tensor]) -> Tensor:
    """As `int32`. The product of a quantized layer runs on the fast kernels of floats, in parts that are exact."""
    summed = sorted(_summed_axes(equation, tensors), key=lambda axes: tensors[0].shape[axes[0]])
    lengths = [tensors[0].shape[ours] for ours, _ in summed]
    if not lengths or 0 in lengths or math.prod(lengths[:-1]) > _EXACT_TERMS:
        return native.einsum(equation, [cast(x, "int32") for x in tensors])
    step, parts = _EXACT_TERMS // math.prod(lengths[:-1]), []
    for start in range(0, lengths[-1], step):
        stop = min(start + step, lengths[-1])
        cuts = [native.slice(x, axis, start, stop, 1) for x, axis in zip(tensors, summed[-1], strict=True)]
        parts.append(cast(native.einsum(equation, [cast(x, "float32") for x in cuts]), "int32"))
    return functools.reduce(native.add, parts)


def _summed_axes(equation: str, tensors: list[Tensor]) -> list[tuple[int, int]]:
    """The pairs of axes along which two tensors are summed. There are none unless that is all the summing there is."""
    left, arrow, output = equation.partition("->")
    terms = left.split(",")
    if not arrow or len(terms) != 2 or len(tensors) != 2 or ("..." in left and "..." not in output):
        return []
    labels = [term.replace("...", "." * (x.ndim + 3 - len(term))) for term, x in zip(terms, tensors, strict=True)]
    if [len(term) for term in labels] != [x.ndim for x in tensors]:
        return []
    (ours, theirs), (a, b) = labels, tensors
    summed = sorted(set(ours + theirs) - set(output))
    if any(ours.count(label) != 1 or theirs.count(label) != 1 for label in summed):
        return []
    pairs = [(ours.index(label), theirs.index(label)) for label in summed]
    return pairs if all(a.shape[one] == b.shape[other] for one, other in pairs) else []


def tensordot(x1: Any, x2: Any, axes: Any = 2) -> Tensor:
    a, b = promote(x1, x2)
    if isinstance(axes, list | tuple):
        ours, theirs = map(as_ints, axes)
    else:
        (count,) = as_ints(axes)
        ours, theirs = tuple(range(-count, 0)), tuple(range(count))
    return cast(native.tensordot(a, b, ours, theirs), a.dtype)


def dot(x1: Any, x2: Any) -> Tensor:
    a, b = promote(x1, x2)
    if not a.ndim or not b.ndim:
        return multiply(a, b)
    return native.matmul(a, b) if b.ndim <= 2 and a.dtype in FLOATS else tensordot(a, b, (-1, -min(b.ndim, 2)))


def inner(x1: Any, x2: Any) -> Tensor:
    a, b = promote(x1, x2)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else multiply(a, b)


def vdot(x1: Any, x2: Any) -> Tensor:
    return inner(along(x1, None)[0], along(x2, None)[0])


def outer(x1: Any, x2: Any) -> Tensor:
    return multiply(native.expand_dims(along(x1, None)[0], 1), along(x2, None)[0])


def kron(x1: Any, x2: Any) -> Tensor:
    a, b = promote(x1, x2)
    rank = max(a.ndim, b.ndim)
    ours, theirs = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    a = native.reshape(a, [size for length in ours for size in (length, 1)])
    b = native.reshape(b, [size for length in theirs for size in (1, length)])
    return native.reshape(multiply(a, b), [one * other for one, other in zip(ours, theirs, strict=True)])


def cross(x1: Any, x2: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Tensor:
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = promote(x1, x2)
    sizes = x.shape[as_axes(axisa, x.ndim)[0]], y.shape[as_axes(axisb, y.ndim)[0]]
    if not set(sizes) <= {2, 3}:
        raise ValueError(f"Both input arrays must be (arrays of) 2 or 3-dimensional vectors, but have {sizes} parts.")
    zero = native.full((), 0, x.dtype)
    a, b = [*native.unstack(x, axisa), zero], [*native.unstack(y, axisb), zero]

    def part(i: int, j: int) -> Tensor:
        return native.subtract(native.multiply(a[i], b[j]), native.multiply(a[j], b[i]))

    return part(0, 1) if sizes == (2, 2) else native.stack([part(1, 2), part(2, 0), part(0, 1)], axisc)


def slogdet(x: Any) -> tuple[Tensor, Tensor]:
    return native.slogdet(as_float(x))
