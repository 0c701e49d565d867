"""Draws small graphs of ops over a batch, and works out each of their tensors with NumPy."""

import math
import random
from typing import NamedTuple

import numpy as np
from training import FLOAT, INT, constant, node, shape

# A prime above any other size that a feed has, so that the axes which grow with the batch can be told.
ROWS = 11
CLASSES = 3
LARGEST_TENSOR, LARGEST_RANK = 3000, 5


class Value(NamedTuple):
    name: str
    array: np.ndarray


def flag(value):
    return f"b: {str(value).lower()}"


def factors(size):
    prime = next((p for p in range(2, size + 1) if size % p == 0), None)
    return [prime, *factors(size // prime)] if prime else []


class DrawnGraph:
    """`text` is the graph, and `values` are its float tensors, given `feeds`.

    Each method named draw_* adds an op on `x`, and returns None instead if `x` does not suit it.
    """

    def __init__(self, seed, size):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.feeds = {
            "matrix": self.numbers.normal(size=(ROWS, CLASSES)).astype("float32"),
            "cube": self.numbers.normal(size=(ROWS, 2, CLASSES)).astype("float32"),
            "labels": self.numbers.integers(0, CLASSES, ROWS, "int32"),
        }
        self.lines = [
            node(name, "Placeholder", dtype=kind, shape="shape " + shape(-1, *array.shape[1:]))
            for (name, array), kind in zip(self.feeds.items(), (FLOAT, FLOAT, INT), strict=True)
        ]
        self.values = [Value(name, self.feeds[name].astype(float)) for name in ("matrix", "cube")]
        draws = [getattr(self, name) for name in dir(self) if name.startswith("draw_")]
        while len(self.values) < size:
            x = self.random.choice(self.values[-4:] if self.maybe() else self.values)
            made = self.random.choice(draws)(x) if x.array.ndim else self.draw_arithmetic(x)
            if made and self.is_usable(made.array):
                self.values.append(made)
        # A session divides only a step that has gradients.
        self.lines.append(node("troupe_all_reduce/Identity", "Identity", self.values[-1].name, T=FLOAT))
        self.values.append(Value("troupe_all_reduce/Identity", self.values[-1].array))
        self.text = "".join(self.lines)

    @staticmethod
    def is_usable(array):
        return 0 < array.size <= LARGEST_TENSOR and array.ndim <= LARGEST_RANK and np.abs(array).max() < 50

    def maybe(self):
        return self.random.random() < 0.5

    def axis(self, x):
        return self.random.randrange(x.array.ndim)

    def partner(self, suits):
        return self.random.choice([value for value in self.values if suits(value.array)] or [None])

    def named(self, operand):
        """An operand is a Value, a tensor's name or a constant."""
        if isinstance(operand, Value | str):
            return getattr(operand, "name", operand)
        self.lines.append(constant(name := f"constant_{len(self.lines)}", operand))
        return name

    def add(self, op, *operands, **attrs):
        inputs = [self.named(operand) for operand in operands]
        self.lines.append(node(name := f"{op}_{len(self.lines)}", op, *inputs, **attrs))
        return name

    def value(self, array, op, *operands, **attrs):
        return Value(self.add(op, *operands, **{"T": FLOAT} | attrs), np.asarray(array, float))

    def shape_of(self, x):
        return self.add("Shape", x, T=FLOAT)

    def draw_function(self, x):
        powers = np.exp(x.array)
        results = {
            "Tanh": np.tanh(x.array),
            "Neg": -x.array,
            "Softmax": powers / powers.sum(-1, keepdims=True),
        }
        op = self.random.choice(list(results))
        return self.value(results[op], op, x)

    def draw_arithmetic(self, x):
        def broadcasts(other):
            return all(
                a == b or 1 in (a, b) for a, b in zip(x.array.shape[::-1], other.shape[::-1], strict=False)
            )

        y = self.partner(broadcasts)
        functions = {"AddV2": np.add, "Sub": np.subtract, "Mul": np.multiply, "Maximum": np.maximum}
        op = self.random.choice(list(functions))
        return self.value(functions[op](x.array, y.array), op, x, y)

    def draw_division_by_size(self, x):
        y = self.random.choice(self.values)
        size = self.add("Cast", self.add("Size", y, T=FLOAT), SrcT=INT, DstT=FLOAT)
        return self.value(x.array / y.array.size, "RealDiv", x, size)

    def draw_reduction(self, x):
        axes = self.random.sample(range(x.array.ndim), self.random.randint(1, min(x.array.ndim, 2)))
        op, keeps = self.random.choice(["Sum", "Sum", "Mean", "Mean", "Max", "Min", "Prod"]), self.maybe()
        result = getattr(np, op.lower())(x.array, tuple(axes), keepdims=keeps)
        return self.value(result, op, x, axes, keep_dims=flag(keeps))

    def draw_reshape(self, x):
        primes = [prime for size in x.array.shape for prime in factors(size)]
        if self.maybe():
            self.random.shuffle(primes)
        cuts = sorted(self.random.choices(range(len(primes) + 1), k=self.random.randint(0, 3)))
        dims = [math.prod(primes[start:end]) for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        growing = next((axis for axis, size in enumerate(dims) if size % ROWS == 0), None)
        sizes = [-1 if axis == growing else size for axis, size in enumerate(dims)]
        return self.value(x.array.reshape(dims), "Reshape", x, sizes)

    def draw_reshape_like(self, x):
        y = self.partner(lambda other: other.size == x.array.size and other.shape != x.array.shape)
        return y and self.value(x.array.reshape(y.array.shape), "Reshape", x, self.shape_of(y))

    def draw_broadcast(self, x):
        def holds(other):
            pairs = zip(x.array.shape[::-1], other.shape[::-1], strict=False)
            return (
                other.ndim >= x.array.ndim
                and other.size > x.array.size
                and all(a in (1, b) for a, b in pairs)
            )

        y = self.partner(holds)
        return y and self.value(np.broadcast_to(x.array, y.array.shape), "BroadcastTo", x, self.shape_of(y))

    def draw_fill(self, x):
        return self.value(np.full_like(x.array, 0.5), "Fill", self.shape_of(x), 0.5)

    def draw_places(self, x):
        axis = self.axis(x)
        size = self.add("GatherV2", self.shape_of(x), axis, 0, Tparams=INT, Tindices=INT, Taxis=INT)
        places = self.add("Cast", self.add("Range", 0, size, 1), SrcT=INT, DstT=FLOAT)
        return self.value(np.arange(x.array.shape[axis]) / 4, "Mul", places, 0.25)

    def draw_transpose(self, x):
        order = self.random.sample(range(x.array.ndim), x.array.ndim)
        return self.value(x.array.transpose(order), "Transpose", x, order)

    def draw_unit_axis(self, x):
        axis = self.axis(x)
        if x.array.shape[axis] == 1:
            return self.value(x.array.squeeze(axis), "Squeeze", x, squeeze_dims=f"list {{ i: {axis} }}")
        axis = self.random.randint(-x.array.ndim - 1, x.array.ndim)
        return self.value(np.expand_dims(x.array, axis), "ExpandDims", x, axis)

    def draw_strided_slice(self, x):
        choices = [*[np.s_[:]] * 5, np.s_[::-1], np.s_[1:], np.s_[:2], np.s_[:-1], np.s_[::2], 0, -1]
        index = self.random.choices(choices, k=self.axis(x) + 1)
        parts = [part if isinstance(part, slice) else slice(part, part + 1) for part in index]

        def mask(bits):
            return f"i: {sum(bit << place for place, bit in enumerate(bits))}"

        return self.value(
            x.array[tuple(index)],
            "StridedSlice",
            x,
            [part.start or 0 for part in parts],
            [part.stop or 0 for part in parts],
            [part.step or 1 for part in parts],
            Index=INT,
            begin_mask=mask(part.start is None for part in parts),
            end_mask=mask(part.stop is None for part in parts),
            shrink_axis_mask=mask(isinstance(part, int) for part in index),
        )

    def draw_slice(self, x):
        starts = [int(size > 1 and self.random.random() < 0.3) for size in x.array.shape]
        sizes = self.random.choices([-1, -1, 1], k=x.array.ndim)
        index = [
            slice(start, start + 1 if size == 1 else None) for start, size in zip(starts, sizes, strict=True)
        ]
        return self.value(x.array[tuple(index)], "Slice", x, starts, sizes, Index=INT)

    def draw_crop(self, x):
        """As in tf.image.random_crop, the sizes follow from the shape, and only a run gives the starts."""
        cuts = [int(size > 1 and self.random.random() < 0.4) for size in x.array.shape]
        starts = [self.random.randint(0, cut) for cut in cuts]
        least = self.add("Min", "labels", 0, T=INT)
        nothing = self.add("Sub", least, int(self.feeds["labels"].min()), T=INT)
        given = self.add("AddV2", starts, nothing, T=INT)
        index = [np.s_[start : (start - cut) or None] for start, cut in zip(starts, cuts, strict=True)]
        sizes = self.add("Sub", self.shape_of(x), cuts, T=INT)
        return self.value(x.array[tuple(index)], "Slice", x, given, sizes, Index=INT)

    def draw_solve(self, x):
        if x.array.ndim < 2:
            return None
        size = x.array.shape[-2]
        squares = x.array @ np.swapaxes(x.array, -1, -2) + np.eye(size)
        if size % ROWS == 0 or not self.is_usable(squares):
            return None
        product = self.add("BatchMatMulV2", x, x, T=FLOAT, adj_y=flag(True))
        matrices = self.add("AddV2", product, np.eye(size), T=FLOAT)
        return self.value(np.linalg.solve(squares, x.array), "MatrixSolve", matrices, x)

    def draw_pad(self, x):
        widths = np.zeros((x.array.ndim, 2), int)
        widths[self.axis(x)] = self.random.choice([(0, 1), (1, 0), (2, 1)])
        return self.value(np.pad(x.array, widths), "Pad", x, widths)

    def draw_tile(self, x):
        copies = self.random.choices([1, 1, 2], k=x.array.ndim)
        return self.value(np.tile(x.array, copies), "Tile", x, copies)

    def draw_concat(self, x):
        axis = self.axis(x)

        def fits(other):
            sizes = enumerate(zip(other.shape, x.array.shape, strict=False))
            return other.ndim == x.array.ndim and all(a == b or at == axis for at, (a, b) in sizes)

        y = self.partner(fits)
        return self.value(np.concatenate([x.array, y.array], axis), "ConcatV2", x, y, axis, N="i: 2")

    def draw_stack(self, x):
        y, axis = self.partner(lambda other: other.shape == x.array.shape), self.axis(x)
        return self.value(np.stack([x.array, y.array], axis), "Pack", x, y, N="i: 2", axis=f"i: {axis}")

    def draw_split(self, x):
        axis = self.axis(x)
        if x.array.shape[axis] % 2:
            return None
        return Value(
            self.add("Split", axis, x, T=FLOAT, num_split="i: 2") + ":1", np.split(x.array, 2, axis)[1]
        )

    def draw_along_an_axis(self, x):
        axis = self.axis(x)
        op, array, operands = self.random.choice(
            [
                ("Cumsum", np.cumsum(x.array, axis), [axis]),
                ("ReverseV2", np.flip(x.array, axis), [[axis]]),
                ("Roll", np.roll(x.array, 2, axis), [2, axis]),
            ]
        )
        return self.value(array, op, x, *operands, **({"Tshift": INT, "Taxis": INT} if op == "Roll" else {}))

    def draw_gather(self, x):
        axis = self.axis(x)
        by_labels = x.array.shape[axis] >= CLASSES and self.maybe()
        places = self.feeds["labels"] if by_labels else self.numbers.integers(0, x.array.shape[axis], 2)
        types = {"Tparams": FLOAT, "Tindices": INT, "Taxis": INT}
        name = self.add("GatherV2", x, "labels" if by_labels else places, axis, **types)
        return Value(name, np.take(x.array, places, axis))

    def draw_segment_sum(self, x):
        if len(x.array) != ROWS:
            return None
        sums = [x.array[self.feeds["labels"] == label].sum(0) for label in range(CLASSES)]
        return self.value(sums, "UnsortedSegmentSum", x, "labels", CLASSES, Tindices=INT)

    def draw_product(self, x):
        if x.array.ndim < 2:
            return None
        turns = self.maybe(), self.maybe()

        def turned(array, side):
            return np.swapaxes(array, -1, -2) if turns[side] else array

        left = turned(x.array, 0)
        y = self.partner(
            lambda other: (
                other.ndim > 1
                and other.shape[:-2] in ((), left.shape[:-2])
                and turned(other, 1).shape[-2] == left.shape[-1]
            )
        )
        if y is None:
            weights = turned(self.numbers.integers(-4, 5, (left.shape[-1], 2)) / 4, 1)
            y = Value(self.named(weights), weights)
        op, *names = (
            ("MatMul", "transpose_a", "transpose_b")
            if left.ndim == 2
            else ("BatchMatMulV2", "adj_x", "adj_y")
        )
        return self.value(
            left @ turned(y.array, 1), op, x, y, **dict(zip(names, map(flag, turns), strict=True))
        )
