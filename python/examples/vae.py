"""A variational autoencoder of digits: a layer of one's own that draws random numbers and adds a loss."""

import argparse

import keras_tinsmith
import keras
import numpy as np
from keras import layers, ops

import digits


class Sampling(layers.Layer):
    """Draws a code from a normal distribution, at the price of its divergence from the standard one."""

    def __init__(self) -> None:
        super().__init__()
        self.seeds = keras.random.SeedGenerator()

    def call(self, mean: keras_tinsmith.Tensor, log_variance: keras_tinsmith.Tensor) -> keras_tinsmith.Tensor:
        divergence = 0.5 * ops.sum(ops.square(mean) + ops.exp(log_variance) - log_variance - 1, axis=-1)
        self.add_loss(ops.mean(divergence))
        return mean + ops.exp(0.5 * log_variance) * keras.random.normal(ops.shape(mean), seed=self.seeds)


def reconstruction_loss(images: keras_tinsmith.Tensor, logits: keras_tinsmith.Tensor) -> keras_tinsmith.Tensor:
    return ops.sum(ops.binary_crossentropy(images, logits, from_logits=True), axis=(1, 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latent", type=int, default=8, help="the length of a code")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    keras.utils.set_random_seed(args.seed)
    (x_train, _), (x_test, _) = digits.load()

    decoder = keras.Sequential(
        [
            keras.Input((args.latent,)),
            layers.Dense(256, activation="relu"),
            layers.Dense(28 * 28),
            layers.Reshape((28, 28)),
        ]
    )
    image = keras.Input((28, 28))
    hidden = layers.Dense(256, activation="relu")(layers.Flatten()(image))
    code = Sampling()(layers.Dense(args.latent)(hidden), layers.Dense(args.latent)(hidden))
    vae = keras.Model(image, decoder(code))

    vae.compile(optimizer=keras.optimizers.Adam(2e-3), loss=reconstruction_loss)
    vae.fit(x_train, x_train, batch_size=50, epochs=args.epochs, verbose=2)

    # New digits, from codes that no image gave.
    codes = np.random.normal(size=(4, args.latent))
    digits.draw(ops.sigmoid(decoder(codes)).numpy())
    # In nats an image. Answering with the mean image costs 208.
    print(f"test loss: {vae.evaluate(x_test, x_test, verbose=0):.1f}")


if __name__ == "__main__":
    main()
