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


def text_graph(*parts):
    prefix = "library {"
    functions = "".join(part[len(prefix) : part.rindex("}")] for part in parts if part.startswith(prefix))
    return "".join(part for part in parts if not part.startswith(prefix)) + f"library {{ {functions} }}"


def scalar(name, kind, value, **options):
    return constant(name, kind, value, scalar=True, **options)


def repeated(name, kind, value, *dims, **options):
    shape = " ".join(f"dim {{ size: {dim} }}" for dim in dims)
    stored = f"tensor {{ dtype: DT_{kind} tensor_shape {{ {shape} }} {value} }}"
    return node(name, "Const", dtype=dtype(kind), value=stored, **options)


def inner(*arguments, **attrs):
    return node(*arguments, field="node_def", **attrs)


def graph(*parts):
    """The bytes of a GraphDef of nodes and functions."""
    return encode("GraphDef", "graph.proto", text_graph(*parts) + " versions { producer: 2129 }")


def endless(kind, start, returned, *body):
    """A loop without end over one value, which `body` knows as "x". The scalar "y" waits for it."""
    yield function("always", kind, "INT32", "one:output:0", scalar("one", "INT32", 1, field="node_def"))
    yield function("body", kind, kind, returned, *body)
    functions = {"cond": 'func { name: "always" }', "body": 'func { name: "body" }'}
    yield node("loop", "While", start, T=f"list {{ {dtype(kind)} }}", **functions)
    yield node("y", "Size", "loop", T=dtype(kind))


def endless_loop():
    """The node "loop" runs for as long as the int32 "x" is not zero, and never changes it."""
    same = 'func { name: "same" }'
    return graph(
        placeholder("x", "INT32"),
        node("loop", "While", "x", T="list { type: DT_INT32 }", cond=same, body=same),
        function("same", "INT32", "INT32", "x"),
    )
