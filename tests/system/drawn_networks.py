"""Training graphs with hand-written gradients: an embedding, dense layers, a loss and an optimizer."""

import random
from dataclasses import dataclass

import numpy as np
from training import FLOAT, INT, constant, node, shape

OPTIMIZERS = ["descent", "adam", "momentum", "adagrad"]
STARTS = ["RandomUniform", "RandomStandardNormal", "TruncatedNormal", "StatelessRandomNormal", "Fill"]
TRUE = "b: true"


@dataclass
class Network:
    """`text` takes the rows "x" of a table and the targets "y". It has "init", "train", "loss" and "output".

    Each of `variables` has NAME/sample, which is its first and last row. "momentum" is written in
    element-wise ops, as Keras writes it, and "adagrad" updates the table by rows. A loss that is "masked"
    leaves out row 0.
    """

    table_rows: int = 50
    widths: tuple[int, ...] = (8, 8, 8)  # Of the table, and then of each dense layer's result.
    optimizer: str = "descent"
    loss: str = "mean"  # Or "sum" or "masked".
    start: str = "RandomUniform"
    references: bool = False  # TensorFlow 1's kind of variable.
    clipped: bool = False
    noisy: bool = False
    joined: bool = False  # All gradients pass through one IdentityN, as in Keras.
    checked: bool = False  # An Assert on the output's shape follows an IdentityN, as with Keras's swish.

    @classmethod
    def drawn(cls, seed):
        draw = random.Random(seed)
        return cls(
            table_rows=draw.choice([50, 3001, 4096]),
            widths=(32, *draw.choices([3, 24, 64, 161], k=draw.randint(1, 5))),
            optimizer=draw.choice(OPTIMIZERS),
            loss=draw.choice(["mean", "sum", "masked"]),
            start=draw.choice(STARTS),
            references=draw.random() < 0.3,
            clipped=draw.random() < 0.3,
            joined=draw.random() < 0.5,
        )

    def __post_init__(self):
        self.lines, self.variables, self.bytes, self.updates = [], {}, {}, []
        self.add("x", "Placeholder", dtype=INT, shape="shape " + shape(-1))
        self.add("y", "Placeholder", dtype=FLOAT, shape="shape " + shape(-1, self.widths[-1]))
        gradients = self.backward(self.forward())
        if self.joined:
            self.add("join", "IdentityN", *gradients.values(), T=f"list {{ {f'{FLOAT} ' * len(gradients)} }}")
            gradients = {name: f"join:{index}" for index, name in enumerate(gradients)}
        if self.clipped:
            gradients = self.clip(gradients)
        for name, gradient in gradients.items():
            getattr(self, self.optimizer)(name, gradient)
        self.add("init", "NoOp", *(f"^{name}/init" for name in self.variables))
        self.add("train", "NoOp", *(f"^{update}" for update in self.updates))
        self.text = "".join(self.lines)

    def data(self, rows, seed=0):
        draw = np.random.default_rng(seed)
        x = draw.choice([0, 1, self.table_rows - 1, *draw.integers(0, self.table_rows, rows // 2)], rows)
        return x.astype("int32"), draw.uniform(-1, 1, (rows, self.widths[-1])).astype("float32")

    def add(self, name, op, *operands, **attrs):
        """An operand is a tensor's name or a constant."""
        inputs = [
            operand if isinstance(operand, str) else f"{name}/{i}" for i, operand in enumerate(operands)
        ]
        self.lines += [
            constant(text, value) for text, value in zip(inputs, operands, strict=True) if text is not value
        ]
        self.lines.append(node(name, op, *inputs, **attrs))
        return name

    def math(self, name, op, *operands, **attrs):
        return self.add(name, op, *operands, T=FLOAT, **attrs)

    def variable(self, name, *dims, start=None):
        self.variables[name], self.bytes[name] = dims, 4 * int(np.prod(dims))
        self.add(
            name,
            "VariableV2" if self.references else "VarHandleOp",
            dtype=FLOAT,
            shape="shape " + shape(*dims),
        )
        if start is not None or self.start == "Fill":
            value = self.math(f"{name}/start", "Fill", dims, 0.02 if start is None else start)
        else:
            types = {"T": INT, "dtype": FLOAT}
            seeds = {"Tseed": INT} if "Stateless" in self.start else {"seed": f"i: {len(self.variables)}"}
            drawn = self.add(
                f"{name}/drawn",
                self.start,
                dims,
                *[[len(self.variables), 7]] * ("Tseed" in seeds),
                **types,
                **seeds,
            )
            value = self.math(f"{name}/start", "Mul", drawn, 0.5 if name == "table" else 0.5 / dims[0] ** 0.5)
        self.write(f"{name}/init", "Assign", name, value)
        self.look_up(f"{name}/sample", self.read(name), [0, dims[0] - 1])
        return name

    def read(self, name, suffix="read", *after):
        if self.references:
            return self.math(f"{name}/{suffix}", "Identity", name, *after)
        return self.add(f"{name}/{suffix}", "ReadVariableOp", name, *after, dtype=FLOAT)

    def write(self, name, op, *operands):
        return (
            self.math(name, op, *operands)
            if self.references
            else self.add(name, op + "VariableOp", *operands, dtype=FLOAT)
        )

    def look_up(self, name, table, rows):
        return self.add(name, "GatherV2", table, rows, 0, Tparams=FLOAT, Tindices=INT, Taxis=INT)

    def forward(self):
        self.variable("table", self.table_rows, self.widths[0])
        if self.references or self.optimizer == "momentum":
            values = [self.look_up("table/rows", "table/read", "x")]
        else:
            values = [self.add("table/rows", "ResourceGather", "table", "x", dtype=FLOAT, Tindices=INT)]
        if self.noisy:
            noise = self.add(
                "noise", "RandomUniform", self.math("noise/shape", "Shape", values[0]), T=INT, dtype=FLOAT
            )
            values = [self.math("noisy_rows", "AddV2", values[0], noise)]
        for layer, (width, next_width) in enumerate(zip(self.widths, self.widths[1:], strict=False)):
            kernel = self.variable(f"dense_{layer}/kernel", width, next_width)
            bias = self.variable(f"dense_{layer}/bias", next_width, start=0.01)
            product = self.math(f"dense_{layer}/MatMul", "MatMul", values[-1], f"{kernel}/read")
            shifted = self.math(f"dense_{layer}/BiasAdd", "BiasAdd", product, f"{bias}/read")
            values.append(self.math(f"dense_{layer}/Tanh", "Tanh", shifted))
        self.math("output", "Identity", *(self.check(*values[-2:]) if self.checked else values[-1:]))
        kept = self.add("kept", "GreaterEqual", "x", int(self.loss == "masked"), T=INT)
        mask = self.add("mask", "Cast", kept, SrcT="type: DT_BOOL", DstT=FLOAT)
        self.math(
            "error",
            "Mul",
            self.math("difference", "Sub", "output", "y"),
            self.math("column", "ExpandDims", mask, 1),
        )
        count = self.math("count", "Maximum", self.math("rows", "Sum", mask, 0), 1.0)
        self.math("divisor", "Identity", 20.0 if self.loss == "sum" else count)
        self.math("loss", "RealDiv", self.math("total", "L2Loss", "error"), "divisor")
        return values

    def check(self, other, value):
        value = self.add("check/joined", "IdentityN", value, other, T="list { type: [DT_FLOAT, DT_FLOAT] }")
        size = self.math("check/size", "Size", value)
        holds = self.add("check/holds", "Greater", size, 0, T=INT)
        return value, "^" + self.add("check", "Assert", holds, size, T="list { type: DT_INT32 }")

    def backward(self, values):
        """The table's gradient is that of the rows "x"."""
        slope, gradients = self.math("gradients/slope", "RealDiv", "error", "divisor"), {}
        for layer in reversed(range(len(values) - 1)):
            name, scope = f"dense_{layer}", f"gradients/dense_{layer}"
            slope = self.math(f"{scope}/TanhGrad", "TanhGrad", values[layer + 1], slope)
            gradients[f"{name}/bias"] = self.math(f"{scope}/bias", "BiasAddGrad", slope)
            gradients[f"{name}/kernel"] = self.math(
                f"{scope}/kernel", "MatMul", values[layer], slope, transpose_a=TRUE
            )
            slope = self.math(f"{scope}/input", "MatMul", slope, f"{name}/kernel/read", transpose_b=TRUE)
        gradients["table"] = slope
        # No update may overtake the backward pass.
        self.after = [f"^{slope}"] * self.references
        return {
            name: self.math(f"troupe_all_reduce/{name.replace('/', '_')}", "Identity", value)
            for name, value in gradients.items()
        }

    def clip(self, gradients):
        squares = [self.math(f"clip/{name}/square", "L2Loss", value) for name, value in gradients.items()]
        norm = self.math("clip/norm", "Sqrt", self.math("clip/sum", "AddN", *squares, N=f"i: {len(squares)}"))
        factor = self.math("clip/factor", "RealDiv", 0.05, self.math("clip/bound", "Maximum", norm, 0.05))
        return {name: self.math(f"clip/{name}", "Mul", value, factor) for name, value in gradients.items()}

    def dense(self, name, gradient):
        if name != "table":
            return gradient
        return self.math("table/gradient", "UnsortedSegmentSum", gradient, "x", self.table_rows, Tindices=INT)

    def apply(self, name, op, *operands, **attrs):
        op = op if self.references else "Resource" + op
        self.updates.append(self.math(f"{name}/update", op, name, *operands, *self.after, **attrs))

    def descent(self, name, gradient):
        if name != "table":
            return self.apply(name, "ApplyGradientDescent", 0.1, gradient)
        types = {"T" if self.references else "dtype": FLOAT, "Tindices": INT}
        step = self.math("table/step", "Mul", gradient, 0.1)
        return self.updates.append(
            self.add(
                "table/update", "Resource" * (not self.references) + "ScatterSub", name, "x", step, **types
            )
        )

    def adam(self, name, gradient):
        slots = [self.variable(f"{name}/{slot}", *self.variables[name], start=0.0) for slot in "mv"]
        self.apply(name, "ApplyAdam", *slots, 0.9, 0.99, 0.01, 0.9, 0.99, 1e-3, self.dense(name, gradient))

    def adagrad(self, name, gradient):
        slot = self.variable(f"{name}/squares", *self.variables[name], start=0.1)
        if name != "table":
            return self.apply(name, "ApplyAdagrad", slot, 0.1, gradient)
        return self.apply(name, "SparseApplyAdagrad", slot, 0.1, gradient, "x", Tindices=INT)

    def momentum(self, name, gradient):
        slot = self.variable(f"{name}/velocity", *self.variables[name], start=0.0)
        kept = self.math(f"{slot}/kept", "Mul", f"{slot}/read", 0.9)
        step = self.math(f"{slot}/step", "Mul", self.dense(name, gradient), 0.1)
        moved = self.write(f"{slot}/update", "Assign", slot, self.math(f"{slot}/next", "Sub", kept, step))
        self.updates.append(
            self.write(f"{name}/update", "AssignAdd", name, self.read(slot, "now", f"^{moved}"), *self.after)
        )
