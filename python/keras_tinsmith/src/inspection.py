"""The profiler and the check for NaN, as `with` blocks."""

import contextlib
import html
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

from keras_tinsmith.src import watchers
from tinsmith import _native as native


class Profile:
    """Which kernels ran for which layers, where the time and the memory went, and what to try. It prints as a table."""

    def __init__(self) -> None:
        self._finished: native.Report | None = None

    @property
    def _report(self) -> native.Report:
        if self._finished is None:
            raise RuntimeError("A profile is ready only when its `with` block has ended.")
        return self._finished

    def to_dict(self) -> dict[str, Any]:
        """What `write` puts in `profile.json`."""
        return json.loads(self._report.json())

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Writes `profile.json`, `trace.json` for Perfetto, and `report.html` into a folder, made if need be."""
        self._report.write(folder)

    def __repr__(self) -> str:
        return str(self._finished or "<a profile that is being taken>")

    def _repr_html_(self) -> str:
        # In a frame, so that the report's styles leave the notebook alone.
        page = html.escape(self._report.html())
        return f'<div><iframe srcdoc="{page}" sandbox style="width: 100%; height: 40rem; border: 0"></iframe></div>'


@contextlib.contextmanager
def profile(show: bool = True) -> Iterator[Profile]:
    """Profiles all that this thread runs within the block. No result changes.

    Args:
        show: Whether to show the report at the end: as a page in a notebook, and otherwise as a table.
    """
    result, profiler = Profile(), native.Profiler()
    try:
        yield result
    finally:
        result._finished = profiler.finish(watchers.thread.source_lines)
        watchers.thread.source_lines.clear()
    if show:
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        (sys.modules["IPython.display"].display if hasattr(shell, "kernel") else print)(result)


@contextlib.contextmanager
def debug_nan() -> Iterator[None]:
    """Raises `FloatingPointError` at the first NaN or infinity that this thread's operations make within the block.

    The error names the operation, its layer and the pass, and the weights stay as they were before the step.
    Steps take longer, and weights twice their memory.
    """
    check = native.NanCheck()
    try:
        yield
    except BaseException:
        # What the step left queued would only report the same thing again.
        with contextlib.suppress(FloatingPointError):
            check.finish()
        raise
    check.finish()
