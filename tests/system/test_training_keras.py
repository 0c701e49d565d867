"""Jobs give what Keras's `fit` and `evaluate` gave for the models in tests/fixtures/keras."""

import json
import shutil
import tarfile

import numpy as np
import pytest
from built_package import package
from plugins import CPU_PLUGIN, needs_cpu_plugin
from processes import ROOT
from text_graphs import constant, graph, node, scalar
from training import FLOAT

STEPS_AN_EPOCH = 4  # Three batches of seven rows, and one of two.
COMMON_MODELS = ["summed_loss", "dice_and_synchronized_batch_norm", "masked_lstm", "masked_gru", "attention"]
OTHER_MODELS = ["penalties", "loss_scaling", "many_figures", "averaged_weights", "table_in_cond"]
OTHER_MODELS += ["older_keras_penalties", "older_keras_many_figures"]
# With weights, records, strings or steps of their own. The first ones are divided throughout.
DIVIDED_FEATURES = ["class_weight", "sample_weight", "timestep_weights", "examples", "single_records"]
DIVIDED_FEATURES += [
    "own_step",
    "own_trackers",
    "autoencoder",
    "tf_keras_both_weights",
    "tf_keras_transformer",
]
OTHER_FEATURES = ["lines", "bigrams", "feature_space", "gan", "tf_keras_legacy_optimizer", "tf_keras_gan"]


