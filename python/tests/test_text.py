"""A model that looks text up itself trains as one that is given the numbers."""

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers
from numpy.testing import assert_allclose

import keras_tinsmith

tf = pytest.importorskip("tensorflow")

TEXTS = np.array(["a b c", "b c", "c d a", "d"] * 10)
Y = np.random.default_rng(0).normal(size=(40, 1))
DATA = {
    "array": lambda: {"x": TEXTS, "y": Y, "batch_size": 4},
    "objects": lambda: {"x": TEXTS.astype(object), "y": Y, "batch_size": 4},
    "split": lambda: {"x": np.tile(TEXTS, 2), "y": np.tile(Y, (2, 1)), "batch_size": 4, "validation_split": 0.5},
    "pandas": lambda: {"x": pd.Series(TEXTS), "y": Y, "batch_size": 4},
    "tf.data": lambda: {"x": tf.data.Dataset.from_tensor_slices((TEXTS, Y)).batch(4)},
}


def build(*first):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([*first, layers.Embedding(6, 2), layers.Flatten(), layers.Dense(1)])
    model.compile("sgd", "mse")
    return model


@pytest.mark.parametrize("has_input", [False, True])
@pytest.mark.parametrize("kind", DATA)
def test_text_may_be_looked_up_within_a_model(kind, has_input):
    lookup = layers.TextVectorization(output_sequence_length=3, vocabulary=list("abcd"))
    plain = build()
    plain.fit(lookup(TEXTS), Y, batch_size=4, shuffle=False, verbose=0)
    model = build(keras.Input((1,), dtype="string"), lookup) if has_input else build(lookup)
    with pytest.warns(keras_tinsmith.TinsmithWarning, match="text"):
        model.fit(**DATA[kind](), shuffle=False, verbose=0)
    assert_allclose(model.predict(TEXTS[:8], verbose=0), plain(lookup(TEXTS[:8])), rtol=1e-5, atol=1e-7)
