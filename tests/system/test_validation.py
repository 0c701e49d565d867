"""Validation during training, early stopping and `set`."""

import signal
import subprocess

import numpy as np
import pytest
from processes import PATIENCE, wait_for
from submitted import ENDLESS, saved_step
from text_graphs import node
from training import (
    FLOAT,
    RATE,
    descend,
    linear_model,
    regression_data,
    tunable_model,
    weights_of,
    write_job,
)

PLAIN = "batch_size: 20 shuffle: false "


def overfitting_job(folder, settings, model=None):
    """It validates on labels of half the size, which training passes through and leaves behind."""
    x, y = regression_data()
    job = write_job(folder, PLAIN + settings, model=model or linear_model(), data=(x, y))
    np.save(folder / "halves.npy", y / 2)
    train, evaluate = (folder / job).read_text().split("evaluate")
    (folder / job).write_text(train + "evaluate" + evaluate.replace("y.npy", "halves.npy"))
    return job


def halves_loss(steps):
    x, y = regression_data()
    weights = np.zeros((4, 1))
    for step in range(steps):
        rows = slice(step % 5 * 20, step % 5 * 20 + 20)
        weights -= RATE * x[rows].T @ (x[rows] @ weights - y[rows]) / 20
    return np.mean((x @ weights - y / 2) ** 2) / 2


BEST = min(range(5, 100, 5), key=halves_loss)


def steps_of(result):
    return [entry["step"] for entry in result["history"]]


@pytest.mark.parametrize("replicas", [1, 3])
def test_history_has_the_loss_of_all_rows_at_each_validation(troupe, tmp_path, replicas):
    x, y = regression_data(rows=103)
    settings = f'steps: 25 replicas: {replicas} validation {{ every_steps: 10 }} tensorboard: "logs"'
    job = write_job(tmp_path, PLAIN + settings, model=linear_model(), data=(x, y))
    result = troupe.json("train", job)
    assert result["history"] == [
        {"step": step, "loss": pytest.approx(descend(x, y, 20, step)[1], rel=1e-4)} for step in (10, 20, 25)
    ]
    assert (result["best_step"], result["stopped_early"]) == (25, False)
    (events,) = (tmp_path / "logs").iterdir()
    assert events.read_bytes().count(b"validation/loss") == 3
    assert "val_loss" in troupe.run("train", job).stderr


@pytest.mark.parametrize("checkpoint", ["", 'checkpoint { dir: "saved" every_steps: 1 keep: 1 }'])
def test_early_stopping_gives_the_best_weights(troupe, tmp_path, checkpoint):
    (tmp_path / "scratch").mkdir()
    job = overfitting_job(tmp_path, f'steps: 500 output: "out" validation {{ patience: 3 }} {checkpoint}')
    result = troupe.json("train", job, env={"TMPDIR": tmp_path / "scratch"})
    assert 5 < BEST < 50
    assert steps_of(result) == list(range(5, BEST + 16, 5))
    assert (result["best_step"], result["steps"]) == (BEST, BEST + 15)
    assert (result["stopped_early"], result["stopped"]) == (True, False)
    assert result["evaluate"]["loss"] == pytest.approx(halves_loss(BEST), rel=1e-3)
    assert not any((tmp_path / "scratch").iterdir())
    if checkpoint:
        assert len(list(tmp_path.glob("saved/*.index"))) == 2
        assert troupe.json("train", job)["history"] == result["history"]
    troupe.run("train", overfitting_job(tmp_path, f'steps: {BEST} output: "short"'))
    assert weights_of(tmp_path / "out") == weights_of(tmp_path / "short")


