#!/usr/bin/env python3
"""Fine-tunes a classifier of Hugging Face's `transformers` with a job and with `fit`, and compares them.

It needs `pip install transformers==4.49.* tf-keras==2.19.* tensorflow-cpu==2.19.*`, and downloads the model.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

THINGS = ["film", "plot", "acting", "music", "ending", "script"]
VERDICTS = [["dull", "a waste of time", "badly done"], ["superb", "a joy from start to end", "well made"]]


def reviews(rows: int) -> tuple[list[str], Any]:
    draw = np.random.default_rng(0)
    labels = draw.integers(0, 2, rows, dtype="int32")
    return [f"The {draw.choice(THINGS)} was {draw.choice(VERDICTS[label])}." for label in labels], labels


def losses_of_job(options: argparse.Namespace, folder: Path, names: list[str]) -> list[float]:
    """A job reports its last step's loss, so each step is a run that resumes from the one before."""
    inputs = " ".join(f'input {{ name: "{name}" file: "data.npz" }}' for name in names)
    losses = []
    for step in range(1, options.steps + 1):
        (folder / "job.textproto").write_text(
            f'model: "model" train {{ signature: "train" {inputs} }} checkpoint {{ dir: "saved" keep: 1 }}\n'
            f"shuffle: false batch_size: {options.batch_size} replicas: {options.replicas} steps: {step}\n"
            + ('output: "trained"\n' if step == options.steps else "")
        )
        command = [options.build / "bin" / "troupe", "train", folder / "job.textproto", "--json"]
        result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        losses.append(result["train"]["loss"])
    return losses


def compare(options: argparse.Namespace, folder: Path) -> bool:
    keras, transformers, export = map(importlib.import_module, ["tf_keras", "transformers", "troupe.keras"])
    keras.utils.set_random_seed(0)
    texts, y = reviews(options.steps * options.batch_size)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    x = dict(tokenizer(texts, padding=True, return_tensors="np"))
    config = transformers.AutoConfig.from_pretrained(options.model, num_labels=2)
    config.update({name: 0.0 for name, value in config.to_dict().items() if "dropout" in name and value})
    classifier = transformers.TFAutoModelForSequenceClassification
    model = classifier.from_pretrained(options.model, config=config)
    optimizer, _ = transformers.create_optimizer(5e-5, options.steps + 1, 0, weight_decay_rate=0.01)
    model.compile(optimizer)
    untrained = model.get_weights()

    export.export_training(model, folder / "model", x=x)
    arrays = {f"x_{name}": array for name, array in x.items()} | {"y": y}
    np.savez(folder / "data.npz", **arrays)
    losses = losses_of_job(options, folder, list(arrays))

    wanted: list[float] = []
    each_step = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda step, logs: model.reset_metrics(),
        on_train_batch_end=lambda step, logs: wanted.append(logs["loss"]),
    )
    model.fit(x, y, options.batch_size, shuffle=False, verbose=0, callbacks=[each_step])
    for step, (loss, in_keras) in enumerate(zip(losses, wanted, strict=True), 1):
        print(f"step {step}: the job's loss is {loss:.6f}, and Keras's {in_keras:.6f}")

    fitted = model(x).logits.numpy()
    model.set_weights(untrained)
    change = np.abs(model(x).logits - fitted).max()
    export.load_weights(model, folder / "trained")
    model.save_pretrained(folder / "pretrained")
    difference = np.abs(classifier.from_pretrained(folder / "pretrained")(x).logits - fitted).max()
    print(
        f"training moves the logits by {change:.2g}; loaded back, they are within {difference:.2g} of Keras's"
    )
    return bool(np.allclose(losses, wanted, rtol=1e-3) and difference < change / 100)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--batch-size", type=int, default=6)
    parser.add_argument("--replicas", type=int, default=2)
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[1] / "build")
    parser.add_argument("--keep", type=Path, help="an empty folder in which to leave the files")
    options = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    sys.path.insert(0, str(options.build / "python"))
    with tempfile.TemporaryDirectory() as scratch:
        agrees = compare(options, options.keep or Path(scratch))
    print("passed" if agrees else "failed")
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
