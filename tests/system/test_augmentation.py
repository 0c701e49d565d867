"""The ops of image augmentation on replicas."""

import json

import pytest
from training import FLOAT, INT, constant, linear_model, node, regression_data, write_job


def cropped():
    """As tf.image.stateless_random_crop does it to a batch: every axis has a random start."""
    return (
        constant("margins", [[0, 0], [1, 1]])
        + node("padded", "Pad", "x", "margins", T=FLOAT)
        + node("size", "Shape", "x", T=FLOAT)
        + constant("two", [2])
        + constant("low", 0)
        + constant("high", 1000)
        + constant("seed", [1, 2])
        + node(
            "draws", "StatelessRandomUniformInt", "two", "seed", "low", "high", T=INT, Tseed=INT, dtype=INT
        )
        + constant("places", [1, 3])
        + node("starts", "FloorMod", "draws", "places", T=INT)
        + node("augmented", "Slice", "padded", "starts", "size", T=FLOAT, Index=INT)
    )


def solved():
    """As Keras's RandomPerspective finds a transform for each row."""
    return (
        constant("square", [-1, 2, 2])
        + node("sides", "Reshape", "x", "square", T=FLOAT)
        + constant("diagonal", [[9.0, 0], [0, 9]])
        + node("matrices", "AddV2", "sides", "diagonal", T=FLOAT)
        + node("solutions", "MatrixSolve", "matrices", "sides", T=FLOAT)
        + constant("flat", [-1, 4])
        + node("augmented", "Reshape", "solutions", "flat", T=FLOAT)
    )


@pytest.mark.parametrize("augment", [cropped, solved])
def test_replicas_augment_only_their_own_rows(troupe, tmp_path, augment):
    plain = node("input", "Identity", "x", T=FLOAT)
    assert plain in linear_model()
    model = linear_model().replace(plain, augment() + node("input", "Identity", "augmented", T=FLOAT))
    losses = []
    for replicas in (1, 2):
        settings = f"batch_size: 7 steps: 4 replicas: {replicas}"
        result = troupe.run(
            "train", write_job(tmp_path, settings, model=model, data=regression_data()), "--json"
        )
        assert "note:" not in result.stderr
        losses.append(json.loads(result.stdout)["train"]["loss"])
    assert losses[1] == pytest.approx(losses[0], rel=1e-5)
