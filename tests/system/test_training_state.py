"""State other than a model's initialised variables is saved too, or else the job is refused."""

import numpy as np
import pytest
from training import FLOAT, INT, constant, linear_model, node, regression_data, write_job

SAVING = 'batch_size: 16 shuffle: false checkpoint { dir: "saved" } output: "out"'
TABLE = {"key_dtype": INT, "value_dtype": FLOAT}


def training_also(*names):
    return linear_model().replace("'^note'", ", ".join(f"'^{name}'" for name in ("note", *names)))


def tallying_model(version="V2", table=None):
    """Each step adds its mean label to the entry that `tally` gives."""
    types = {"Tin": INT, "Tout": FLOAT}
    return (
        training_also("insert")
        + (table or node("table", "MutableHashTable" + version, **TABLE))
        + constant("key", 7)
        + constant("nothing", 0.0)
        + constant("axes", [0, 1])
        + node("tally", "LookupTableFind" + version, "table", "key", "nothing", **types)
        + node("label", "Mean", "y", "axes", T=FLOAT)
        + node("sum", "AddV2", "tally", "label", T=FLOAT)
        + node("insert", "LookupTableInsert" + version, "table", "key", "sum", **types)
    )


def table_from_a_function(caller):
    maker = node("made", "MutableHashTableV2", shared_name='s: "counts"', **TABLE)
    library = f"""library {{ function {{
        signature {{ name: "make" output_arg {{ name: "handle" type: DT_RESOURCE }} is_stateful: true }}
        {maker.replace("node", "node_def", 1)} ret {{ key: "handle" value: "made:table_handle:0" }} }} }}\n"""
    make, types = 'func { name: "make" }', {"Tin": "list {}", "Tout": "list { type: DT_RESOURCE }"}
    if caller == "call":
        return library + node("table", "StatefulPartitionedCall", f=make, **types)
    return library + node("table", "If", "count", Tcond=INT, then_branch=make, else_branch=make, **types)


def tally_after(steps):
    return pytest.approx(regression_data()[1][: 16 * steps].sum() / 16, rel=1e-5)


def tally_of(troupe, *arguments):
    return troupe.json("run", *arguments, "--fetch=tally")["outputs"]["tally"]["values"][0]


def train(troupe, folder, settings, model, fetch="tally"):
    return troupe.json("train", write_job(folder, settings, model=model, data=regression_data(), fetch=fetch))


@pytest.mark.parametrize("version", ["", "V2"])
def test_a_mutable_table_is_in_the_checkpoint_and_the_output(troupe, tmp_path, version):
    for steps in (2, 5):
        result = train(troupe, tmp_path, f"{SAVING} steps: {steps}", tallying_model(version))
    assert (result["resumed_from_step"], result["evaluate"]["tally"]) == (2, tally_after(5))
    for source in (["out"], ["model.pbtxt", "--restore=saved/step-000000005"]):
        assert tally_of(troupe, *source) == tally_after(5)
    assert tally_of(troupe, "out", "--restore=saved/step-000000002") == tally_after(2)


@pytest.mark.parametrize("table", [None, table_from_a_function("call")], ids=["plain", "in_a_call"])
def test_a_session_saves_its_tables(troupe, tmp_path, table):
    (tmp_path / "model.pbtxt").write_text(tallying_model(table=table))
    np.save(tmp_path / "y.npy", regression_data()[1][:16])
    troupe.run("run", "model.pbtxt", "--init=init", "--feed=y=y.npy", "--target=insert", "--save=saved")
    assert tally_of(troupe, "model.pbtxt", "--restore=saved") == tally_after(1)


@pytest.mark.parametrize("caller", ["call", "If"])
def test_a_table_that_a_function_makes_is_in_the_checkpoint(troupe, tmp_path, caller):
    model = tallying_model(table=table_from_a_function(caller))
    for steps in (2, 5):
        result = train(troupe, tmp_path, SAVING.replace('output: "out"', f"steps: {steps}"), model)
    assert (result["resumed_from_step"], result["evaluate"]["tally"]) == (2, tally_after(5))
    restore = "--restore=saved/step-000000005"
    assert tally_of(troupe, "model.pbtxt", restore, "--feed=y=y.npy") == tally_after(5)


@pytest.mark.parametrize(("caller", "reason"), [("call", "only a function"), ("If", "the function 'make'")])
def test_state_that_cannot_be_saved_is_refused_by_name(troupe, tmp_path, caller, reason):
    model = tallying_model(table=table_from_a_function(caller))
    job = write_job(tmp_path, f"{SAVING} steps: 2", model=model, data=regression_data())
    error = troupe.error("train", job)
    assert "made' cannot be saved" in error and reason in error
    assert train(troupe, tmp_path, "batch_size: 16 steps: 2", model, "loss")["steps"] == 2


def test_a_variable_that_holds_a_list_is_refused_by_name(troupe, tmp_path):
    variant = "type: DT_VARIANT"
    model = (
        training_also("keep")
        + node("history", "VarHandleOp", dtype=variant, shape="shape {}")
        + constant("any_shape", -1)
        + node("list", "TensorListFromTensor", "y", "any_shape", element_dtype=FLOAT, shape_type=INT)
        + node("keep", "AssignVariableOp", "history", "list", dtype=variant)
    )
    job = write_job(tmp_path, f"{SAVING} steps: 2", model=model, data=regression_data())
    assert "'history' cannot be saved, as it holds variant" in troupe.error("train", job)


def test_a_variable_that_a_step_is_the_first_to_assign_is_saved(troupe, tmp_path):
    model = (
        training_also("keep")
        + node("last", "VarHandleOp", dtype=FLOAT, shape="shape {}")
        + node("keep", "AssignVariableOp", "last", "loss", dtype=FLOAT)
        + node("last_loss", "ReadVariableOp", "last", dtype=FLOAT)
    )
    for resumed_from in (0, 3):
        result = train(troupe, tmp_path, f"{SAVING} steps: 3", model, "last_loss")
        assert result["resumed_from_step"] == resumed_from
        assert result["evaluate"]["last_loss"] == pytest.approx(result["train"]["loss"])
    outputs = troupe.json("run", "out", "--fetch", "last_loss")["outputs"]
    assert outputs["last_loss"]["values"] == pytest.approx([result["train"]["loss"]])


def test_replicas_fill_their_tables_as_one_machine_does(troupe, tmp_path):
    result = train(troupe, tmp_path, f"{SAVING} steps: 2 replicas: 3", tallying_model())
    assert result["evaluate"]["tally"] == tally_of(troupe, "out") == tally_after(2)
