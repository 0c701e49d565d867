"""Draws a compiled Keras model, its data and a job's settings from a seed."""

import random
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers, losses, metrics, optimizers

from comparison import custom_layers as custom
from comparison.training_case import Case

TOKENS, STEPS = 9, 5


class Drawing:
    """`notes` says what has been drawn."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.notes: list[str] = []
        self.replicas = self.random.choice([1, 2, 2, 3, 3, 4, 5])
        self.batch_size = self.random.randint(max(self.replicas, 3), 13)
        self.rows = self.random.randint(2 * self.batch_size, 4 * self.batch_size)
        self.is_half = self.maybe("mixed_float16", 0.08)

    def maybe(self, note: str, chance: float) -> bool:
        if drawn := self.random.random() < chance:
            self.notes.append(note)
        return drawn

    def pick(self, **choices: Callable[[], Any]) -> Any:
        name = self.random.choice(list(choices))
        self.notes.append(name)
        return choices[name]()

    def floats(self, *shape: int) -> Any:
        return self.numbers.normal(size=(self.rows, *shape)).astype("float32")

    def dense(self, units: int, **options: Any) -> Any:
        if self.maybe("regularizer", 0.2):
            options["kernel_regularizer"] = keras.regularizers.L1L2(0.01, 0.02)
        if self.maybe("activity", 0.15):
            # Keras cannot add a penalty in float16 to a loss in float32.
            penalty = keras.regularizers.L2(0.01)
            options["activity_regularizer"] = lambda x: penalty(keras.ops.cast(x, "float32"))
        if self.maybe("constraint", 0.15):
            options["kernel_constraint"] = keras.constraints.MaxNorm(0.9)
        return layers.Dense(units, self.random.choice(["tanh", "gelu", "swish"]), **options)

    def garnish(self, x: Any) -> Any:
        """Some of the layers that keep a tensor's shape."""
        if self.maybe("normalize", 0.45):
            x = self.pick(
                synchronized=lambda: layers.BatchNormalization(synchronized=True, momentum=0.8, epsilon=0.05),
                batch_norm=lambda: custom.ShareWiseBatchNorm(momentum=0.8, epsilon=0.05),
                layer_norm=layers.LayerNormalization,
                group_norm=lambda: layers.GroupNormalization(1),
            )(x)
        if self.maybe("recomputed", 0.08):
            x = custom.Recomputed()(x)
        if self.maybe("add_loss", 0.15):
            x = custom.BalancePenalty()(x)
        # These may make plain batch norm take the whole batch's statistics, which is as right.
        if "batch_norm" not in self.notes and self.maybe("mix", 0.2):
            self.notes.append(self.random.choice(custom.MIXES))
            x = custom.MixRows(self.notes[-1])(x)
        # Replicas draw other numbers than one machine.
        if self.replicas == 1 and self.maybe("random", 0.5):
            x = self.pick(dropout=lambda: layers.Dropout(0.2), noise=lambda: layers.GaussianNoise(0.1))(x)
        return x

    def table(self) -> tuple[Any, Any, Any]:
        """Each kind of body gives its inputs, their data and its features."""
        inputs = keras.Input((4,))
        first = self.dense(6, trainable=not self.maybe("frozen", 0.2))
        x = self.garnish(first(inputs))
        if self.maybe("tied", 0.3):
            x = custom.TiedDense(first)(x)
        if not self.maybe("two_inputs", 0.3):
            return inputs, self.floats(4), x
        category = keras.Input((1,), dtype="int64")
        found = layers.IntegerLookup(vocabulary=[3, 5, 8])(category)
        x = layers.Concatenate()([x, layers.Flatten()(layers.Embedding(4, 2)(found))])
        return [inputs, category], [self.floats(4), self.numbers.integers(3, 9, (self.rows, 1))], x

    def image(self) -> tuple[Any, Any, Any]:
        inputs = keras.Input((6, 6, 2))
        options = {"filters": 3, "kernel_size": 2, "padding": "same", "activation": "tanh"}
        x = self.pick(
            conv=lambda: layers.Conv2D(**options),
            dilated=lambda: layers.Conv2D(**options, dilation_rate=2),
            separable=lambda: layers.SeparableConv2D(**options),
            transposed=lambda: layers.Conv2DTranspose(**options, strides=2),
        )(inputs)
        x = self.pick(
            average_pool=lambda: layers.AveragePooling2D(2),
            max_pool=lambda: layers.MaxPooling2D(2),
            up_sample=lambda: layers.UpSampling2D(interpolation="bilinear"),
            crop=lambda: layers.Cropping2D(1),
        )(self.garnish(x))
        x = self.pick(flatten=layers.Flatten, global_pool=layers.GlobalAveragePooling2D)(x)
        return inputs, self.floats(6, 6, 2), layers.Dense(4, "tanh")(x)

    def sequence(self) -> tuple[Any, Any, Any]:
        tokens = self.numbers.integers(1, TOKENS, (self.rows, STEPS), dtype="int32")
        tokens[np.arange(STEPS) > self.numbers.integers(0, STEPS, (self.rows, 1))] = 0
        inputs = keras.Input((STEPS,), dtype="int32")
        x = layers.Embedding(
            TOKENS, 4, embeddings_initializer="glorot_normal", mask_zero=self.maybe("masked", 0.6)
        )(inputs)
        if self.maybe("table", 0.1):
            x = layers.Concatenate()([x, custom.SeenTokens()(inputs)])
        each: dict[str, Any] = {"return_sequences": True}
        x = self.pick(
            lstm=lambda: layers.LSTM(3, **each)(x),
            gru=lambda: layers.GRU(3, **each)(x),
            both_ways=lambda: layers.Bidirectional(layers.SimpleRNN(2, **each))(x),
            attention=lambda: layers.MultiHeadAttention(2, 2)(x, x, use_causal_mask=True),
            causal=lambda: layers.Conv1D(3, 2, padding="causal", dilation_rate=2)(x),
            distributed=lambda: layers.TimeDistributed(layers.Dense(3))(x),
            dense=lambda: self.dense(3)(x),
        )
        if self.maybe("pooled", 0.5):
            x = self.garnish(layers.GlobalAveragePooling1D()(x))
        elif self.maybe("synchronized", 0.2):
            x = layers.BatchNormalization(synchronized=True, epsilon=0.05)(x)
        return inputs, tokens, x

    def stateful(self) -> tuple[Any, Any, Any]:
        self.rows -= self.rows % self.batch_size
        inputs = keras.Input((STEPS, 2), self.batch_size)
        kind = self.pick(lstm=lambda: layers.LSTM, gru=lambda: layers.GRU)
        return inputs, self.floats(STEPS, 2), kind(3, stateful=True)(inputs)

    def head(self, x: Any, name: str) -> tuple[Any, Any, Any, list[Any]]:
        """An output, its labels, its loss and its metrics."""
        shape = tuple(x.shape[1:-1])
        reduction = self.random.choice(["sum_over_batch_size"] * 2 + ["sum", "mean_with_sample_weight"])
        self.notes.append(reduction)
        kind = self.random.choice(["number", "binary", "class"])
        activation = {"number": None, "binary": "sigmoid", "class": "softmax"}[kind]
        output = layers.Dense(3, activation, name=name, dtype="float32")(x)
        labels: Any = self.floats(*shape, 3)
        kinds: list[Any]
        watched: list[Any]
        if kind == "number":
            kinds = [losses.MeanSquaredError, losses.Huber, losses.LogCosh, losses.CosineSimilarity]
            watched = ["mae", metrics.RootMeanSquaredError(), custom.LargestError()]
            if not shape:
                watched.append(metrics.R2Score(class_aggregation=None))
                if "batch_norm" not in self.notes and self.maybe("own_loss", 0.4):
                    loss = self.pick(
                        contrastive=lambda: custom.contrastive_loss, hard_rows=lambda: custom.hard_rows_loss
                    )
                    return output, labels, loss, watched[:2]
        elif kind == "binary":
            labels = (labels > 0.4).astype("float32")
            kinds = [losses.BinaryCrossentropy, losses.BinaryFocalCrossentropy, losses.Dice, losses.Tversky]
            watched = [
                metrics.AUC(num_thresholds=20),
                metrics.Recall([0.3, 0.55]),
                metrics.Precision(),
                "binary_accuracy",
            ]
            watched += [] if shape else [metrics.F1Score(threshold=0.5)]
        else:
            labels = labels.argmax(-1).astype("int32")
            kinds = [losses.SparseCategoricalCrossentropy]
            watched = [
                "accuracy",
                metrics.SparseTopKCategoricalAccuracy(2),
                metrics.MeanIoU(3, sparse_y_pred=False),
            ]
        loss = self.random.choice(kinds)(reduction=reduction)
        self.notes.append(loss.name)
        # Rounding to float16 would tip some rows over a threshold.
        count = 0 if self.is_half and kind != "number" else self.random.randint(0, 3)
        return output, labels, loss, self.random.sample(watched, count)

    def optimizer(self) -> Any:
        rate: Any = 0.002 if "sum" in self.notes else 0.02
        if self.maybe("schedule", 0.25):
            rate = self.pick(
                cosine=lambda: optimizers.schedules.CosineDecay(
                    rate / 4, 6, warmup_target=rate, warmup_steps=2
                ),
                steps=lambda: optimizers.schedules.PiecewiseConstantDecay([2], [rate, rate / 2]),
            )
        options: dict[str, Any] = {"learning_rate": rate}
        if self.maybe("clipped", 0.3):
            options[self.random.choice(["clipnorm", "global_clipnorm", "clipvalue"])] = 0.1
        if self.maybe("accumulated", 0.15):
            options["gradient_accumulation_steps"] = self.random.randint(2, 3)
        if self.maybe("ema", 0.2):
            options |= {
                "use_ema": True,
                "ema_momentum": 0.7,
                "ema_overwrite_frequency": self.random.choice([None, 3]),
            }
        if self.maybe("decay", 0.2):
            options["weight_decay"] = 0.1
        # A tiny epsilon turns the rounding error of a zero gradient into a whole step.
        steady = options | {"epsilon": 1e-3}
        return self.pick(
            sgd=lambda: optimizers.SGD(**options),
            momentum=lambda: optimizers.SGD(momentum=0.8, nesterov=True, **options),
            adam=lambda: optimizers.Adam(**steady),
            amsgrad=lambda: optimizers.AdamW(amsgrad=True, **steady),
            rmsprop=lambda: optimizers.RMSprop(centered=True, **steady),
            adagrad=lambda: optimizers.Adagrad(**steady),
            adadelta=lambda: optimizers.Adadelta(**steady),
            adamax=lambda: optimizers.Adamax(**steady),
            nadam=lambda: optimizers.Nadam(**steady),
        )


