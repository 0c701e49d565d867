"""A Keras model with its data and settings, and what `fit` and `evaluate` make of them."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import troupe.keras
from troupe._keras_models import keras_of, weights_of


@dataclasses.dataclass
class Case:
    model: Any
    x: Any  # An array, or a list or a dict of them. So are `y` and `sample_weight`, or they are None.
    y: Any
    batch_size: int
    replicas: int = 1
    epochs: int = 2
    keep_last_batch: bool = False
    tolerance: float = 1e-3
    label: str = ""
    sample_weight: Any = None
    class_weight: dict[int, float] | None = None
    # If there are records, the job reads only those, and `preprocess` makes the arrays of them.
    records: list[bytes] | None = None
    preprocess: Callable[..., Any] | None = None
    training_x: Any = None  # What `preprocess` gives in training, if that is not `x`.
    evaluates: bool = True
    # What the export is told of x and y, if not just the labels.
    examples: dict[str, Any] | None = None

    def export(self, folder: Path) -> None:
        """Writes "model", the data and "job.textproto", which sets no replicas."""
        options = {"y": self.y} if self.examples is None else dict(self.examples)
        if self.class_weight is not None:
            options["class_weight"] = self.class_weight
        if self.records is not None:
            options |= {"preprocess": self.preprocess, "y": None}
        elif self.sample_weight is not None:
            is_plain = isinstance(self.sample_weight, np.ndarray) and self.sample_weight.ndim == 1
            options["sample_weight"] = True if is_plain else self.sample_weight
        troupe.keras.export_training(self.model, folder / "model", **options)
        inputs = " ".join(
            f'input {{ name: "{name}" file: "{file}" }}' for name, file in self._write_data(folder)
        )
        phases = ["train", "evaluate"] if self.evaluates else ["train"]
        (folder / "job.textproto").write_text(
            'model: "model" output: "trained" shuffle: false\n'
            f"batch_size: {self.batch_size} epochs: {self.epochs} keep_last_batch: {self.keep_last_batch}\n"
            + "".join(f'{phase} {{ signature: "{phase}" {inputs} }}\n' for phase in phases)
        )

    def _write_data(self, folder: Path) -> list[tuple[str, str]]:
        """Gives each input's name and file."""
        if self.records is not None:
            with tf.io.TFRecordWriter(str(folder / "data.tfrecord")) as writer:
                for record in self.records:
                    writer.write(record)
            return [("records", "data.tfrecord")]
        arrays: dict[str, Any] = {}
        for name, data in (("x", self.x), ("y", self.y), ("sample_weight", self.sample_weight)):
            if isinstance(data, list | dict):
                parts = data.items() if isinstance(data, dict) else enumerate(data)
                arrays |= {f"{name}_{key}": part for key, part in parts}
            elif data is not None:
                arrays[name] = data
        np.savez(folder / "data.npz", **arrays)
        return [(name, "data.npz") for name in arrays]

    def run_in_keras(self) -> tuple[dict[str, dict[str, Any]], list[Any]]:
        """Trains the model. Gives the last step's figures and the evaluation's, and the trained weights."""
        for layer in self.model.layers:
            if hasattr(layer, "replicas"):  # A ShareWiseBatchNorm.
                layer.replicas = self.replicas
        rows = len(tf.nest.flatten(self.x)[0])
        used = rows if self.keep_last_batch else rows - rows % self.batch_size

        def data(x: Any, count: int) -> dict[str, Any]:
            def cut(array: Any) -> Any:
                is_text = array is not None and array.dtype.kind == "U"
                return None if array is None else tf.constant(array[:count]) if is_text else array[:count]

            arrays = {"x": x, "y": self.y, "sample_weight": self.sample_weight}
            return {"batch_size": self.batch_size, "verbose": 0, **tf.nest.map_structure(cut, arrays)}

        last: dict[str, Any] = {}
        each_batch_alone = keras_of(self.model).callbacks.LambdaCallback(
            on_train_batch_begin=lambda batch, logs: self.model.reset_metrics(),
            on_epoch_end=lambda epoch, logs: last.update(logs),
        )
        self.model.fit(
            **data(self.x if self.training_x is None else self.training_x, used),
            epochs=self.epochs,
            shuffle=False,
            class_weight=self.class_weight,
            callbacks=[each_batch_alone],
        )
        results = {"train": last}
        weights = [weight.numpy() for weight in weights_of(self.model)]
        if self.evaluates:
            results["evaluate"] = self.model.evaluate(**data(self.x, rows), return_dict=True)
        return {
            phase: {name: np.asarray(value, float).tolist() for name, value in figures.items()}
            for phase, figures in results.items()
        }, weights
