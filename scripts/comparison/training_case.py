"""A Keras model with its data and settings, and what `fit` and `evaluate` make of them."""

import dataclasses
from pathlib import Path
from typing import Any

import keras
import numpy as np
import troupe.keras

from comparison.custom_layers import ShareWiseBatchNorm


@dataclasses.dataclass
class Case:
    model: Any
    x: Any  # An array, or a list of them. So is `y`.
    y: Any
    batch_size: int
    replicas: int = 1
    epochs: int = 2
    keep_last_batch: bool = False
    tolerance: float = 1e-3
    label: str = ""

    def export(self, folder: Path) -> None:
        """Writes "model", "data.npz" and "job.textproto", which sets no replicas."""
        troupe.keras.export_training(self.model, folder / "model", y=self.y)
        arrays: dict[str, Any] = {}
        for name, data in (("x", self.x), ("y", self.y)):
            arrays |= (
                {f"{name}_{i}": part for i, part in enumerate(data)}
                if isinstance(data, list)
                else {name: data}
            )
        np.savez(folder / "data.npz", **arrays)
        inputs = " ".join(f'input {{ name: "{name}" file: "data.npz" }}' for name in arrays)
        (folder / "job.textproto").write_text(
            'model: "model" output: "trained" shuffle: false\n'
            f"batch_size: {self.batch_size} epochs: {self.epochs} keep_last_batch: {self.keep_last_batch}\n"
            + "".join(f'{phase} {{ signature: "{phase}" {inputs} }}\n' for phase in ("train", "evaluate"))
        )

    def run_in_keras(self) -> dict[str, dict[str, Any]]:
        """Trains the model, and gives the last step's figures and the evaluation's."""
        for layer in self.model.layers:
            if isinstance(layer, ShareWiseBatchNorm):
                layer.replicas = self.replicas
        rows = len(keras.tree.flatten(self.x)[0])
        used = rows if self.keep_last_batch else rows - rows % self.batch_size
        x, y = keras.tree.map_structure(lambda array: array[:used], (self.x, self.y))
        last: dict[str, Any] = {}
        each_batch_alone = keras.callbacks.LambdaCallback(
            on_train_batch_begin=lambda batch, logs: self.model.reset_metrics(),
            on_epoch_end=lambda epoch, logs: last.update(logs),
        )
        self.model.fit(
            x, y, self.batch_size, self.epochs, verbose=0, shuffle=False, callbacks=[each_batch_alone]
        )
        evaluated = self.model.evaluate(self.x, self.y, self.batch_size, verbose=0, return_dict=True)
        return {
            phase: {name: np.asarray(value, float).tolist() for name, value in figures.items()}
            for phase, figures in (("train", last), ("evaluate", evaluated))
        }
