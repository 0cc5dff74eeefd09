"""What `generate`, `embed` and `finetune` share."""

import sys
import warnings
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Literal, TypeAlias, TypeVar

Folder: TypeAlias = str | PathLike[str]
Bits: TypeAlias = Literal[4, 8]
Floats: TypeAlias = Literal["f32", "f16", "bf16"]
Item = TypeVar("Item")


def listed(name: str, items: Iterable[Item]) -> list[Item]:
    """A string, a dictionary or a data frame would be taken apart into its letters or its keys."""
    if isinstance(items, str | bytes | Mapping) or hasattr(items, "columns"):
        raise TypeError(f"{name} must be a list, not a {type(items).__name__}")
    return list(items)


def strings(name: str, texts: Iterable[object]) -> list[str]:
    checked = []
    for at, text in enumerate(listed(name, texts)):
        if not isinstance(text, str):
            raise TypeError(f"{name}[{at}] must be a string, not {text!r}")
        checked.append(text)
    return checked


def anchored(model: Folder) -> Folder:
    """A path that leads to the same place from any working folder. A Hugging Face name stays as it is."""
    return str(Path(model).absolute()) if Path(model).exists() else model


def require_at_least(least: int, **counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < least:
            raise ValueError(f"{name} must be at least {least}, not {count}")


def warn(message: str) -> None:
    """The native module's notes, shown at the first line that is not this package's."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
