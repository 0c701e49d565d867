"""Writes the untrained model beside this script. It needs TensorFlow; training the model does not."""

from pathlib import Path

import keras
import troupe.keras
from keras import layers


def make_model() -> keras.Model:
    model = keras.Sequential(
        [
            keras.Input((32, 32, 3)),  # A job resizes each photo to this.
            layers.Rescaling(1 / 255),
            layers.RandomFlip("horizontal"),
            layers.RandomRotation(0.02),
            layers.Conv2D(8, 3, strides=2, activation="relu"),
            layers.Conv2D(16, 3, strides=2, activation="relu"),
            layers.Flatten(),
            layers.Dense(4, activation="softmax"),
        ]
    )
    model.compile(
        optimizer=keras.optimizers.Adam(0.003), loss="sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    return model


if __name__ == "__main__":
    keras.utils.set_random_seed(1)
    troupe.keras.export_training(make_model(), Path(__file__).parent / "model")
