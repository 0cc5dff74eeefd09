"""A small causal transformer reads some digits, and then writes them out in order, one at a time."""

import argparse

import keras_tinsmith
import keras
import numpy as np
from keras import layers, ops

DIGITS, WIDTH, HEADS = 10, 32, 4


class Embedding(layers.Layer):
    """A vector for each token, plus one for its position."""

    def __init__(self, positions: int) -> None:
        super().__init__()
        self.tokens, self.positions = layers.Embedding(DIGITS, WIDTH), layers.Embedding(positions, WIDTH)

    def call(self, tokens: keras_tinsmith.Tensor) -> keras_tinsmith.Tensor:
        return self.tokens(tokens) + self.positions(ops.arange(ops.shape(tokens)[1]))


def block(x: keras.KerasTensor) -> keras.KerasTensor:
    normal = layers.LayerNormalization()(x)
    x = x + layers.MultiHeadAttention(HEADS, WIDTH // HEADS)(normal, normal, use_causal_mask=True)
    hidden = layers.Dense(2 * WIDTH, activation="gelu")(layers.LayerNormalization()(x))
    return x + layers.Dense(WIDTH)(hidden)


def write(model: keras.Model, prompts: np.ndarray) -> np.ndarray:
    """Continues each prompt to twice its length, with the likeliest token each time."""
    length = prompts.shape[1]
    # No token sees those after it, so the padding does no harm.
    text = np.hstack([prompts, np.zeros_like(prompts)])
    for at in range(length):
        text[:, length + at] = model.predict(text[:, :-1], batch_size=100, verbose=0)[:, at].argmax(axis=-1)
    return text[:, length:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=8, help="how many digits to sort")
    parser.add_argument("--samples", type=int, default=8000)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    keras.utils.set_random_seed(args.seed)
    prompts = np.random.randint(DIGITS, size=(args.samples, args.length))
    answers = np.sort(prompts)

    tokens = keras.Input((2 * args.length - 1,), dtype="int32")
    x = block(block(Embedding(2 * args.length - 1)(tokens)))
    # The prompt is random, so only the answer is predicted.
    model = keras.Model(tokens, layers.Dense(DIGITS)(layers.LayerNormalization()(x[:, args.length - 1 :])))

    steps = args.epochs * args.samples // 32
    rate = keras.optimizers.schedules.CosineDecay(0.0, steps, warmup_target=5e-3, warmup_steps=steps // 10)
    model.compile(
        optimizer=keras.optimizers.AdamW(rate, global_clipnorm=1.0),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    model.fit(np.hstack([prompts, answers[:, :-1]]), answers, batch_size=32, epochs=args.epochs, verbose=2)

    prompts = np.random.randint(DIGITS, size=(200, args.length))
    written = write(model, prompts)
    for prompt, answer in zip(prompts[:3], written[:3], strict=True):
        print(prompt, "->", answer)
    print(f"sorted without a mistake: {(written == np.sort(prompts)).all(axis=1).mean():.3f}")


if __name__ == "__main__":
    main()
