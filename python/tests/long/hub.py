"""Checks that tiny backbones from KerasHub take the same training steps as on JAX, and that they are replayed.

It needs keras-hub-nightly, since KerasHub 0.32 does not import on Keras 3.16.
"""

from typing import Any

import numpy as np
from peer import Arrays, compare

SAMPLES, TOKENS, WORDS, FRAMES, MELS = 24, 10, 50, 16, 8
SIZES = {"num_layers": 2, "hidden_dim": 16}
TEXT = {**SIZES, "vocabulary_size": WORDS, "intermediate_dim": 32, "dropout": 0.0}
GROUPED = {**TEXT, "num_query_heads": 4, "num_key_value_heads": 2}
BACKBONES: dict[str, dict[str, Any]] = {
    "Gemma": {**GROUPED, "head_dim": 8},
    "Llama": GROUPED,
    "Bert": {**TEXT, "num_heads": 2, "max_sequence_length": TOKENS},
    "ViT": {**SIZES, "image_shape": (12, 12, 3), "patch_size": 4, "num_heads": 2, "mlp_dim": 32},
    "Whisper": {
        **TEXT,
        "num_heads": 2,
        "num_mels": MELS,
        "max_encoder_sequence_length": FRAMES,
        "max_decoder_sequence_length": TOKENS,
    },
}


def build(name: str) -> Any:
    import keras
    import keras_hub

    backbone = getattr(keras_hub.models, f"{name}Backbone")(**BACKBONES[name])
    # Every output counts, and so does padding.
    parts = [y if y.ndim == 2 else keras.ops.mean(y, axis=1) for y in keras.tree.flatten(backbone(backbone.input))]
    return keras.Model(backbone.input, keras.layers.Dense(5)(keras.ops.concatenate(parts, axis=1)))


def prepare(model: Any) -> None:
    """The usual weights are so small that attention would hardly matter."""
    random = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign_add(random.normal(0, 0.2, weight.shape))


def data(symbol: Any) -> np.ndarray:
    random = np.random.default_rng(1)
    if "padding_mask" in symbol.name:
        return (np.arange(TOKENS) < random.integers(3, TOKENS + 1, (SAMPLES, 1))).astype(symbol.dtype)
    if symbol.dtype == "int32":
        return random.integers(0, 2 if "segment" in symbol.name else WORDS, (SAMPLES, TOKENS), "int32")
    return random.standard_normal((SAMPLES, *(size or FRAMES for size in symbol.shape[1:])), "float32")


def run(model: Any) -> Arrays:
    import keras

    def weights() -> np.ndarray:
        return np.concatenate([weight.numpy().ravel() for weight in model.trainable_weights])

    x, y, before = keras.tree.map_structure(data, model.input), np.arange(SAMPLES) % 5, weights()
    # Adam would blow up the rounding errors of gradients that are truly zero, such as that of a key's bias.
    model.compile(
        keras.optimizers.SGD(0.02, momentum=0.9), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    )
    history = model.fit(x, y, batch_size=4, epochs=2, shuffle=False, verbose=0).history
    return {"losses": np.array(history["loss"]), "steps": weights() - before, "outputs": model.predict(x, verbose=0)}


if __name__ == "__main__":
    compare(BACKBONES, build, prepare, run, tolerance=1e-3)
