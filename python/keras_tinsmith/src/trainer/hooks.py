"""Calls the callbacks that want each batch, and reads a batch's logs only if one of them looks."""

import time
from collections.abc import Callable
from typing import Any

from keras.src import callbacks as stock
from keras.src.backend.common.variables import Variable as KerasVariable

from keras_tinsmith.src.convert import read
from keras_tinsmith.src.replay.replayer import SECONDS_IN_RUST
from tinsmith import Device, Tensor
from tinsmith import _native as native


def read_logs(logs: Any) -> dict[str, Any]:
    """As Keras's `pythonify_logs`, which would swallow Ctrl-C and the error of a bad label."""
    return {name: _number(value) for name, value in _flat(logs).items()}


def wait_for_logs(logs: Any, device: Device) -> dict[str, Any]:
    """As `read_logs`, in one trip to the device. It waits for all work there, and so finds any bad index."""
    flat = _flat(logs)
    names = [name for name, value in flat.items() if _is_score_on(value, device)]
    if names:
        flat.update(zip(names, read(native.stack([flat[name] for name in names], 0)).tolist(), strict=True))
    else:
        device.wait()
    return read_logs(flat)


def _is_score_on(value: Any, device: Device) -> bool:
    is_stored = type(value) is Tensor and value._constant is None
    return is_stored and value.ndim == 0 and value.dtype == "float32" and value.device == device


def _flat(logs: Any) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in sorted((logs or {}).items()):
        # By the time that the logs are read, a variable may hold something else.
        value = value.value if isinstance(value, KerasVariable) else value
        flat.update(_flat(value) if isinstance(value, dict) else {name: value})
    return flat


def _number(value: Any) -> Any:
    if type(value) is Tensor:
        value = read(value)
    try:
        return float(value)
    except (TypeError, ValueError):
        return value


class LazyLogs(dict[str, Any]):
    """Logs whose tensors become numbers at the first look, since that waits for the device."""

    _is_read = False

    def _read(self) -> None:
        if not self._is_read:
            dict.update(self, {name: _number(value) for name, value in dict.items(self)})
            self._is_read = True

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.copy(),)


def _reading_first(name: str) -> Callable[..., Any]:
    def method(self: LazyLogs, *args: Any, **kwargs: Any) -> Any:
        self._read()
        return getattr(dict, name)(self, *args, **kwargs)

    return method


for (
    _name
) in "__eq__ __getitem__ __iter__ __ne__ __or__ __repr__ __ror__ copy get items pop popitem setdefault values".split():
    setattr(LazyLogs, _name, _reading_first(_name))


def _wants(callback: Any, hook: str) -> bool:
    function = getattr(getattr(callback, hook), "__func__", None)
    if function is getattr(stock.Callback, hook):
        # By default each hook of training calls its older name.
        return hook.startswith("on_train_") and _wants(callback, hook.replace("train_", ""))
    savers = (stock.ModelCheckpoint.on_train_batch_end, stock.BackupAndRestore.on_train_batch_end)
    return function not in savers or callback.save_freq != "epoch"


class BatchHooks:
    def __init__(self, callbacks: stock.CallbackList, mode: str) -> None:
        each = callbacks.callbacks if type(callbacks) is stock.CallbackList else [callbacks]
        begin, end = f"on_{mode}_batch_begin", f"on_{mode}_batch_end"
        self._bars = [getattr(callback, end) for callback in each if type(callback) is stock.ProgbarLogger]
        others = [callback for callback in each if type(callback) is not stock.ProgbarLogger]
        self._begins = [getattr(callback, begin) for callback in others if _wants(callback, begin)]
        self._ends = [getattr(callback, end) for callback in others if _wants(callback, end)]
        self.want_each_batch = bool(self._begins or self._ends)
        self._last_shown = 0.0

    def begin(self, step: int) -> None:
        logs: dict[str, Any] = {}
        for hook in self._begins:
            hook(step, logs=logs)

    def end(self, step: int, logs: Callable[[], Any], is_last: bool) -> None:
        # A little under the time between returns from Rust, so that none of those is missed.
        shows = self._bars and (is_last or time.perf_counter() - self._last_shown > 0.9 * SECONDS_IN_RUST)
        hooks = self._ends + self._bars if shows else self._ends
        if hooks:
            lazy = LazyLogs(_flat(logs()))
            for hook in hooks:
                hook(step, logs=lazy)
        if shows:
            self._last_shown = time.perf_counter()
