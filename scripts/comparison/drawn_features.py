"""Draws small models that use weights, records, strings and steps of their own, for Keras 3 or tf-keras."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from comparison import own_steps, records
from comparison.training_case import Case

WORDS = ["red", "Green", "blue", "sky!", "sea", "naïve", "of", "the"]
TOKENS, STEPS = 9, 4


class FeatureDrawing:
    """`notes` says what has been drawn. The choices in `wanted` are taken wherever they are offered."""

    def __init__(self, keras: Any, seed: int, wanted: list[str] | None = None) -> None:
        keras.backend.clear_session()
        keras.utils.set_random_seed(seed)
        self.keras, self.layers, self.wanted = keras, keras.layers, wanted
        self.is_keras_3 = keras.__version__.startswith("3.")
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.notes: list[str] = []
        self.batch_size = 7 if wanted else self.random.randint(3, 11)
        self.rows = 23 if wanted else self.random.randint(2 * self.batch_size, 4 * self.batch_size)

    def maybe(self, note: str, chance: float) -> bool:
        if drawn := self.random.random() < chance if self.wanted is None else note in self.wanted:
            self.notes.append(note)
        return drawn

    def pick(self, **choices: Callable[[], Any]) -> Any:
        names = list(choices)
        if self.wanted is not None:
            names = [name for name in names if name in self.wanted] or names[:1]
        self.notes.append(self.random.choice(names))
        return choices[self.notes[-1]]()

    def floats(self, *shape: int) -> Any:
        return self.numbers.normal(size=(self.rows, *shape)).astype("float32")

    def weights(self, *shape: int) -> Any:
        return np.maximum(self.floats(*shape) + 1, 0)

    def words(self, *shape: int) -> Any:
        return self.numbers.choice(WORDS, (self.rows, *shape))

    def sentences(self) -> Any:
        return np.array([[" ".join(row[: self.random.randint(1, 6)])] for row in self.words(6)])

    def table(self) -> tuple[Any, Any, Any]:
        """Each kind of body gives its inputs, their data and its features."""
        inputs = self.keras.Input((3,))
        return inputs, self.floats(3), self.layers.Dense(4, "tanh")(inputs)

    def sequence(self) -> tuple[Any, Any, Any]:
        tokens = self.numbers.integers(1, TOKENS, (self.rows, STEPS), dtype="int32")
        tokens[np.arange(STEPS) > self.numbers.integers(0, STEPS, (self.rows, 1))] = 0
        inputs = self.keras.Input((STEPS,), dtype="int32")
        x = self.layers.Embedding(TOKENS, 3, "glorot_normal", mask_zero=self.maybe("masked", 0.5))(inputs)
        return inputs, tokens, self.layers.Dense(3, "tanh")(x)

    def text(self) -> tuple[Any, Any, Any]:
        layers, sentences = self.layers, self.sentences()
        options = self.pick(
            padded=lambda: {"output_sequence_length": 5},
            longest=lambda: {},
            multi_hot=lambda: {"output_mode": "multi_hot"},
            bigram_counts=lambda: {"output_mode": "count", "ngrams": 2},
            tf_idf=lambda: {"output_mode": "tf_idf"},
        )
        vectorize = layers.TextVectorization(max_tokens=7, **options)
        vectorize.adapt(tf.constant(sentences))
        inputs = self.keras.Input((1,), dtype="string")
        x = vectorize(inputs)
        if "output_mode" not in options:
            x = layers.GlobalAveragePooling1D()(layers.Embedding(7, 3, "glorot_normal")(x))
        return inputs, sentences, x

    def columns(self) -> tuple[Any, Any, Any]:
        layers = self.layers
        x = {"Age": self.floats(1), "plan": self.words(1), "city": self.words(1)}
        x["visits"] = self.numbers.integers(0, 5, (self.rows, 1))
        inputs = {
            name: self.keras.Input(
                (1,), name=name, dtype="string" if each.dtype.kind == "U" else each.dtype.name
            )
            for name, each in x.items()
        }
        normalize, look_up = layers.Normalization(), layers.StringLookup(max_tokens=5, num_oov_indices=2)
        normalize.adapt(x["Age"])
        look_up.adapt(tf.constant(x["plan"]))
        features = [
            normalize(inputs["Age"]),
            layers.Flatten()(layers.Embedding(5, 2)(look_up(inputs["plan"]))),
            layers.Hashing(4, output_mode="one_hot")(inputs["city"]),
            layers.IntegerLookup(vocabulary=[1, 3], output_mode="multi_hot")(inputs["visits"]),
        ]
        return inputs, x, layers.Concatenate()(features)

    def feature_space(self) -> tuple[Any, Any, Any]:
        x = {"age": self.floats(1), "income": self.floats(1), "plan": self.words(1), "city": self.words(1)}
        kinds = ["float_discretized", "float_normalized", "string_categorical", "string_hashed"]
        space = self.keras.utils.FeatureSpace(
            dict(zip(x, kinds, strict=True)),
            crosses=[("age", "plan")],
            crossing_dim=4,
            hashing_dim=4,
            num_discretization_bins=3,
        )
        space.adapt(tf.data.Dataset.from_tensor_slices(x).batch(self.rows))
        return space.get_inputs(), x, space.get_encoded_features()

    def head(self, x: Any, name: str) -> tuple[Any, Any, str, Any]:
        """An output, its labels, its loss and a metric."""
        shape, metrics = tuple(x.shape[1:-1]), self.keras.metrics
        classes = self.numbers.integers(0, 3, (self.rows, *shape), dtype="int32")
        one_hot, bits = np.eye(3, dtype="float32")[classes], (classes[..., None] > 1).astype("float32")
        units, activation, *rest = self.pick(
            sparse=lambda: (3, "softmax", classes, "sparse_categorical_crossentropy", "accuracy"),
            one_hot=lambda: (3, "softmax", one_hot, "categorical_crossentropy", "accuracy"),
            binary=lambda: (1, "sigmoid", bits, "binary_crossentropy", metrics.AUC(20, name="auc")),
            number=lambda: (2, None, self.floats(*shape, 2), "mse", "mae"),
        )
        return self.layers.Dense(units, activation, name=name)(x), *rest

    def optimizer(self) -> Any:
        optimizers = self.keras.optimizers
        options: dict[str, Any] = {"learning_rate": 0.05}
        if self.maybe("schedule", 0.2):
            options["learning_rate"] = optimizers.schedules.PolynomialDecay(0.05, 6, 0.01)
        if self.maybe("clipped", 0.25):
            options[self.random.choice(["clipnorm", "global_clipnorm", "clipvalue"])] = 0.1
        if not self.is_keras_3 and self.maybe("legacy", 0.5):
            optimizers = optimizers.legacy
        elif self.maybe("ema", 0.15):
            options |= {"use_ema": True, "ema_momentum": 0.7}
        # A tiny epsilon turns the rounding error of a zero gradient into a whole step.
        steady = options | {"epsilon": 1e-3}
        return self.pick(
            adam=lambda: optimizers.Adam(**steady),
            momentum=lambda: optimizers.SGD(momentum=0.8, **options),
            rmsprop=lambda: optimizers.RMSprop(**steady),
            adagrad=lambda: optimizers.Adagrad(**steady),
            nadam=lambda: optimizers.Nadam(**steady),
        )

    def supervised(self) -> Case:
        bodies = [self.table, self.sequence, self.text, self.columns, self.feature_space]
        inputs, x, features = self.pick(**{body.__name__: body for body in bodies})
        names = ["first", "second"] if self.maybe("two_outputs", 0.25) else ["only"]
        heads = zip(*(self.head(features, name) for name in names), strict=True)
        outputs, y, loss, watched = (list(part) if len(names) > 1 else part[0] for part in heads)
        is_own = self.maybe("own_step", 0.25)
        model = (
            own_steps.with_compiled_loss(self.keras, inputs, outputs)
            if is_own
            else self.keras.Model(inputs, outputs)
        )
        watched = [[each] for each in watched] if len(names) > 1 else [watched]
        model.compile(self.optimizer(), loss=loss, weighted_metrics=watched)
        case = Case(model, x, y, self.batch_size)
        steps = tuple(features.shape[1:-1])
        if self.maybe("sample_weight", 0.45):
            # Keras cannot weigh a sequence's metrics by rows.
            each_output = len(names) > 1 and (bool(steps) or self.maybe("each_output", 0.5))
            case.sample_weight = (
                [self.weights(*steps) for _ in names] if each_output else self.weights(*steps)
            )
        may_weigh = len(names) == 1 and not steps and "number" not in self.notes
        if (
            may_weigh
            and not (self.is_keras_3 and case.sample_weight is not None)
            and self.maybe("class_weight", 0.6)
        ):
            case.class_weight = {1: 4.0} if self.is_keras_3 else {0: 0.5, 1: 4.0, 2: 1.0}
        return case

    def own_trackers(self) -> Case:
        inputs, x, features = self.table()
        model = own_steps.with_own_trackers(self.keras, inputs, self.layers.Dense(2)(features))
        model.compile(self.optimizer())
        return Case(model, x, self.floats(2), self.batch_size, examples={})

    def autoencoder(self) -> Case:
        tests = self.maybe("test_step", 0.7)
        model = own_steps.variational_autoencoder(self.keras, 3, tests)
        model.compile(self.optimizer())
        x = self.floats(3)
        return Case(model, x, None, self.batch_size, evaluates=tests, examples={"x": x})

    def gan(self) -> Case:
        model = own_steps.adversarial_pair(self.keras, 3)
        model.compile(self.optimizer(), self.optimizer())
        x = self.floats(3)
        return Case(model, x, None, self.batch_size, evaluates=False, examples={"x": x})

    def case(self) -> Case:
        case: Case = (
            self.pick(own_trackers=self.own_trackers, autoencoder=self.autoencoder, gan=self.gan)
            if self.maybe("unusual", 0.25)
            else self.supervised()
        )
        if self.maybe("records", 0.45):
            has_text = any(each.dtype.kind == "U" for each in tf.nest.flatten(case.x))
            formats = [records.examples, records.lines] + ([] if has_text else [records.raw])
            write = self.pick(**{each.__name__: lambda each=each: each for each in formats})
            records.read_from_records(
                case, write, self.maybe("one_by_one", 0.4), self.maybe("augmented", 0.4)
            )
        case.replicas = self.random.choice([1, 2, 2, 3, 3])
        # tf-keras cannot multiply its two kinds of weights if the batches differ in size.
        has_both = case.sample_weight is not None and case.class_weight is not None
        case.keep_last_batch = not has_both and self.maybe("keep_last_batch", 0.5)
        case.label = " ".join(self.notes)
        return case
