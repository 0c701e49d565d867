"""Writes the untrained model beside this script. It needs TensorFlow; training the model does not."""

from pathlib import Path

import keras
import troupe.keras
from keras import layers


def make_model() -> keras.Model:
    numbers = keras.Input((3,), name="numbers")  # Months, monthly fee and support calls.
    plan = keras.Input((1,), dtype="string", name="plan")
    features = layers.Concatenate()(
        [
            layers.Normalization(mean=[36, 65, 1.5], variance=[420, 675, 1.5])(numbers),
            layers.StringLookup(vocabulary=["monthly", "yearly", "two years"], output_mode="one_hot")(plan),
        ]
    )
    hidden = layers.Dense(16, activation="relu")(features)
    model = keras.Model({"numbers": numbers, "plan": plan}, layers.Dense(1, activation="sigmoid")(hidden))
    model.compile(optimizer="adam", loss="binary_crossentropy", metrics=[keras.metrics.AUC(name="auc")])
    return model


if __name__ == "__main__":
    keras.utils.set_random_seed(1)
    # Few customers leave, so each of those counts for more.
    troupe.keras.export_training(make_model(), Path(__file__).parent / "model", class_weight={0: 1, 1: 4})
