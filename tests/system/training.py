"""Small models as GraphDef text, jobs for them, and what NumPy makes of the same steps."""

import re

import numpy as np
from text_graphs import node

RATE = 0.05
FLOAT = "type: DT_FLOAT"
INT = "type: DT_INT32"


def shape(*dims):
    return "{ " + " ".join(f"dim {{ size: {size} }}" for size in dims) + " }"


def constant(name, value, device=""):
    value = np.asarray(value)
    dtype, field = ("DT_FLOAT", "float_val") if value.dtype.kind == "f" else ("DT_INT32", "int_val")
    tensor = (
        f"tensor {{ dtype: {dtype} tensor_shape {shape(*value.shape)} {field}: {value.ravel().tolist()} }}"
    )
    return node(name, "Const", device=device, dtype=f"type: {dtype}", value=tensor)


def variable(name, *dims, random=False):
    """It is zero, or random, after NAME/init. Its value is NAME/read."""
    size = f"{name}/shape"
    return (
        node(name, "VarHandleOp", dtype=FLOAT, shape="shape " + shape(*dims), shared_name=f's: "{name}"')
        + constant(size, np.array(dims, int))
        + constant(f"{name}/zero", 0.0)
        + (
            node(f"{name}/start", "RandomUniform", size, T=INT, dtype=FLOAT)
            if random
            else node(f"{name}/start", "Fill", size, f"{name}/zero", T=FLOAT)
        )
        + node(f"{name}/init", "AssignVariableOp", name, f"{name}/start", dtype=FLOAT)
        + node(f"{name}/read", "ReadVariableOp", name, dtype=FLOAT)
    )


def squared_error(prediction):
    """`loss` is half the mean square of `error`."""
    return (
        node("y", "Placeholder", dtype=FLOAT, shape="shape " + shape(-1, 1))
        + node("error", "Sub", prediction, "y", T=FLOAT)
        + node("total", "L2Loss", "error", T=FLOAT)
        + node("count", "Size", "y", T=FLOAT)
        + node("rows", "Cast", "count", SrcT=INT, DstT=FLOAT)
        + node("loss", "RealDiv", "total", "rows", T=FLOAT)
        + node("slope", "RealDiv", "error", "rows", T=FLOAT)
        + constant("rate", RATE)
    )


def linear_model(width=4, noisy=False, update="apply"):
    """Regression by gradient descent, which also keeps a running sum of the mean input in `seen`.

    A noisy one starts at random and scales its inputs at random. `update` is "apply", "marked" or "hidden".
    """
    text = node("x", "Placeholder", dtype=FLOAT, shape="shape " + shape(-1, width))
    text += (
        variable("w", width, 1, random=noisy)
        + variable("seen", width)
        + node("init", "NoOp", "^w/init", "^seen/init")
    )
    text += node("x_shape", "Shape", "x", T=FLOAT) + node(
        "noise", "RandomUniform", "x_shape", T=INT, dtype=FLOAT
    )
    text += node("input", "Mul", "x", "noise", T=FLOAT) if noisy else node("input", "Identity", "x", T=FLOAT)
    text += node("prediction", "MatMul", "input", "w/read", T=FLOAT) + squared_error("prediction")
    text += node("gradient", "MatMul", "input", "slope", T=FLOAT, transpose_a="b: true")
    if update == "apply":
        text += node("update", "ResourceApplyGradientDescent", "w", "rate", "gradient", T=FLOAT)
    else:
        mark = "troupe_all_reduce/Identity" if update == "marked" else "plain"
        text += node(mark, "Identity", "gradient", T=FLOAT) + node("change", "Mul", mark, "rate", T=FLOAT)
        text += node("update", "AssignSubVariableOp", "w", "change", dtype=FLOAT)
    text += constant("axis", 0) + node("mean", "Mean", "x", "axis", T=FLOAT)
    text += node("note", "AssignAddVariableOp", "seen", "mean", dtype=FLOAT)
    text += node("seen_total", "Sum", "seen/read", "axis", T=FLOAT)
    return text + node("train", "NoOp", "^update", "^note")


def tunable_model():
    """Its rate is the variable sgd/learning_rate, which starts at zero."""
    text = linear_model().replace("'rate'", "'sgd/learning_rate/read'")
    text = text.replace("'^w/init'", "'^w/init', '^sgd/learning_rate/init'")
    return text + variable("sgd/learning_rate")


def embedding_model(size, marked):
    """Looks each prediction up in a table, whose gradient is sparse."""
    text = (
        node("x", "Placeholder", dtype=INT, shape="shape " + shape(-1))
        + variable("w", size, 1)
        + node("init", "NoOp", "^w/init")
    )
    text += node("prediction", "ResourceGather", "w", "x", dtype=FLOAT, Tindices=INT) + squared_error(
        "prediction"
    )
    values, indices = (
        ("troupe_all_reduce/Identity", "troupe_all_reduce/Identity_1") if marked else ("slope", "x")
    )
    if marked:
        text += node(values, "Identity", "slope", T=FLOAT) + node(indices, "Identity", "x", T=INT)
    text += constant("none", 0.0)
    return text + node(
        "train",
        "ResourceSparseApplyProximalGradientDescent",
        "w",
        "rate",
        "none",
        "none",
        values,
        indices,
        T=FLOAT,
        Tindices=INT,
    )


def regression_data(rows=100, width=4):
    random = np.random.default_rng(1)
    x = (random.normal(size=(rows, width)) * 2 / width**0.5).astype(np.float32)
    return x, (x @ random.normal(size=(width, 1))).astype(np.float32)


def descend(x, y, batch_size, steps):
    """The loss of the last step in file order, and the loss over all rows after it."""
    weights = np.zeros((x.shape[1], 1))
    for step in range(steps):
        start = step % (len(x) // batch_size) * batch_size
        rows = slice(start, start + batch_size)
        error = x[rows] @ weights - y[rows]
        weights -= RATE * x[rows].T @ error / batch_size
    return np.mean(error**2) / 2, np.mean((x @ weights - y) ** 2) / 2


def write_job(folder, settings, *, model=None, data=None, files=("x.npy", "y.npy"), fetch="loss"):
    """Writes job.textproto, and the model and data if they are given."""
    if model:
        (folder / "model.pbtxt").write_text(model)
    for file, array in zip(files, data or (), strict=False):
        np.save(folder / file, array)
    inputs = "".join(
        f'  input {{ name: "{name}" file: "{file}" }}\n' for name, file in zip("xy", files, strict=True)
    )
    (folder / "job.textproto").write_text(
        f'model: "model.pbtxt" init: "init"\ntrain {{ fetch: "loss" target: "train"\n{inputs}}}\n'
        f'evaluate {{ fetch: "{fetch}"\n{inputs}}}\n{settings}\n'
    )
    return "job.textproto"


def with_results_in(folder, example_job):
    return re.sub(r'[^"]+(?=/(checkpoints|trained)")', folder, example_job)


def weights_of(output):
    return (output / "variables" / "variables.data-00000-of-00001").read_bytes()
