"""A client in a process of its own (driver.cc), and the graph that it runs."""

import subprocess

import text_graphs
from processes import BUILD, PATIENCE, read_line

INT = "type: DT_INT32"

# Feeds, fetches and targets.
CALLABLES = {
    "near": "x near -",  # x + 1, on task 0 alone.
    "across": "x across -",  # x + 3, from task 0 to task 1 and back.
    "init": "- - init",  # Zeroes a counter on task 1.
    "count": "x count -",  # Adds x to it.
    "bulk": "x bulk -",  # x ones, made on task 1 and added up on task 0.
    "endless": "- after_loop -",  # Task 0 waits for a loop on task 1 that never ends.
}


def node(name, op, task, *inputs, **attributes):
    return text_graphs.node(name, op, *inputs, device=f"/job:worker/task:{task}", **attributes)


def constant(name, task, value, scalar=True):
    return text_graphs.constant(name, "INT32", value, scalar=scalar, device=f"/job:worker/task:{task}")


GRAPH = "".join(
    [
        node("x", "Placeholder", 0, dtype=INT),
        constant("axis", 0, 0),
        constant("step", 0, 1),
        constant("zero", 1, 0),
        constant("one", 1, 1),
        constant("flat", 1, -1, scalar=False),
        node("near", "AddV2", 0, "x", "step", T=INT),
        node("far", "AddV2", 1, "near", "one", T=INT),
        node("across", "AddV2", 0, "far", "step", T=INT),
        node("counter", "VarHandleOp", 1, dtype=INT, shape="shape {}", shared_name='s: "counter"'),
        node("init", "AssignVariableOp", 1, "counter", "zero", dtype=INT),
        node("add", "AssignAddVariableOp", 1, "counter", "x", dtype=INT),
        node("count", "ReadVariableOp", 1, "counter", "^add", dtype=INT),
        node("size", "Reshape", 1, "x", "flat", T=INT),
        node("ones", "Fill", 1, "size", "one", T=INT),
        node("bulk", "Sum", 0, "ones", "axis", T=INT),
        node("enter", "Enter", 1, "zero", T=INT, frame_name='s: "loop"'),
        node("merge", "Merge", 1, "enter", "next", T=INT, N="i: 2"),
        node("always", "Equal", 1, "merge", "merge", T=INT),
        node("condition", "LoopCond", 1, "always"),
        node("switch", "Switch", 1, "merge", "condition", T=INT),
        node("next", "NextIteration", 1, "switch:1", T=INT),
        node("exit", "Exit", 1, "switch", T=INT),
        node("after_loop", "AddV2", 0, "exit", "step", T=INT),
    ]
)


def write_graph(folder):
    path = folder / "graph.pbtxt"
    path.write_text(GRAPH)
    return path


class Driver:
    """It starts with a session on GRAPH, in which it has made `callables`."""

    def __init__(self, troupe, address, *callables, prefix=(), failure_timeout=60, chunk_bytes=0):
        self.graph = write_graph(troupe.folder)
        self.process = troupe.spawn(
            [*prefix, BUILD / "bin" / "system_driver", address, int(failure_timeout * 1000), chunk_bytes],
            stdin=subprocess.PIPE,
        )
        self.load(*callables)

    def load(self, *callables):
        assert self.ask(f"load {self.graph}") == "OK"
        for name in callables:
            assert self.make(name) == "OK"

    def send(self, command):
        self.process.stdin.write(f"{command}\n".encode())

    def answer(self):
        return read_line(self.process)

    def ask(self, command):
        self.send(command)
        return self.answer()

    def make(self, name):
        return self.ask(f"make {name} {CALLABLES[name]}")

    def leave(self):
        """Returns the exit status."""
        self.process.stdin.close()
        return self.process.wait(PATIENCE)
