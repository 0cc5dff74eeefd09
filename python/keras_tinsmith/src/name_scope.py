"""Keras's name scopes, which also tell the profiler, the check for NaN and the exporter whose work is whose."""

from typing import Any

from keras.src.backend.common import global_state
from keras.src.backend.common.name_scope import name_scope as KerasNameScope

from keras_tinsmith.src import watchers
from tinsmith import _native as native


class name_scope(KerasNameScope):
    _scope: native.Scope | None = None

    def __enter__(self) -> "name_scope":
        super().__enter__()
        if self._pop_on_exit and native.is_watched():
            is_optimizer = hasattr(self.caller, "apply_gradients")
            self._scope = native.Scope.update() if is_optimizer else native.Scope.layer(self.name)
            scopes = global_state.get_global_attribute("name_scope_stack")
            path = "/".join(scope.name for scope in scopes if getattr(scope, "_scope", None))
            watchers.thread.source_lines[path] = getattr(self.caller, "_source_line", "")
        return self

    def __exit__(self, *exception: Any) -> None:
        if self._scope is not None:
            self._scope.close()
        super().__exit__(*exception)


def current_layer() -> Any:
    """The innermost layer that is being called, if any. Keras tells its back end less than the layer knows."""
    scopes = global_state.get_global_attribute("name_scope_stack")
    return scopes[-1].caller if scopes else None
