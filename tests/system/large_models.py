"""Models too large for text, and the memory of the processes that handle them."""

import select
import sys
from pathlib import Path

import numpy as np
from built_package import ENVIRONMENT
from processes import BUILD
from text_graphs import constant, dtype, encode, node, scalar, text_graph
from training import shape

MIB = 2**20
FLOAT, INT = dtype("FLOAT"), dtype("INT32")
# A sanitizer keeps freed memory, and has its own.
IS_SANITIZED = "-fsanitize" in (BUILD / "compile_commands.json").read_text()


def on_task(task):
    return "" if task is None else f"/job:worker/task:{task}"


def big_variable(name, mib, task=None):
    """NAME/init fills it with "start", NAME/add adds "x" to row 0, and NAME/ends is its two end rows."""
    rows, device = mib * 256, on_task(task)
    types = {"dtype": FLOAT, "Tindices": INT}
    return (
        node(name, "VarHandleOp", device=device, dtype=FLOAT, shape="shape " + shape(rows, 1024))
        + constant(f"{name}/shape", "INT32", rows, 1024)
        + constant(f"{name}/first", "INT32", 0)
        + constant(f"{name}/rows", "INT32", 0, rows - 1)
        + node(f"{name}/fill", "Fill", f"{name}/shape", "start", device=device, T=FLOAT)
        + node(f"{name}/init", "AssignVariableOp", name, f"{name}/fill", dtype=FLOAT)
        + node(f"{name}/add", "ResourceScatterAdd", name, f"{name}/first", "x", **types)
        + node(f"{name}/ends", "ResourceGather", name, f"{name}/rows", **types)
    )


def big_model(sizes, tasks=None):
    """The nodes of variables v0, v1, ... of these MiB, with "init", "train" and "loss"."""
    names = [f"v{index}" for index in range(len(sizes))]
    return (
        node("x", "Placeholder", dtype=FLOAT, shape="shape " + shape(-1, 1024))
        + scalar("one", "FLOAT", 1)
        + node("start", "PlaceholderWithDefault", "one", dtype=FLOAT, shape="shape {}")
        + "".join(map(big_variable, names, sizes, tasks or [None] * len(sizes)))
        + node("init", "NoOp", *(f"^{name}/init" for name in names))
        + node("train", "NoOp", *(f"^{name}/add" for name in names))
        + node("loss", "L2Loss", "x", T=FLOAT)
    )


def field(number, *parts):
    """A length-delimited field of a protobuf."""
    body = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    head, length = bytearray([number << 3 | 2]), len(body)
    while length >= 128:
        head.append(length & 127 | 128)
        length >>= 7
    return bytes(head) + bytes([length]) + body


def frozen_node(name, value, task=None, values_field=4):
    """A NodeDef of a float constant. Field 4 of a tensor is tensor_content, and field 5 float_val."""
    header = encode("TensorProto", "tensor.proto", f"dtype: DT_FLOAT tensor_shape {shape(*value.shape)}")
    tensor = field(8, header, field(values_field, np.asarray(value, np.float32).tobytes()))
    attrs = field(5, field(1, "dtype"), field(2, b"\x30\x01")) + field(5, field(1, "value"), field(2, tensor))
    return field(1, name) + field(2, "Const") + field(4, on_task(task)) + attrs


def frozen(name, value, **options):
    """A GraphDef of that node, to be added to others."""
    return field(1, frozen_node(name, value, **options))


def write_saved_model(folder, *parts, restore, save=""):
    """Its saver's filename tensor is "prefix"."""
    saver = f'filename_tensor_name: "prefix:0" restore_op_name: "{restore}" save_tensor_name: "{save}"'
    (folder / "saved_model.pbtxt").write_text(
        f"meta_graphs {{ graph_def {{ {text_graph(*parts)} }} saver_def {{ {saver} }} }}"
    )


def own_mib(pid):
    """What a process has in memory but for mapped files."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return 0
    return sum(int(line.split()[1]) for line in lines if line.startswith(("RssAnon", "RssShmem"))) / 1024


def peaks_until_output(child, *pids):
    """The most MiB of `child` and of each of `pids`, until it prints or ends."""
    most = [0] * (1 + len(pids))
    while not select.select([child.stdout], [], [], 0.002)[0]:
        most = [max(old, own_mib(pid)) for old, pid in zip(most, (child.pid, *pids), strict=True)]
    return [0] * len(most) if IS_SANITIZED else most


def start_python(troupe, program, *arguments):
    return troupe.spawn([sys.executable, "-c", "import sys, troupe\n" + program, *arguments], ENVIRONMENT)
