"""Takes the tensors out of nested arguments or results, and puts others in their places."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from keras.src.utils.tracking import TrackedDict, TrackedList

from tinsmith import Tensor

# Hashable, and equal for values that differ only in their tensors' elements. The first item is the value's type.
Outline = tuple[Any, ...]

_PLAIN = (type(None), bool, int, str)
_UNTRACKED: dict[type, type] = {TrackedDict: dict, TrackedList: list}


class Opaque:
    """Any other object, which compares by identity."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Opaque) and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)


def split(value: Any, tensors: list[Tensor], others: list[Any]) -> Outline:
    """Adds the value's tensors to `tensors`, and its opaque objects to `others`."""
    kind = type(value)
    if kind is Tensor:
        tensors.append(value)
        mask = getattr(value, "_keras_mask", None)
        return kind, value.shape, value.dtype, None if mask is None else split(mask, tensors, others)
    kind = _UNTRACKED.get(kind, kind)
    if kind is tuple or kind is list or (isinstance(value, tuple) and hasattr(value, "_fields")):
        return kind, *[split(item, tensors, others) for item in value]
    if kind is dict or kind is OrderedDict:
        return kind, tuple(value), *[split(item, tensors, others) for item in value.values()]
    if kind in _PLAIN:
        return kind, value
    if kind is float:
        # A NaN equals itself, and zero has a sign.
        return kind, value.hex()
    others.append(value)
    return Opaque, Opaque(value)


def join(outline: Outline, tensors: Iterator[Tensor]) -> Any:
    kind = outline[0]
    if kind is Tensor:
        tensor = next(tensors)
        if outline[3] is not None:
            tensor._keras_mask = join(outline[3], tensors)
        return tensor
    if kind is dict or kind is OrderedDict:
        return kind(zip(outline[1], [join(item, tensors) for item in outline[2:]], strict=True))
    if kind in _PLAIN:
        return outline[1]
    if kind is float:
        return float.fromhex(outline[1])
    if kind is Opaque:
        return outline[1].value
    items = [join(item, tensors) for item in outline[1:]]
    return kind(items) if kind is tuple or kind is list else kind(*items)


def is_only_tensors(value: Any) -> bool:
    """Whether it is a tensor, or a list, tuple or dictionary of them."""
    kind = _UNTRACKED.get(type(value), type(value))
    if kind in (tuple, list, dict):
        return len(value) > 0 and all(map(is_only_tensors, value.values() if kind is dict else value))
    return kind is Tensor
