"""Naming a device, and the limit on its memory."""

import contextlib
from collections.abc import Iterator

from tinsmith import Device
from tinsmith import _native as native


def _open(name: str) -> Device:
    if not isinstance(name, str):
        raise ValueError(f"A device's name is a string such as 'gpu:0' or 'cpu:0', not {name!r}.")
    # TensorFlow's and PyTorch's spellings are taken too.
    name = name.lower().removeprefix("/").removeprefix("device:").replace("cuda", "gpu").replace("mps", "gpu")
    return Device("cpu" if name == "cpu:0" else name)


@contextlib.contextmanager
def on_device(device: Device | None) -> Iterator[None]:
    outer = native.swap_scoped_device(device)
    try:
        yield
    finally:
        native.swap_scoped_device(outer)


def device_scope(device_name: str) -> contextlib.AbstractContextManager[None]:
    """Serves `keras.device`: new tensors are made on the device, and each variable that is used moves there."""
    return on_device(_open(device_name))


def set_device(name: str) -> None:
    """Runs everything on `"cpu"`, `"gpu"` or `"gpu:N"`. `"auto"` lets each job take the faster device again."""
    native.set_default_device(None if name == "auto" else _open(name))


def set_memory_limit(limit: str | int | None) -> None:
    """Limits the memory for tensors to a size such as `"6GiB"`, or a number of bytes. `None` brings back the default.

    Work that would pass the limit raises `MemoryError` before it runs, and the weights keep their values.
    """
    native.set_memory_limit(f"{limit}B" if isinstance(limit, int) else limit)


def memory_usage(device: str = "auto") -> dict[str, int]:
    """A device's bytes: `active`, `cached` for reuse, the `peak` of the active ones, and its `limit`.

    By default the device is the one that has been named, or else the GPU if there is one.
    """
    opened = (device == "auto" and native.named_device()) or _open(device)
    return dict(zip(("active", "cached", "peak", "limit"), opened.memory(), strict=True))
