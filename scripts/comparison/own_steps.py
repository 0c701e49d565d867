"""Models with steps of their own, as users write them. Each is made for `keras`, Keras 3 or tf-keras."""

from typing import Any

import tensorflow as tf


def with_compiled_loss(keras: Any, inputs: Any, outputs: Any) -> Any:
    """It centres its gradients, and leaves the loss, the metrics and evaluation to Keras."""

    class Centring(keras.Model):
        def train_step(self, data: Any) -> Any:
            x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
            with tf.GradientTape() as tape:
                predictions = self(x, training=True)
                loss = self.compute_loss(x, y, predictions, weights)
            gradients = map(tf.convert_to_tensor, tape.gradient(loss, self.trainable_weights))
            centred = [each - 0.5 * tf.reduce_mean(each) for each in gradients]
            if hasattr(self.optimizer, "apply"):
                self.optimizer.apply(centred, self.trainable_weights)
                self.metrics[0].update_state(loss)
            else:
                self.optimizer.apply_gradients(zip(centred, self.trainable_weights, strict=True))
            return self.compute_metrics(x, y, predictions, weights)

    return Centring(inputs, outputs)


def with_own_trackers(keras: Any, inputs: Any, outputs: Any) -> Any:
    """It has no compiled loss, and trains on inputs that it has made harder."""

    class Adversarial(keras.Model):
        def __init__(self) -> None:
            super().__init__(inputs, outputs)
            self.trackers = [keras.metrics.Mean(name="loss"), keras.metrics.MeanAbsoluteError(name="mae")]

        @property
        def metrics(self) -> list[Any]:
            return self.trackers

        def figures(self, loss: Any, y: Any, predictions: Any) -> Any:
            self.trackers[0].update_state(loss)
            self.trackers[1].update_state(y, predictions)
            return {tracker.name: tracker.result() for tracker in self.trackers}

        def train_step(self, data: Any) -> Any:
            x, y = data
            with tf.GradientTape() as tape:
                tape.watch(x)
                loss = tf.reduce_mean(tf.square(self(x) - y))
            harder = x + 0.1 * tf.tanh(10 * tape.gradient(loss, x))
            with tf.GradientTape() as tape:
                predictions = self(harder, training=True)
                loss = tf.reduce_mean(tf.square(predictions - y))
            weights = self.trainable_weights
            self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
            return self.figures(loss, y, predictions)

        def test_step(self, data: Any) -> Any:
            x, y = data
            predictions = self(x)
            return self.figures(tf.reduce_mean(tf.square(predictions - y)), y, predictions)

    return Adversarial()


def _network(keras: Any, inputs: int, outputs: int) -> Any:
    return keras.Sequential(
        [keras.Input((inputs,)), keras.layers.Dense(4, "tanh"), keras.layers.Dense(outputs)]
    )


def variational_autoencoder(keras: Any, width: int, tests: bool) -> Any:
    """It has no labels, no compiled loss and no `call`.

    Each step moves its noise on, as it would a seed. A row's noise is the same on any number of replicas.
    """

    class Autoencoder(keras.Model):
        def __init__(self) -> None:
            super().__init__()
            self.encoder, self.decoder = _network(keras, width, 4), _network(keras, 2, width)
            self.phase = self.add_weight(name="phase", shape=(), initializer="zeros", trainable=False)
            self.trackers = [keras.metrics.Mean(name=name) for name in ("loss", "divergence")]

        @property
        def metrics(self) -> list[Any]:
            return self.trackers

        def tracked_loss(self, x: Any) -> Any:
            mean, log_variance = tf.split(self.encoder(x), 2, axis=1)
            self.phase.assign_add(1.0)
            noise = tf.sin(5 * x[:, :2] + self.phase)
            error = self.decoder(mean + tf.exp(log_variance / 2) * noise) - x
            terms = tf.square(mean) + tf.exp(log_variance) - log_variance - 1
            divergence = tf.reduce_mean(tf.reduce_sum(terms, axis=1)) / 2
            loss = tf.reduce_mean(tf.reduce_sum(tf.square(error), axis=1)) + divergence
            self.trackers[0].update_state(loss)
            self.trackers[1].update_state(divergence)
            return loss

        def train_step(self, data: Any) -> Any:
            with tf.GradientTape() as tape:
                loss = self.tracked_loss(data)
            weights = self.encoder.trainable_weights + self.decoder.trainable_weights
            self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
            return {tracker.name: tracker.result() for tracker in self.trackers}

    class Tested(Autoencoder):
        def test_step(self, data: Any) -> Any:
            self.tracked_loss(data)
            return {tracker.name: tracker.result() for tracker in self.trackers}

    return Tested() if tests else Autoencoder()


def adversarial_pair(keras: Any, width: int) -> Any:
    """A GAN, whose `compile` takes two optimizers. The generator learns from the updated discriminator."""

    class Gan(keras.Model):
        def __init__(self) -> None:
            super().__init__()
            self.generator, self.discriminator = _network(keras, 2, width), _network(keras, width, 1)
            self.d_loss, self.g_loss = keras.metrics.Mean(name="d_loss"), keras.metrics.Mean(name="g_loss")

        @property
        def metrics(self) -> list[Any]:
            return [self.d_loss, self.g_loss]

        def compile(self, d_optimizer: Any, g_optimizer: Any) -> None:
            super().compile()
            self.d_optimizer, self.g_optimizer = d_optimizer, g_optimizer
            self.judge = keras.losses.BinaryCrossentropy(from_logits=True)

        def train_step(self, real: Any) -> Any:
            rows, noise = tf.shape(real)[0], tf.sin(37 * real[:, :2])
            both = tf.concat([self.generator(noise), real], axis=0)
            labels = tf.concat([tf.ones((rows, 1)), tf.zeros((rows, 1))], axis=0)
            with tf.GradientTape() as tape:
                loss = self.judge(labels, self.discriminator(both))
            weights = self.discriminator.trainable_weights
            self.d_optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
            self.d_loss.update_state(loss)
            with tf.GradientTape() as tape:
                loss = self.judge(tf.zeros((rows, 1)), self.discriminator(self.generator(noise)))
            weights = self.generator.trainable_weights
            self.g_optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
            self.g_loss.update_state(loss)
            return {"d_loss": self.d_loss.result(), "g_loss": self.g_loss.result()}

    return Gan()
