"""Where the ops for text and records meet the machine: ICU, files and the memory limit."""

import gzip
import os
import shutil
import subprocess

import numpy as np
import pytest
from built_package import output_of, package
from processes import BUILD, PATIENCE, PROGRAM, ROOT
from text_graphs import dtype, encode, graph, node, placeholder, scalar, text_graph

MIB = 1 << 20


def run_on(value, op, cluster="", **attrs):
    model = graph(placeholder("x", "STRING"), node("y", op, "x", **attrs))
    with package.Session(model, cluster) as session:
        return session.run(["y"], {"x": np.array(value, object)})[0]


def test_icu_is_loaded_only_for_text_that_needs_it(troupe):
    assert "libicu" not in output_of("ldd", PROGRAM, BUILD / "lib/libtroupe.so")
    prefix = troupe.folder / "prefix"
    (prefix / "bin").mkdir(parents=True)
    program = shutil.copy(PROGRAM, prefix / "bin")

    def lower(text):
        nodes = scalar("x", "STRING", text), node("y", "StringLower", "x", encoding='s: "utf-8"')
        (troupe.folder / "model.pbtxt").write_text(text_graph(*nodes))
        command = [program, "run", "model.pbtxt", "--fetch=y"]
        process = troupe.spawn(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        return process.communicate(timeout=PATIENCE)[0].decode(), process.returncode

    assert "plain" in lower("PLAIN")[0]
    assert "lib/troupe/libtroupe_unicode.so is missing" in lower("ÉTÉ")[0]
    shutil.copytree(BUILD / "lib/troupe", prefix / "lib/troupe")
    assert lower("ÉTÉ")[1] == 0


@pytest.mark.parametrize(
    ("value", "op", "attrs"),
    [
        (gzip.compress(bytes(8 * MIB)), "DecodeCompressed", {"compression_type": 's: "GZIP"'}),
        (
            "dtype: DT_FLOAT tensor_shape { dim { size: 100000000 } } float_val: 1",
            "ParseTensor",
            {"out_type": dtype("FLOAT")},
        ),
    ],
    ids=["compressed", "tensor"],
)
def test_a_short_string_cannot_grow_past_the_memory_limit(value, op, attrs):
    value = encode("TensorProto", "tensor.proto", value) if op == "ParseTensor" else value
    with pytest.raises(package.Error) as refusal:
        run_on(value, op, package.Cluster(memory_limit=2 * MIB), **attrs)
    assert refusal.value.code == "RESOURCE_EXHAUSTED"


def test_compressed_data_that_is_cut_short_is_an_error():
    with pytest.raises(package.Error, match="it ends too soon"):
        run_on(gzip.compress(os.urandom(1000))[:500], "DecodeCompressed", compression_type='s: "GZIP"')


def proto_attrs(message, source):
    lists = {"field_names": 'list { s: "count" }', "output_types": "list { type: DT_INT32 }"}
    return lists | {"message_type": f's: "{message}"', "descriptor_source": f's: "{source}"'}


def test_a_local_message_that_troupe_lacks_is_named():
    with pytest.raises(package.Error, match=r"local:// does not have the message 'tensorflow\.RunOptions'"):
        run_on(b"", "DecodeProtoV2", **proto_attrs("tensorflow.RunOptions", "local://"))


def test_descriptors_are_read_only_from_allowed_folders(troupe):
    (troupe.folder / "allowed").mkdir()
    cluster = troupe.up("--allow-path", troupe.folder / "allowed", workers=1)

    def model(folder):
        source = shutil.copy(ROOT / "tests/fixtures/ops/descriptors.bin", folder)
        nodes = scalar("x", "STRING", ""), node("y", "DecodeProtoV2", "x", **proto_attrs("t.All", source))
        (troupe.folder / "model.pbtxt").write_text(text_graph(*nodes))
        return "model.pbtxt"

    assert "-7" in cluster.run("run", model(troupe.folder / "allowed"), "--fetch=y:1").stdout
    assert "outside" in cluster.error("run", model(troupe.folder), "--fetch=y:1")