def draw_case(seed: int) -> Case:
    keras.backend.clear_session()
    keras.utils.set_random_seed(seed)
    draw = Drawing(seed)
    keras.mixed_precision.set_global_policy("mixed_float16" if draw.is_half else "float32")
    body = draw.random.choices([draw.table, draw.image, draw.sequence, draw.stateful], [8, 4, 7, 1])[0]
    draw.notes.append(body.__name__)
    inputs, x, features = body()
    names = ["first", "second"] if draw.maybe("two_outputs", 0.25) else ["only"]
    outputs, y, loss, watched = map(list, zip(*(draw.head(features, name) for name in names), strict=True))
    if len(names) == 1:
        model = keras.Model(inputs, outputs[0])
        model.compile(draw.optimizer(), loss[0], metrics=watched[0])
    else:
        model = keras.Model(inputs, outputs)
        model.compile(draw.optimizer(), loss, loss_weights=[0.7, 0.4], metrics=watched)
    return Case(
        model,
        x,
        y[0] if len(names) == 1 else y,
        batch_size=draw.batch_size,
        replicas=draw.replicas,
        keep_last_batch=draw.maybe("keep_last_batch", 0.5),
        tolerance=2e-2 if draw.is_half else 1e-3,
        label=" ".join(draw.notes),
    )
