"""`vectorize`. It loops in Python, so a recording holds each turn."""

import functools
from collections.abc import Callable
from typing import Any

from keras.src.backend.common.backend_utils import vectorize_impl

from keras_tinsmith.src.ops.core import loops


def vectorize(pyfunc: Callable[..., Any], *, excluded: Any = None, signature: str | None = None) -> Callable[..., Any]:
    @functools.wraps(pyfunc)
    def call(*args: Any, **kwargs: Any) -> Any:
        # Keras's helper takes no notice of `excluded`, so it is shown only the other arguments.
        mapped = [at for at in range(len(args)) if at not in (excluded or ())]

        def with_all(*values: Any) -> Any:
            given = dict(zip(mapped, values, strict=True))
            return pyfunc(*(given.get(at, arg) for at, arg in enumerate(args)), **kwargs)

        return vectorize_impl(with_all, _over_rows, signature=signature)(*(args[at] for at in mapped))

    return call


def _over_rows(function: Callable[..., Any], in_axes: tuple[int | None, ...]) -> Callable[..., Any]:
    """Maps over the first axis of each argument, but for those whose entry in `in_axes` is `None`."""

    def call(*args: Any) -> Any:
        mapped = {at: arg for at, arg in enumerate(args) if in_axes[at] is not None}
        return loops.map(lambda rows: function(*(rows.get(at, arg) for at, arg in enumerate(args))), mapped)

    return call
