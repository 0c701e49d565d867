"""A job's step that decodes strings, which workers do ahead of the step."""

import json

import numpy as np
import pytest
from plugins import CPU_PLUGIN, needs_cpu_plugin
from text_graphs import constant, node
from training import FLOAT, linear_model, regression_data, shape, weights_of, write_job

X, Y = regression_data(rows=203)
TEXT = np.array([[repr(float(value)) for value in row] for row in X], "S")


def parsing_model():
    """The linear model, whose input "x" is text."""
    _, rest = linear_model().split("\n", 1)
    text = node("x", "Placeholder", dtype="type: DT_STRING", shape="shape " + shape(-1, 4))
    return text + node("parsed", "StringToNumber", "x", out_type=FLOAT) + rest.replace("'x'", "'parsed'")


@pytest.mark.parametrize(
    "settings",
    [
        "",
        "replicas: 3 keep_last_batch: true",
        "microbatches: 2",
        pytest.param(f'device: "pjrt:{CPU_PLUGIN}"', marks=needs_cpu_plugin),
    ],
    ids=["alone", "replicas", "microbatches", "pjrt"],
)
def test_it_trains_as_on_the_numbers(troupe, tmp_path, settings):
    def train(name, model, x, epochs):
        more = f' batch_size: 10 epochs: {epochs} output: "{name}" checkpoint {{ dir: "{name}_saved" }}'
        job = write_job(tmp_path, settings + more + " validation {}", model=model, data=(x, Y))
        return troupe.json("train", job, "--trace", "trace.json")["history"]

    expected = train("numbers", linear_model(), X, 3)
    train("text", parsing_model(), TEXT, 1)
    assert train("text", parsing_model(), TEXT, 3) == expected
    assert weights_of(tmp_path / "text") == weights_of(tmp_path / "numbers")
    trace = json.dumps(json.loads((tmp_path / "trace.json").read_text()))
    is_ahead = "microbatches" not in settings
    assert ("_DecodeBatch" in trace, "StringToNumber" in trace) == (is_ahead, not is_ahead)


def test_a_bad_row_fails_its_own_step_and_no_earlier_one(troupe, tmp_path):
    text = TEXT.copy()
    text[155, 2] = "seven"

    def job(steps):
        settings = f"batch_size: 10 shuffle: false steps: {steps}"
        path = tmp_path / write_job(tmp_path, settings, model=parsing_model(), data=(text, Y))
        path.write_text(path.read_text().partition("evaluate")[0] + settings)
        return path

    assert troupe.json("train", job(15))["steps"] == 15
    error = troupe.error("train", job(16))
    assert "node 'parsed' (StringToNumber)" in error
    assert "seven" in error


def test_a_graph_may_not_bring_its_own(troupe, tmp_path):
    types, function = "list { type: DT_FLOAT }", 'func { name: "missing" }'
    text = constant("step", "INT64", 0, scalar=True)
    text += node("own", "_DecodeBatch", "step", Tread=types, Tout=types, read=function, decode=function)
    (tmp_path / "model.pbtxt").write_text(text)
    assert "only in a plan" in troupe.error("run", "model.pbtxt", "--fetch", "own")
