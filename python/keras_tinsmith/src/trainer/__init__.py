"""`fit`, `evaluate`, `predict` and the calls for one batch."""

from keras_tinsmith.src.trainer.trainer import Trainer

__all__ = ["Trainer"]
