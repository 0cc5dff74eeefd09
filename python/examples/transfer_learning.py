"""Trains a base on the digits 0 to 4, freezes it, trains a new head on a few of 5 to 9, and then fine-tunes both."""

import argparse

import keras_tinsmith
import keras
from keras import layers

import digits

# Each of these takes pixels from 0 to 255.
APPLICATIONS = ["MobileNetV3Small", "EfficientNetV2B0", "ConvNeXtTiny"]


def small_base() -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((28, 28)),
            layers.Reshape((28, 28, 1)),
            layers.Conv2D(16, 5, strides=2, activation="relu"),
            layers.Conv2D(32, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
        ]
    )


def imagenet_base(name: str) -> keras.Model:
    network = getattr(keras.applications, name)(include_top=False, input_shape=(96, 96, 3), pooling="avg")
    image = keras.Input((28, 28))
    x = layers.Resizing(96, 96)(layers.Reshape((28, 28, 1))(255 * image))
    return keras.Model(image, network(layers.Concatenate()([x, x, x])))


def unfreeze(model: keras.Model) -> None:
    """All but batch normalization, whose statistics a few small batches would spoil."""
    model.trainable = True
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            unfreeze(layer)
        elif isinstance(layer, layers.BatchNormalization):
            layer.trainable = False


def with_head(base: keras.Model) -> keras.Model:
    return keras.Sequential([base, layers.Dropout(0.2), layers.Dense(5, activation="softmax")])


def train(model: keras.Model, data: digits.Digits, rate: float, epochs: int) -> None:
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(*data, batch_size=25, epochs=epochs, verbose=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base", choices=APPLICATIONS, help="download a base that was trained on ImageNet instead")
    parser.add_argument("--samples", type=int, default=500, help="how many images of 5 to 9 to learn from")
    parser.add_argument("--epochs", type=int, default=5, help="for each of the three stages")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    keras.utils.set_random_seed(args.seed)
    (x, y), (x_test, y_test) = digits.load()
    few = x[y >= 5][: args.samples], y[y >= 5][: args.samples] - 5
    test = x_test[y_test >= 5], y_test[y_test >= 5] - 5

    if args.base:
        base = imagenet_base(args.base)
    else:
        base = small_base()
        train(with_head(base), (x[y < 5], y[y < 5]), 1e-3, args.epochs)

    base.trainable = False
    model = with_head(base)
    train(model, few, 3e-3, args.epochs)
    print(f"with a frozen base: {model.evaluate(*test, verbose=0)[1]:.4f}")

    unfreeze(base)
    # Large steps would undo what a deep base has learned.
    train(model, few, 2e-5 if args.base else 1e-3, args.epochs)
    print(f"test accuracy: {model.evaluate(*test, verbose=0)[1]:.4f}")


if __name__ == "__main__":
    main()
