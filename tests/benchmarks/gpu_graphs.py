"""The GPU rows' models as TensorFlow graphs. jax_peer.py has the same in JAX, with the same weights' names.

Each is fed "x". One that serves gives "logits". One that trains is also fed "y", and has the target "train"
and the output "loss". It keeps the losses of its first steps in the variable "first_losses".
"""

from gpu_sizes import (
    ADAM_EPSILON,
    ADAM_RATE,
    BETA_1,
    BETA_2,
    CHECKED_STEPS,
    MOMENTUM,
    MOMENTUM_RATE,
    Encoder,
    ResNet,
)
from graph_writer import FLOAT, INT, GraphWriter


class Network(GraphWriter):
    def __init__(self, size: ResNet | Encoder, training: bool, weights_file: str) -> None:
        super().__init__()
        self.training = training
        self.updates: list[str] = []
        pooled, width = self.resnet(size) if isinstance(size, ResNet) else self.encoder(size)
        logits = self.dense("head", "bd,dc->bc", self.reshape(pooled, -1, width), [width], [size.classes])
        self.node("Identity", logits, name="logits", T=FLOAT)
        if training:
            self.add_training(logits, adam=isinstance(size, Encoder))
        self.add_initializer(weights_file)

    def dense(self, name: str, equation: str, x: str, inputs: list[int], outputs: list[int]) -> str:
        product = self.einsum(equation, x, self.weight(f"{name}/kernel", *inputs, *outputs))
        return self.add(product, self.weight(f"{name}/bias", *outputs))

    def convolution(
        self, name: str, x: str, shape: tuple[int, int, int], stride: int = 1, gain: float = 1
    ) -> str:
        """With its batch normalisation. `shape` is the window's side, the inputs and the outputs."""
        side, inputs, outputs = shape
        deviation = (2 / (side * side * inputs)) ** 0.5
        x = self.convolve(
            x, self.weight(f"{name}/kernel", side, side, inputs, outputs, deviation=deviation), stride
        )
        means = {"scale": gain, "offset": 0, "mean": 0, "variance": 1}
        weights = [self.weight(f"{name}/{part}", outputs, mean=mean) for part, mean in means.items()]
        y = self.batch_norm(x, *weights, training=self.training)
        if self.training:
            self.updates += [self.assign(f"{name}/mean", f"{y}:1"), self.assign(f"{name}/variance", f"{y}:2")]
        return y

    def resnet(self, size: ResNet) -> tuple[str, int]:
        x = self.placeholder("x", FLOAT, -1, size.pixels, size.pixels, 3)
        x = self.max_pool(self.relu(self.convolution("stem", x, (7, 3, size.width), 2)))
        channels = size.width
        for stage, blocks in enumerate(size.blocks):
            inner = size.width << stage
            for block in range(blocks):
                name, stride = f"stage{stage}/block{block}", 2 if stage > 0 and block == 0 else 1
                y = self.relu(self.convolution(f"{name}/a", x, (1, channels, inner)))
                y = self.relu(self.convolution(f"{name}/b", y, (3, inner, inner), stride))
                # A weak branch keeps a deep untrained network from magnifying differences of rounding.
                y = self.convolution(f"{name}/c", y, (1, inner, 4 * inner), gain=0.2)
                if block == 0:
                    x = self.convolution(f"{name}/shortcut", x, (1, channels, 4 * inner), stride)
                x, channels = self.relu(self.add(x, y)), 4 * inner
        return self.mean(x, [1, 2], (size.pixels >> len(size.blocks) + 1) ** 2), channels

    def layer_norm(self, name: str, x: str, width: int) -> str:
        centred = self.add(x, self.scale(self.mean(x, [-1], width), -1.0))
        variance = self.mean(self.multiply(centred, centred), [-1], width)
        x = self.multiply(centred, self.rsqrt(self.add(variance, self.constant(1e-6))))
        x = self.multiply(x, self.weight(f"{name}/scale", width, mean=1))
        return self.add(x, self.weight(f"{name}/offset", width))

    def gelu(self, x: str) -> str:
        return self.multiply(
            self.scale(x, 0.5), self.add(self.erf(self.scale(x, 0.5**0.5)), self.constant(1.0))
        )

    def encoder(self, size: Encoder) -> tuple[str, int]:
        width, heads = size.width, [size.heads, size.width // size.heads]
        ids = self.placeholder("x", INT, -1, size.tokens)
        x = self.gather(self.weight("words", size.words, width), ids, size.words)
        x = self.layer_norm("embedded", self.add(x, self.weight("positions", size.tokens, width)), width)
        for layer in range(size.layers):
            name = f"layer{layer}"
            q, k, v = (self.dense(f"{name}/{part}", "btd,dhe->bthe", x, [width], heads) for part in "qkv")
            scores = self.einsum("bqhe,bkhe->bhqk", self.scale(q, heads[1] ** -0.5), k)
            y = self.einsum("bhqk,bkhe->bqhe", self.softmax(scores), v)
            y = self.dense(f"{name}/out", "bthe,hed->btd", y, heads, [width])
            x = self.layer_norm(f"{name}/attended", self.add(x, y), width)
            y = self.gelu(self.dense(f"{name}/up", "btd,df->btf", x, [width], [4 * width]))
            y = self.dense(f"{name}/down", "btf,fd->btd", y, [4 * width], [width])
            x = self.layer_norm(f"{name}/mixed", self.add(x, y), width)
        return self.mean(x, [1], size.tokens), width

    def add_training(self, logits: str, adam: bool) -> None:
        labels = self.placeholder("y", INT, -1)
        losses = self.op("SparseSoftmaxCrossEntropyWithLogits", logits, labels, Tlabels=INT)
        loss = self.node("Mean", losses, self.constant(0), name="loss", T=FLOAT)
        rows = self.node("Cast", self.node("Size", labels, T=INT), SrcT=INT, DstT=FLOAT)
        step = self.op("AddV2", self.zeros("step", []), self.constant(1.0))
        powers = [self.op("Pow", self.constant(beta), step) for beta in (BETA_1, BETA_2)]
        for name, gradient in self.gradients(logits, self.op("RealDiv", f"{losses}:1", rows)).items():
            slots = [f"{name}/m", f"{name}/v"] if adam else [f"{name}/m"]
            for slot in slots:
                self.zeros(slot, self.weights[name].shape)
            if adam:
                settings = map(self.constant, (ADAM_RATE, BETA_1, BETA_2, ADAM_EPSILON))
                update = self.op("ResourceApplyAdam", name, *slots, *powers, *settings, gradient)
            else:
                rate, momentum = self.constant(MOMENTUM_RATE), self.constant(MOMENTUM)
                update = self.op("ResourceApplyMomentum", name, *slots, rate, gradient, momentum)
            self.updates.append(update)
        # The graph keeps its first losses, so that one compilation serves both the check and the timing.
        is_now = self.op("Equal", self.constant([index + 1.0 for index in range(CHECKED_STEPS)]), step)
        kept = self.op("SelectV2", is_now, loss, self.zeros("first_losses", [CHECKED_STEPS]))
        self.updates += [self.assign("step", step), self.assign("first_losses", kept)]
        self.node("NoOp", *(f"^{update}" for update in self.updates), name="train")