class Export:
    """A copy of one fixture's folder, and what Keras made of its job."""

    def __init__(self, troupe, folder):
        self.troupe = troupe
        self.folder = folder
        self.expected = json.loads((folder / "expected.json").read_text())

    def job(self, settings, steps=None):
        text = (self.folder / "job.textproto").read_text()
        path = self.folder / "changed.textproto"
        path.write_text((text.replace("epochs: 2", f"steps: {steps}") if steps else text) + settings)
        return path

    def train(self, replicas, settings="", steps=None):
        """The result, and the lines of the log."""
        job = self.job(f"replicas: {replicas} {settings}", steps)
        done = self.troupe.run("train", job, "--json", "--threads", 1)
        return json.loads(done.stdout), done.stderr.splitlines()

    def assert_close(self, got, wanted, name):
        tolerance = self.expected["tolerance"]
        assert np.shape(got) == np.shape(wanted), name
        np.testing.assert_allclose(got, wanted, tolerance, tolerance / 10, err_msg=name)

    def assert_figures(self, **phases):
        for phase, figures in phases.items():
            assert figures.keys() == self.expected[phase].keys()
            for name, value in figures.items():
                self.assert_close(value, self.expected[phase][name], f"{phase} {name}")

    def assert_weights(self):
        """Reads the output's checkpoint by key, as TensorFlow does."""
        keys = list(self.expected["weights"])
        reader = graph(
            scalar("prefix", "STRING", str(self.folder / "trained/variables/variables")),
            constant("keys", "STRING", *keys),
            constant("slices", "STRING", *[""] * len(keys)),
            node(
                "read",
                "RestoreV2",
                "prefix",
                "keys",
                "slices",
                dtypes=f"list {{ {f'{FLOAT} ' * len(keys)} }}",
            ),
        )
        with package.Session(reader, threads=1) as session:
            weights = session.run(fetch=[f"read:{i}" for i in range(len(keys))])
        for key, weight in zip(keys, weights, strict=True):
            self.assert_close(weight, self.expected["weights"][key], key)

    def assert_as_keras(self, result):
        self.assert_figures(
            **{phase: result[phase] for phase in ("train", "evaluate") if phase in self.expected}
        )
        self.assert_weights()


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keras")
    for path in (ROOT / "tests/fixtures/keras").glob("*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(folder)
    return folder


@pytest.fixture
def export(troupe, tmp_path, unpacked):
    return lambda name: Export(troupe, shutil.copytree(unpacked / name, tmp_path / name))


def starting(word, log):
    return [line for line in log if line.startswith(word)]


# The last batch is divided among two replicas, and has too few rows for four.
@pytest.mark.parametrize("replicas", [1, 2, 4])
@pytest.mark.parametrize("name", COMMON_MODELS + OTHER_MODELS)
def test_a_divided_job_ends_as_keras_does(export, name, replicas):
    model = export(name)
    result, log = model.train(replicas)
    model.assert_as_keras(result)
    assert not starting("warning:", log)
    assert name not in COMMON_MODELS or not starting("note:", log)


@pytest.mark.parametrize(("replicas", "split", "microbatches"), [(1, 3, 4), (2, 2, 3)])
@pytest.mark.parametrize("name", [*COMMON_MODELS, *OTHER_MODELS, "stateful_rnn", "contrastive_loss"])
def test_a_pipelined_job_ends_as_keras_does(export, name, replicas, split, microbatches):
    model = export(name)
    result, log = model.train(replicas, f"split: {split} microbatches: {microbatches} shard_optimizer: true")
    model.assert_as_keras(result)
    if name in COMMON_MODELS:
        assert bool(starting("note: the step needs a figure of the whole batch", log)) == name.startswith(
            "dice"
        )


@pytest.mark.parametrize("replicas", [1, 2, 3])
@pytest.mark.parametrize("name", DIVIDED_FEATURES + OTHER_FEATURES)
def test_weights_records_strings_and_own_steps_end_as_in_keras(export, name, replicas):
    model = export(name)
    result, log = model.train(replicas)
    model.assert_as_keras(result)
    assert not starting("warning:", log)
    assert name not in DIVIDED_FEATURES or not starting("note:", log)


@pytest.mark.parametrize("name", ["autoencoder", "examples", "tf_keras_both_weights"])
def test_validation_leaves_training_as_it_was(export, name):
    """Each of the autoencoder's steps, also of evaluation, changes a variable that its noise depends on."""
    model = export(name)
    result, _ = model.train(2, "validation { every_steps: 1 }")
    assert len(result["history"]) == result["steps"]
    model.assert_figures(train=result["train"])


@pytest.mark.parametrize("name", ["gan", "tf_keras_gan"])
def test_each_optimizers_rate_has_a_name_of_its_own(export, name):
    model = export(name)
    frozen = [f'set {{ variable: "{each}_optimizer/learning_rate" value: 0 }}' for each in "dg"]
    first_step = model.train(1, " ".join(frozen), steps=1)[0]["train"]
    assert model.train(1, " ".join(frozen), steps=4)[0]["train"] == first_step
    assert model.train(1, frozen[0], steps=4)[0]["train"] != first_step


def test_an_export_with_preprocessing_predicts_from_records(export):
    model = export("lines")
    sentences = np.array([["red sea"], ["the blue sky! of"]])
    lines = np.array([f"{sentence},0" for (sentence,) in sentences])
    with package.Session(model.folder / "model", threads=1) as session:
        (wanted,) = session.signature("serving_default")(x=sentences).values()
        (got,) = session.signature("predict_records")(records=lines).values()
    np.testing.assert_array_equal(got, wanted)


ON_PJRT = f'device: "pjrt:{CPU_PLUGIN}"'


@needs_cpu_plugin
@pytest.mark.parametrize(
    ("name", "replicas", "settings"),
    [
        ("masked_lstm", 1, ""),
        ("many_figures", 1, ""),
        ("stateful_rnn", 1, ""),
        ("table_in_cond", 1, ""),
        ("attention", 2, ""),
        ("loss_scaling", 2, ""),
        ("dice_and_synchronized_batch_norm", 2, ""),
        ("masked_gru", 1, "split: 2 microbatches: 2"),
        ("averaged_weights", 2, "split: 2 microbatches: 2 shard_optimizer: true"),
    ],
)
def test_a_job_on_accelerators_ends_as_keras_does(export, name, replicas, settings):
    model = export(name)
    model.assert_as_keras(model.train(replicas, f"{settings} {ON_PJRT}")[0])


@needs_cpu_plugin
@pytest.mark.parametrize(("first", "then"), [(ON_PJRT, ""), ("", ON_PJRT)])
def test_a_job_resumes_on_another_kind_of_device(export, first, then):
    model, saving = export("averaged_weights"), 'checkpoint { dir: "saved" }'
    model.train(2, f"{saving} {first}", steps=3)
    result, _ = model.train(1, f"{saving} {then}")
    assert result["resumed_from_step"] == 3
    model.assert_as_keras(result)


def test_plain_batch_norm_takes_each_microbatchs_own_statistics(export):
    model = export("plain_batch_norm")
    model.assert_as_keras(model.train(1, "microbatches: 3")[0])


@pytest.mark.parametrize("replicas", [1, 3])
@pytest.mark.parametrize("name", ["stateful_rnn", "contrastive_loss"])
def test_work_that_cannot_be_divided_is_done_whole_and_noted(export, name, replicas):
    model = export(name)
    result, log = model.train(replicas)
    model.assert_as_keras(result)
    assert ["cannot work on a share" in note for note in starting("note:", log)] == [True] * (replicas > 1)


def test_plain_batch_norm_takes_each_shares_own_statistics(export):
    model = export("plain_batch_norm")
    result, log = model.train(3)
    model.assert_as_keras(result)
    assert not starting("note:", log)


@pytest.mark.parametrize("stop", [STEPS_AN_EPOCH - 1, STEPS_AN_EPOCH, STEPS_AN_EPOCH + 1])
def test_a_job_resumes_around_its_last_batch_with_its_weights_not_yet_averaged(export, stop):
    model, saving = export("averaged_weights"), 'checkpoint { dir: "saved" }'
    model.train(3, saving, steps=stop)
    result, _ = model.train(2, saving)
    assert (result["resumed_from_step"], result["steps"]) == (stop, 2 * STEPS_AN_EPOCH)
    model.assert_as_keras(result)


def test_a_finished_job_reports_its_vector_metrics_again(export):
    model, saving = export("many_figures"), 'checkpoint { dir: "saved" }'
    model.train(2, saving)
    result, _ = model.train(2, saving)
    assert result["resumed_from_step"] == result["steps"]
    model.assert_as_keras(result)


def test_a_submitted_job_reports_vector_metrics(export, troupe, tmp_path):
    model = export("many_figures")
    assert any(isinstance(figure, list) for figure in model.expected["evaluate"].values())
    cluster = troupe.up("--allow-path", tmp_path)
    job = cluster.json("submit", model.job("replicas: 2"))["id"]
    model.assert_as_keras(cluster.json("wait", job))
    info = package.Jobs(cluster.address).get(job)
    model.assert_figures(train=info.train, evaluate=info.evaluate)


def test_a_stateful_rnn_needs_the_batch_size_that_it_was_built_for(export, troupe):
    job = export("stateful_rnn").job("replicas: 2")
    job.write_text(job.read_text().replace("batch_size: 7", "batch_size: 14"))
    assert "takes exactly 7 rows, so batch_size must be that" in troupe.error("train", job)


@pytest.mark.parametrize("name", ["version_1_summed_loss", "version_1_dice_and_synchronized_batch_norm"])
def test_a_version_1_export_whose_result_is_right_gives_no_warning(export, name):
    model = export(name)
    result, log = model.train(3)
    model.assert_as_keras(result)
    assert not starting("warning:", log)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("version_1_auc", "can only average each batch's auc, which"),
        ("version_1_two_outputs", "leaves out each output's loss"),
        ("version_1_averaged_weights", "the averaged weights of use_ema"),
        ("older_keras_version_1_summed_loss", "holds each weight twice"),
    ],
)
def test_a_version_1_export_trains_and_says_what_it_gets_wrong(export, name, reason):
    model = export(name)
    result, log = model.train(3)
    model.assert_close(result["train"]["loss"], model.expected["train"]["loss"], "loss")
    (warning,) = starting("warning:", log)
    assert reason in warning and ";" not in warning and warning.endswith("Export it again")


def test_both_copies_of_an_older_kerass_weights_are_trained(export):
    model = export("older_keras_version_1_summed_loss")
    assert len(model.expected["weights"]) == 2 * 4
    model.assert_as_keras(model.train(2)[0])


def test_an_export_of_a_newer_version_is_refused(export, troupe):
    assert "exported by a newer Troupe" in troupe.error("train", export("version_3_summed_loss").job(""))
