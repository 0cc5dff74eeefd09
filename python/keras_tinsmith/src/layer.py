"""What every Keras layer gets from its back end."""

from typing import Any

from keras_tinsmith.src import attention_layer, attention_projections, crop_layer
from keras_tinsmith.src.notes import users_line


class BackendLayer:
    def __init__(self) -> None:
        # For the profiler. Keras's own attributes do not exist yet, so this goes past its `__setattr__`.
        vars(self)["_source_line"] = str(users_line() or "")

    def __init_subclass__(cls: Any, **options: Any) -> None:
        super().__init_subclass__(**options)
        if (cls.__module__, cls.__name__) == ("keras.src.layers.attention.multi_head_attention", "MultiHeadAttention"):
            cls._compute_attention = attention_layer.fuse(cls._compute_attention)
            cls.call = attention_projections.fuse(cls.call)
        if cls.__module__.startswith("keras.src.") and cls.__name__ == "RandomCrop":
            cls._random_crop = crop_layer.on_device(cls._random_crop)