@pytest.mark.parametrize("pause", [BEST - 2, BEST, BEST + 7])
def test_the_best_and_the_patience_last_across_a_resume(troupe, tmp_path, pause):
    settings = 'validation { patience: 3 } replicas: 2 output: "%s" checkpoint { dir: "%s_saved" keep: 1 }'
    whole = troupe.json("train", overfitting_job(tmp_path, "steps: 500 " + settings % ("whole", "whole")))
    troupe.run("train", overfitting_job(tmp_path, f"steps: {pause} " + settings % ("out", "out")))
    resumed = troupe.json("train", overfitting_job(tmp_path, "steps: 500 " + settings % ("out", "out")))
    assert resumed["resumed_from_step"] == pause
    for key in ("history", "best_step", "steps", "evaluate"):
        assert resumed[key] == whole[key]
    assert weights_of(tmp_path / "out") == weights_of(tmp_path / "whole")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_job_misses_no_validation(troupe, tmp_path, how):
    settings = 'validation { every_steps: 7 } checkpoint { dir: "saved" every_steps: 10 keep: 1 } '
    process = troupe.start(
        "train", overfitting_job(tmp_path, settings + f"steps: {ENDLESS}"), stderr=subprocess.DEVNULL
    )
    wait_for(lambda: saved_step(tmp_path) > 60)
    process.send_signal(how)
    process.wait(PATIENCE)
    steps = (saved_step(tmp_path) // 7 + 3) * 7
    result = troupe.json("train", overfitting_job(tmp_path, settings + f"steps: {steps}"))
    assert steps_of(result) == list(range(7, steps + 1, 7))
    assert result["evaluate"]["loss"] == min(entry["loss"] for entry in result["history"])


def test_the_rule_chooses_which_weights_are_kept(troupe, tmp_path):
    def result_of(rule):
        return troupe.json("train", overfitting_job(tmp_path, f"steps: 100 validation {{ {rule} }}"))

    last = result_of("keep_last: true")
    assert last["best_step"] == BEST
    assert last["evaluate"]["loss"] == pytest.approx(halves_loss(100), rel=1e-3)
    assert result_of('monitor: "val_loss" maximize: true')["best_step"] == 100
    assert result_of("min_delta: 100 patience: 2")["steps"] == 15


def test_validations_of_other_data_are_not_compared(troupe, tmp_path):
    settings = 'validation {} checkpoint { dir: "saved" } '
    troupe.run("train", overfitting_job(tmp_path, settings + "steps: 80"))
    job = tmp_path / overfitting_job(tmp_path, settings + "steps: 90")
    x, y = regression_data()
    np.savez(tmp_path / "fewer.npz", x=x[:50], y=y[:50] * 9)
    train, evaluate = job.read_text().split("evaluate")
    job.write_text(
        train + "evaluate" + evaluate.replace("x.npy", "fewer.npz").replace("halves.npy", "fewer.npz")
    )
    result = troupe.json("train", job)
    assert (steps_of(result), result["best_step"]) == ([80, 85, 90], 90)


def test_lost_best_weights_are_an_error_before_training_goes_on(troupe, tmp_path):
    settings = 'validation {} checkpoint { dir: "saved" } '
    troupe.run("train", overfitting_job(tmp_path, settings + "steps: 80"))
    (tmp_path / f"saved/step-{BEST:09}.index").unlink()
    error = troupe.error("train", overfitting_job(tmp_path, settings + "steps: 90"))
    assert f"the best weights, of step {BEST}, cannot be read" in error
    assert saved_step(tmp_path) == 80


@pytest.mark.parametrize("replicas", [1, 2])
def test_validation_leaves_training_as_it_was(troupe, tmp_path, replicas):
    """This evaluation draws from the step's random stream, and changes a variable."""
    model = linear_model(noisy=True) + node("noted_loss", "Identity", "loss", "^note", T=FLOAT)
    for name, rule in ("with", "validation { every_steps: 3 keep_last: true }"), ("without", ""):
        settings = f'steps: 20 replicas: {replicas} output: "{name}" {rule}'
        job = write_job(tmp_path, PLAIN + settings, model=model, data=regression_data(), fetch="noted_loss")
        troupe.run("train", job)
    assert weights_of(tmp_path / "with") == weights_of(tmp_path / "without")


def test_a_submitted_job_reports_its_history(troupe, tmp_path):
    cluster = troupe.up("--allow-path", tmp_path)
    job = overfitting_job(tmp_path, "steps: 500 replicas: 2 validation { patience: 1 }")
    result = cluster.json("wait", cluster.json("submit", job)["id"])
    assert (result["state"], result["best_step"]) == ("SUCCEEDED", BEST)
    assert steps_of(result) == list(range(5, BEST + 6, 5))


def tuned_job(folder, settings):
    return write_job(folder, PLAIN + settings, model=tunable_model(), data=regression_data())


def test_set_gives_a_variable_its_value_on_every_replica(troupe, tmp_path):
    job = tuned_job(tmp_path, f'steps: 12 replicas: 2 set {{ variable: "learning_rate" value: {RATE} }}')
    result = troupe.json("train", job)
    assert result["evaluate"]["loss"] == pytest.approx(descend(*regression_data(), 20, 12)[1], rel=1e-4)
    assert "trials" not in result


def test_a_new_value_holds_from_the_resumed_step(troupe, tmp_path):
    def job(steps, rate):
        more = f'steps: {steps} set {{ variable: "sgd/learning_rate" value: {rate} }}'
        return tuned_job(tmp_path, more + ' checkpoint { dir: "saved" }')

    first = troupe.json("train", job(10, RATE))
    assert "was not trained with sgd/learning_rate = 0," in troupe.error("train", job(10, 0))
    assert "holds only from step 10" in troupe.run("train", job(20, 0)).stderr
    assert troupe.json("train", job(20, 0))["evaluate"] == first["evaluate"]


@pytest.mark.parametrize(
    ("fetch", "settings", "message"),
    [
        ("loss", 'validation { monitor: "los" }', "did you mean 'loss'"),
        ("seen_total", 'validation { monitor: "seen_total" }', "add maximize: true or false"),
        ('rows" fetch: "total', "validation {}", "not clear which of the figures [rows, total]"),
        ("error", "validation {}", "no 'error' that is a single number"),
        ("loss", "validation { patience: -1 }", "validation.patience: it cannot be negative"),
        ("loss", 'set { variable: "rate" value: 1 }', "a constant or a schedule cannot be set"),
        ("loss", 'set { variable: "w" value: 1 }', "only a single number can be set"),
        ("loss", 'set { variable: "learning_rate" }', "needs a variable and a value"),
        ("loss", 'set { variable: "learning_rate" value: [1, 1.0] }', "1 is given twice"),
        ("loss", 'set { variable: "learning_rate" value: [1, 1e300] }', "1e+300"),
        ("loss", "min_replicas: 2", "from 1 to the job's 1 replicas"),
    ],
)
def test_mistakes_are_named_with_their_line(troupe, tmp_path, fetch, settings, message):
    model = tunable_model()
    job = write_job(
        tmp_path, PLAIN + "steps: 5 " + settings, model=model, data=regression_data(), fetch=fetch
    )
    error = troupe.error("train", job)
    assert message in error
    assert "job.textproto:10: " in error
