"""Embeddings of texts."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from tinsmith import _native
from tinsmith._texts import Floats, Folder, anchored, strings

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class TextEmbedder:
    """An encoder that stays loaded, by its Hugging Face name or from a folder. Call it with a list of texts."""

    def __init__(self, model: Folder, *, precision: Floats | None = None, device: str | None = None) -> None:
        self._native = _native.Embedder(model, precision, device)
        self._again = partial(type(self), anchored(model), precision=precision, device=device)

    def __reduce__(self) -> tuple[Callable[[], TextEmbedder], tuple[()]]:
        """A pickle or a copy holds the arguments, and loads the model again."""
        return self._again, ()

    def __call__(self, texts: Iterable[str]) -> NDArray[np.float32]:
        """A row for each text, pooled and normalized as the checkpoint's `sentence-transformers` files say."""
        # Not above: NumPy starts threads, and the command, which imports this package, must start before any.
        import numpy as np

        rows = self._native.embed(strings("texts", texts))
        return np.frombuffer(rows, np.float32).reshape(-1, self._native.width)


def embed(
    model: Folder, texts: Iterable[str], *, precision: Floats | None = None, device: str | None = None
) -> NDArray[np.float32]:
    """Loads a `TextEmbedder`, and calls it once: a row for each text."""
    texts = strings("texts", texts)
    return TextEmbedder(model, precision=precision, device=device)(texts)
