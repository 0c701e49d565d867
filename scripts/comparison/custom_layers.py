"""Layers, losses and metrics of the kinds that users write, most of which tie a batch's rows together."""

from typing import Any

import keras
import tensorflow as tf
from keras import ops
from keras.layers import BatchNormalization, Layer
from keras.metrics import Metric


class BalancePenalty(Layer):
    """Adds a loss that is not a mean over rows, and keeps a metric of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.spread = keras.metrics.Mean(name="spread")

    def call(self, x: Any) -> Any:
        wide = ops.cast(x, "float32")
        self.add_loss(0.1 * ops.sum(ops.square(ops.mean(wide, axis=0))))
        self.spread.update_state(ops.max(wide) - ops.min(wide))
        return x


class MixRows(Layer):
    """Blends each row with others."""

    def __init__(self, how: str) -> None:
        super().__init__()
        self.how = how

    def call(self, x: Any) -> Any:
        if self.how == "reverse":
            return 0.8 * x + 0.2 * x[::-1]
        if self.how == "cumsum":
            return x + 0.05 * ops.cumsum(x, axis=0)
        if self.how == "first":
            return x - 0.3 * x[:1]
        if self.how == "place":
            place = ops.cast(tf.range(tf.shape(x)[0]), x.dtype)
            return x + 0.05 * ops.reshape(place, [-1] + [1] * (len(x.shape) - 1))
        if self.how == "branch":
            return tf.cond(tf.reduce_mean(x) > 0.05, lambda: 0.5 * x * x, lambda: ops.tanh(x))
        if self.how == "loop":
            centre = lambda i, y: (i + 1, ops.tanh(y - 0.5 * ops.mean(y, axis=0)))  # noqa: E731
            return tf.while_loop(lambda i, _: i < 2, centre, (0, x))[1]
        return x / (1 + ops.std(x, axis=0))


MIXES = ["reverse", "cumsum", "first", "place", "branch", "loop", "standardize"]


class Recomputed(Layer):
    """Works out its forward pass again for the gradient, as `keras.remat` has a layer do."""

    def call(self, x: Any) -> Any:
        return tf.recompute_grad(lambda y: y + ops.sin(y))(x)


class TiedDense(Layer):
    """Multiplies by the transpose of another layer's kernel."""

    def __init__(self, other: Any) -> None:
        super().__init__()
        self.other = other

    def call(self, x: Any) -> Any:
        return ops.matmul(x, ops.transpose(self.other.kernel))


class SeenTokens(Layer):
    """Fills a table inside tf.cond, and gives each token whether it was in there."""

    def __init__(self) -> None:
        super().__init__()
        self.table = tf.lookup.experimental.MutableHashTable(tf.int32, tf.float32, 0.0)

    def compute_output_spec(self, tokens: Any, training: bool = False) -> Any:
        return keras.KerasTensor((*tokens.shape, 1))

    def call(self, tokens: Any, training: bool = False) -> Any:
        seen = tf.ensure_shape(self.table.lookup(tokens), tokens.shape)

        def note() -> Any:
            self.table.insert(tokens[:, 0], tf.ones_like(seen[:, 0]))
            return True

        if training:
            tf.cond(tf.reduce_sum(tokens) % 3 > 0, note, lambda: False)
        return seen[..., None]


class ShareWiseBatchNorm(BatchNormalization):
    """A plain batch norm. Once `replicas` is set, it does on one machine what so many replicas do."""

    replicas = 1

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        if self.replicas == 1 or not training:
            return super().call(inputs, training=training)
        x = ops.cast(inputs, "float32")
        rows = tf.shape(x)[0]
        extra = tf.cast(tf.range(self.replicas) < rows % self.replicas, tf.int32)
        sizes = tf.where(
            rows < self.replicas, tf.one_hot(0, self.replicas, rows, 0), rows // self.replicas + extra
        )
        share = tf.repeat(tf.range(self.replicas), sizes)

        def mean_of_share(values: Any) -> Any:
            means = tf.reduce_mean(values, list(range(1, len(x.shape) - 1)), keepdims=True)
            return tf.gather(tf.math.unsorted_segment_mean(means, share, self.replicas), share)

        mean = mean_of_share(x)
        variance = mean_of_share(tf.square(x - mean))
        for moving, statistic in ((self.moving_mean, mean), (self.moving_variance, variance)):
            average = tf.reshape(tf.reduce_mean(statistic, 0), [-1])
            moving.assign(moving * self.momentum + average * (1 - self.momentum))
        y = (x - mean) * tf.math.rsqrt(variance + self.epsilon) * self.gamma + self.beta
        return ops.cast(y, self.compute_dtype)


class LargestError(Metric):
    """Its state is no sum, and does not start at zero."""

    def __init__(self) -> None:
        super().__init__(name="largest_error")
        self.largest = self.add_variable((), keras.initializers.Constant(-1), name="largest")

    def update_state(self, y: Any, predictions: Any, sample_weight: Any = None) -> None:
        self.largest.assign(ops.maximum(self.largest, ops.max(ops.cast(predictions, "float32") - y)))

    def reset_state(self) -> None:
        self.largest.assign(-1.0)

    def result(self) -> Any:
        return ops.convert_to_tensor(self.largest)


def contrastive_loss(y: Any, predictions: Any) -> Any:
    """Each row's prediction should be nearer to its own label than to the others'."""
    scores = tf.matmul(predictions, y, transpose_b=True)
    return tf.nn.sparse_softmax_cross_entropy_with_logits(tf.range(tf.shape(scores)[0]), scores)


def hard_rows_loss(y: Any, predictions: Any) -> Any:
    """Only the errors above the batch's mean count."""
    errors = tf.reduce_sum(tf.square(predictions - y), -1)
    return tf.reduce_mean(tf.boolean_mask(errors, errors >= 0.99 * tf.reduce_mean(errors)))
