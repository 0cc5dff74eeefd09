"""Draws digits with a GAN: a `train_step` of one's own, with two tapes and two optimizers."""

import argparse

import keras_tinsmith
import keras
import numpy as np
from keras import layers, ops

import digits

LATENT = 32


class GAN(keras.Model):
    def __init__(self) -> None:
        super().__init__()
        self.generator = keras.Sequential(
            [
                keras.Input((LATENT,)),
                layers.Dense(7 * 7 * 32),
                layers.Reshape((7, 7, 32)),
                layers.BatchNormalization(momentum=0.9),
                layers.ReLU(),
                layers.Conv2DTranspose(16, 4, strides=2, padding="same", activation="relu"),
                layers.Conv2DTranspose(1, 4, strides=2, padding="same", activation="sigmoid"),
                layers.Reshape((28, 28)),
            ]
        )
        self.discriminator = keras.Sequential(
            [
                keras.Input((28, 28)),
                layers.Reshape((28, 28, 1)),
                layers.Conv2D(16, 4, strides=2, padding="same", activation="leaky_relu"),
                layers.Conv2D(32, 4, strides=2, padding="same", activation="leaky_relu"),
                layers.Flatten(),
                layers.Dense(1),
            ]
        )
        self.seeds = keras.random.SeedGenerator()
        self.d_loss, self.g_loss = keras.metrics.Mean(name="d_loss"), keras.metrics.Mean(name="g_loss")
        self.built = True

    def compile(self, d_optimizer: keras.Optimizer, g_optimizer: keras.Optimizer) -> None:
        super().compile()
        self.d_optimizer, self.g_optimizer = d_optimizer, g_optimizer

    def generate(self, count: int, training: bool = False) -> keras_tinsmith.Tensor:
        return self.generator(keras.random.normal((count, LATENT), seed=self.seeds), training=training)

    def judge(self, images: keras_tinsmith.Tensor, label: float) -> keras_tinsmith.Tensor:
        """How far the discriminator is from giving these images that label, where 1 means real."""
        logits = self.discriminator(images)
        return ops.mean(ops.binary_crossentropy(ops.full_like(logits, label), logits, from_logits=True))

    def train_step(self, real: keras_tinsmith.Tensor) -> dict[str, keras_tinsmith.Tensor]:
        count = ops.shape(real)[0]

        fake = self.generate(count, training=True)
        with keras_tinsmith.GradientTape() as tape:
            d_loss = self.judge(real, 0.9) + self.judge(fake, 0.0)
        weights = self.discriminator.trainable_weights
        self.d_optimizer.apply(tape.gradient(d_loss, weights), weights)

        with keras_tinsmith.GradientTape() as tape:
            g_loss = self.judge(self.generate(count, training=True), 1.0)
        weights = self.generator.trainable_weights
        self.g_optimizer.apply(tape.gradient(g_loss, weights), weights)

        return {"d_loss": self.d_loss(d_loss), "g_loss": self.g_loss(g_loss)}


def distance(fake: np.ndarray, real: np.ndarray) -> float:
    """How differently their pixels vary together. One image repeated scores 1, and the real test digits 0.33."""
    found, wanted = (np.cov(images.reshape(len(images), -1), rowvar=False) for images in (fake, real))
    return float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    keras.utils.set_random_seed(args.seed)
    (images, _), _ = digits.load()

    gan = GAN()
    gan.compile(keras.optimizers.Adam(2e-3, beta_1=0.5), keras.optimizers.Adam(2e-3, beta_1=0.5))
    print(f"distance before training: {distance(gan.generate(1000).numpy(), images):.3f}")
    gan.fit(images, batch_size=25, epochs=args.epochs, verbose=2)
    fake = gan.generate(1000).numpy()
    digits.draw(fake[:4])
    print(f"distance from real digits: {distance(fake, images):.3f}")


if __name__ == "__main__":
    main()
