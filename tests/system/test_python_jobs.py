"""Jobs that are built from Python values."""

import os
import signal

import numpy as np
import pytest
from built_package import package
from training import RATE, descend, regression_data, tunable_model

X, Y = regression_data()


@pytest.fixture
def fields(tmp_path, monkeypatch):
    folder = tmp_path / 'd\u00e9j\u00e0 "vu" \\'
    folder.mkdir()
    monkeypatch.chdir(folder)
    (folder / "model.pbtxt").write_text(tunable_model())
    np.save("y.npy", Y)
    return {
        "model": "model.pbtxt",
        "init": ["init"],
        "train": package.Step({"x": X.astype(object), "y": "y.npy"}, fetch="loss", target=["train"]),
        "evaluate": package.Step({"x": X.tolist(), "y": package.Source("y.npy")}, fetch="loss"),
        "batch_size": np.int64(20),
        "shuffle": False,
        "epochs": 3,
        "validation": True,
        "set": {"learning_rate": RATE},
    }


def test_a_job_runs_with_one_call(fields):
    lines = []
    result = package.Job(**fields, replicas=2, output="out", checkpoint="saved").run(on_log=lines.append)
    assert result.history == [
        {"step": step, "loss": pytest.approx(descend(X, Y, 20, step)[1], rel=1e-4)} for step in (5, 10, 15)
    ]
    assert (result.steps, result.best_step, result.trials) == (15, 15, [])
    assert result.evaluate == {"loss": result.history[-1]["loss"]}
    assert sum(line.startswith("validation at step") for line in lines) == 3
    assert sorted(os.listdir()) == ["model.pbtxt", "out", "saved", "y.npy"]


def test_a_sweep_plots_a_curve_for_each_trial(fields):
    pytest.importorskip("matplotlib").use("Agg")
    result = package.Job(**fields | {"set": {"learning_rate": np.array([0.01, 0.1])}}).run()
    assert [(trial.set["learning_rate"], trial.best) for trial in result.trials] == [
        (0.01, False),
        (0.1, True),
    ]
    (axes,) = result.plot("history.png").axes
    assert axes.get_title() == "loss"
    assert [(line.get_label(), line.get_xydata().tolist()) for line in axes.lines] == [
        (trial.name, [[entry["step"], entry["loss"]] for entry in trial.history]) for trial in result.trials
    ]
    with open("history.png", "rb") as picture:
        assert picture.read(4) == b"\x89PNG"


def test_a_saved_job_can_be_submitted(troupe, tmp_path, fields):
    jobs = package.Jobs(troupe.up("--allow-path", tmp_path).address)
    job = jobs.wait(jobs.submit(package.Job(**fields).save("job.textproto")))
    assert job.result.history == package.Job(**fields).run().history
    assert len(job) == 14


def test_ctrl_c_saves_and_the_next_run_resumes(fields):
    def interrupt(line):
        if line.startswith("validation at step 10:"):
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        package.Job(**fields | {"epochs": 10**8}, checkpoint="saved").run(on_log=interrupt)
    assert package.Job(**fields | {"epochs": 1}, checkpoint="saved").run().resumed_from_step >= 10


def test_mistakes_name_the_field(fields):
    with pytest.raises(package.Error, match="^INVALID_ARGUMENT: batch_size: it must be 1 or more"):
        package.Job(**fields | {"batch_size": 0}).run()
    with pytest.raises(package.Error, match="epoch"):
        package.Job(**fields, epoch=3).run()
    with pytest.raises(TypeError, match="train's 'x' must be all numbers or all strings, but has NoneType"):
        package.Job(**fields | {"train": {"x": [1.5, None]}}).run()
    with pytest.raises(ValueError, match="give the job a validation"):
        package.Job(**fields | {"validation": False}).run().plot()
