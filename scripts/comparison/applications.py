"""Image classifiers from keras.applications, with random weights."""

from pathlib import Path

import keras
import tensorflow as tf

from comparison.arrays import floats, write_example

NAMES = "ResNet50", "MobileNetV2", "EfficientNetB0", "MobileNetV3Small", "MobileNetV3Large"


def calibrate(model: keras.Model) -> None:
    """Gives batch norms the statistics of real activations, without which the input's effect dies out."""
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.gamma.assign(floats(*layer.gamma.shape, low=0.5, high=1.0))
            layer.beta.assign(floats(*layer.beta.shape, low=-0.2, high=0.5))
    model(floats(2, 224, 224, 3, low=0, high=255), training=True)


def export_applications(folder: Path) -> None:
    keras.utils.set_random_seed(0)
    for name in NAMES:
        build = getattr(keras.applications, name)
        model = build(weights=None, input_shape=(224, 224, 3), classifier_activation=None)
        calibrate(model)
        spec = tf.TensorSpec([None, 224, 224, 3], name="x")
        model.export(str(folder / name), input_signature=[spec], verbose=False)
        images = floats(2, 224, 224, 3, low=0, high=255)
        write_example(folder / name, {"x": images}, {"output_0": model(images)})
