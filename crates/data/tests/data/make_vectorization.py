"""Writes vectorization.json: what Keras's TextVectorization, which needs TensorFlow, learns and gives."""

import json
from pathlib import Path
from typing import Any

import keras

CORPUS = ["The cat sat; the CAT ran!", "A dog's day,\tÉté\x0bété", "", "the  dog\nsat [UNK] on\u00a0it", "¿a_b? the…"]
TEXTS = ["the cat, the Dog and the fox", "ÉTÉ été", "", " [UNK] sat ", CORPUS[0]]
OPTIONS: list[dict[str, Any]] = [
    {},
    {"max_tokens": 6, "output_sequence_length": 4},
    {"standardize": None, "ngrams": [1, 2]},
    {"standardize": "lower", "split": "character", "max_tokens": 12, "ngrams": [3, 1]},
    {"standardize": "strip_punctuation", "output_mode": "multi_hot"},
    {"output_mode": "count", "max_tokens": 20, "pad_to_max_tokens": True},
    {"output_mode": "tf_idf", "max_tokens": 8, "ngrams": [1, 2]},
]


def case(options: dict[str, Any]) -> dict[str, Any]:
    layer = keras.layers.TextVectorization(**options)
    layer.adapt(CORPUS)
    outputs = keras.ops.convert_to_numpy(layer(TEXTS)).tolist()
    return {"options": options, "vocabulary": [str(token) for token in layer.get_vocabulary()], "outputs": outputs}


if __name__ == "__main__":
    cases = {"corpus": CORPUS, "texts": TEXTS, "cases": [case(options) for options in OPTIONS]}
    Path(__file__).with_name("vectorization.json").write_text(json.dumps(cases, separators=(",", ":")) + "\n")
