"""Keras's global `SeedGenerator`, which `set_random_seed` and `clear_session` replace. Each thread has its own."""

import contextlib
from typing import Any

from keras.src.backend.common import global_state
from keras.src.random.seed_generator import GLOBAL_SEED_GENERATOR

from keras_tinsmith.src import watchers
from tinsmith import Tensor


class GlobalSeeds:
    """The one that a step draws from, if it does."""

    def __init__(self) -> None:
        self._used: Any = None

    def watching(self) -> contextlib.AbstractContextManager[None]:
        return watchers.variable_reads(self._on_read)

    def _on_read(self, variable: Any, value: Tensor) -> None:
        generator = global_state.get_global_attribute(GLOBAL_SEED_GENERATOR)
        if variable is getattr(generator, "state", None):
            self._used = generator

    def are_replaced(self) -> bool:
        """It says so only once."""
        if self._used is None or self._used is global_state.get_global_attribute(GLOBAL_SEED_GENERATOR):
            return False
        self._used = None
        return True
