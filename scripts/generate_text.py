#!/usr/bin/env python3
"""Checks that Hugging Face's text generators give TensorFlow's tokens in Troupe.

It downloads each model, and saves it with `generate` in a greedy signature and in one that searches by beams.
It needs `pip install transformers==4.49.* tf-keras==2.19.* tensorflow-cpu==2.19.*`.
"""

import argparse
import importlib
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

MODELS = {
    "distilgpt2": ("distilbert/distilgpt2", "TFAutoModelForCausalLM"),
    "t5-small": ("google-t5/t5-small", "TFAutoModelForSeq2SeqLM"),
    "whisper-tiny": ("openai/whisper-tiny", "TFAutoModelForSpeechSeq2Seq"),
}
SEARCHES = {"greedy": 1, "beam": 3}  # The beams of each signature.
PROMPTS = {
    "distilgpt2": ["The meaning of life is", "A long time ago, in a small village by the sea,"],
    "t5-small": [
        "translate English to German: The house is wonderful.",
        "translate English to French: Thank you.",
    ],
}


def example_inputs(name: str, transformers: Any) -> dict[str, Any]:
    """A batch of two rows, of which one is padded."""
    source = MODELS[name][0]
    if name not in PROMPTS:
        seconds = np.arange(32000) / 16000
        sounds = [0.3 * np.sin(2 * np.pi * 440 * seconds**2), np.random.default_rng(0).normal(0, 0.1, 16000)]
        extract = transformers.AutoFeatureExtractor.from_pretrained(source)
        return dict(extract(sounds, sampling_rate=16000, return_tensors="np"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    if tokenizer.pad_token is None:
        tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"
    tokens = tokenizer(PROMPTS[name], padding=True, return_tensors="np")
    return {key: array.astype(np.int32) for key, array in tokens.items()}


def export(name: str, new_tokens: int, folder: Path) -> None:
    """Writes the model, its inputs, and the tokens that TensorFlow gives for them."""
    tf, transformers = map(importlib.import_module, ["tensorflow", "transformers"])
    source, kind = MODELS[name]
    model = getattr(transformers, kind).from_pretrained(source)
    inputs = example_inputs(name, transformers)
    settings: dict[str, Any] = {"max_new_tokens": new_tokens}
    if name not in PROMPTS:
        settings["forced_decoder_ids"] = [[1, 50259], [2, 50359], [3, 50363]]  # English, as text, untimed.

    def signature(beams: int) -> Any:
        def generate(**given: Any) -> dict[str, Any]:
            return {"tokens": model.generate(**given, num_beams=beams, **settings)}

        # Beam search, and Whisper, can be traced only for a known number of rows.
        rows = None if beams == 1 and name in PROMPTS else 2
        specs = {key: tf.TensorSpec((rows, *x.shape[1:]), x.dtype, key) for key, x in inputs.items()}
        return tf.function(generate, jit_compile=True).get_concrete_function(**specs)

    signatures = {search: signature(beams) for search, beams in SEARCHES.items()}
    holder = tf.Module()
    holder.weights = list(model.weights)
    tf.saved_model.save(holder, str(folder / "model"), signatures)
    np.savez(folder / "inputs.npz", **inputs)
    tensors = {key: tf.constant(array) for key, array in inputs.items()}
    np.savez(
        folder / "tokens.npz", **{search: run(**tensors)["tokens"] for search, run in signatures.items()}
    )


def compare(name: str, cluster: str, folder: Path) -> bool:
    inputs, wanted = np.load(folder / "inputs.npz"), np.load(folder / "tokens.npz")
    agrees = True
    with importlib.import_module("troupe").Session(str(folder / "model"), cluster=cluster) as session:
        for search in SEARCHES:
            start = time.monotonic()
            tokens = session.signature(search)(**inputs)["tokens"]
            equal = np.array_equal(tokens, wanted[search])
            verdict = "are TensorFlow's" if equal else f"differ from TensorFlow's\n{wanted[search]}"
            print(f"{name}, {search}, in {time.monotonic() - start:.1f} s: the tokens\n{tokens}\n{verdict}")
            agrees &= equal
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, action="append", help="by default, all of them")
    parser.add_argument("--new-tokens", type=int, default=12)
    parser.add_argument("--cluster", default="local://")
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[1] / "build")
    parser.add_argument(
        "--keep", type=Path, help="a folder for the exports; those that it has are used again"
    )
    options = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    sys.path.insert(0, str(options.build / "python"))
    agrees = True
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.model or MODELS:
            folder = (options.keep or Path(scratch)) / name
            if not (folder / "tokens.npz").exists():
                export(name, options.new_tokens, folder)
            agrees &= compare(name, options.cluster, folder)
    print("passed" if agrees else "failed")
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
