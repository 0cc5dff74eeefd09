"""What every Keras layer gets from its back end."""

from keras_tinsmith.src.notes import users_line


class BackendLayer:
    def __init__(self) -> None:
        # For the profiler. Keras's own attributes do not exist yet, so this goes past its `__setattr__`.
        vars(self)["_source_line"] = str(users_line() or "")
