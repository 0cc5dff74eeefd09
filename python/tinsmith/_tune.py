"""Measuring which tiles are quickest on this GPU."""

import warnings
from pathlib import Path

from tinsmith import _native


def tune(device: str = "auto", *, time_limit: float = 60, verbose: bool = True) -> Path | None:
    """Measures a GPU for at most `time_limit` seconds, as `tinsmith tune` does, and gives the file of the result.

    This process and later ones then use what it found, which may change the last bits of results. A `fit` that is
    under way keeps its tiles. If the cache cannot be written, it warns and gives None, and only this process gains.
    """
    path, problem = _native.tune(device, time_limit, verbose)
    if path is None:
        warnings.warn(f"the tuning was not stored: {problem}", RuntimeWarning, stacklevel=2)
    return path
