"""Writes small GraphDefs without TensorFlow."""

import subprocess

from processes import ROOT


def dtype(name):
    return f"type: DT_{name}"


def tensor(kind, *values, scalar=False):
    field = {"FLOAT": "float_val", "INT32": "int_val", "INT64": "int64_val", "STRING": "string_val"}[kind]
    dims = "" if scalar else f"dim {{ size: {len(values)} }}"
    return f"tensor {{ dtype: DT_{kind} tensor_shape {{ {dims} }} {field}: {list(values)} }}"


def node(name, op, *inputs, device="", field="node", **attrs):
    """Each attribute is the text of an AttrValue."""
    listed = "".join(f' attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attrs.items())
    return f'{field} {{ name: "{name}" op: "{op}" input: {list(inputs)} device: "{device}"{listed} }}\n'


def placeholder(name, kind="FLOAT", **options):
    return node(name, "Placeholder", dtype=dtype(kind), **options)


def constant(name, kind, *values, scalar=False, **options):
    return node(name, "Const", dtype=dtype(kind), value=tensor(kind, *values, scalar=scalar), **options)


def function(name, argument, result, returned, *nodes):
    """A function of one argument, "x". Make its nodes with field="node_def"."""
    return f"""library {{ function {{
        signature {{ name: "{name}" input_arg {{ name: "x" {dtype(argument)} }}
                     output_arg {{ name: "y" {dtype(result)} }} }}
        {"".join(nodes)} ret {{ key: "y" value: "{returned}" }} }} }}\n"""


def encode(message, file, text):
    command = ["protoc", f"-I{ROOT}", f"--encode=troupe.pb.{message}", ROOT / "proto" / file]
    return subprocess.run(command, input=text.encode(), stdout=subprocess.PIPE, check=True).stdout


def graph(*parts):
    """The bytes of a GraphDef of nodes and functions."""
    prefix = "library {"
    functions = "".join(part[len(prefix) : part.rindex("}")] for part in parts if part.startswith(prefix))
    nodes = "".join(part for part in parts if not part.startswith(prefix))
    return encode(
        "GraphDef", "graph.proto", f"{nodes} library {{ {functions} }} versions {{ producer: 2129 }}"
    )


def endless_loop():
    """The node "loop" runs for as long as the int32 "x" is not zero, and never changes it."""
    same = 'func { name: "same" }'
    return graph(
        placeholder("x", "INT32"),
        node("loop", "While", "x", T="list { type: DT_INT32 }", cond=same, body=same),
        function("same", "INT32", "INT32", "x"),
    )
