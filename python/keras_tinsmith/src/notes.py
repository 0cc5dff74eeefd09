"""Finding the user's own line, and telling them about it."""

import functools
import os
import sys
import sysconfig
import warnings
from collections.abc import Iterable
from traceback import walk_stack
from types import FrameType
from typing import NamedTuple


class TinsmithWarning(UserWarning):
    """The results are right, but something is slower than it could be, or may not be what was meant."""


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


class CannotRecord(BaseException):
    """Ends the recording of a step. It is no `Exception`, so that a layer's own handlers let it through."""

    def __init__(self, reason: str, may_pass: bool = False) -> None:
        super().__init__(reason)
        self.reason, self.may_pass, self.line = reason, may_pass, users_line()


_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Keras may be anywhere on the path, as after `pip install --target`.
_FOLDERS = [*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), *sys.modules["keras"].__path__]
_LIBRARIES = tuple(folder + os.sep for folder in _FOLDERS)


@functools.lru_cache(4096)
def is_users_file(file: str) -> bool:
    """Whether it belongs neither to Python, nor to an installed package, nor to this one."""
    return not file.startswith((*_LIBRARIES, _PACKAGE, "<frozen")) and "-packages" + os.sep not in file


def users_line(frames: Iterable[tuple[FrameType, int]] | None = None) -> Line | None:
    """The first of the frames that is in the user's own code. By default they are the stack's, from the innermost."""
    for frame, number in walk_stack(sys._getframe()) if frames is None else frames:
        if is_users_file(frame.f_code.co_filename):
            return Line(frame.f_code.co_filename, number)
    return None


def stock_caller() -> str | None:
    """The innermost of Keras's preprocessing layers and metrics that is running, unless it has called the user."""
    for frame, _ in walk_stack(sys._getframe()):
        if is_users_file(frame.f_code.co_filename):
            break
        module = frame.f_globals.get("__name__", "")
        if module.startswith(("keras.src.layers.preprocessing.", "keras.src.metrics.")) and "self" in frame.f_locals:
            return type(frame.f_locals["self"]).__name__
    return None


def note(message: str, line: Line | None) -> None:
    warnings.warn_explicit(message, TinsmithWarning, *(line or Line("keras_tinsmith", 0)))
