"""The GPU rows' models in plain JAX: jax_peer.py FILES_STEM MODEL SCALE serve|train.

It speaks tensorflow_driver.cc's protocol. As in Troupe, each step takes its feeds from the host and brings
its result back, the weights stay on the device, and products have the full precision of float32.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gpu_sizes import (
    ADAM_EPSILON,
    ADAM_RATE,
    BETA_1,
    BETA_2,
    CHECKED_STEPS,
    MOMENTUM,
    MOMENTUM_RATE,
    SIZES,
    Encoder,
    ResNet,
)
from jax import lax

Arrays = dict[str, Any]


def dense(weights: Arrays, name: str, equation: str, x: Any) -> Any:
    return jnp.einsum(equation, x, weights[f"{name}/kernel"]) + weights[f"{name}/bias"]


def resnet(size: ResNet, weights: Arrays, x: Any, training: bool) -> tuple[Any, Arrays]:
    """The logits, and the new moving statistics."""
    moved = {}

    def convolution(name: str, x: Any, stride: int = 1) -> Any:
        layout = ("NHWC", "HWIO", "NHWC")
        x = lax.conv_general_dilated(
            x, weights[f"{name}/kernel"], (stride, stride), "SAME", None, None, layout
        )
        mean, variance = weights[f"{name}/mean"], weights[f"{name}/variance"]
        if training:
            count = x.size // x.shape[-1]
            old_mean, old_variance, mean, variance = mean, variance, x.mean((0, 1, 2)), x.var((0, 1, 2))
            moved[f"{name}/mean"] = 0.9 * old_mean + 0.1 * mean
            moved[f"{name}/variance"] = 0.9 * old_variance + 0.1 * variance * (count / (count - 1))
        return (x - mean) * (lax.rsqrt(variance + 1e-3) * weights[f"{name}/scale"]) + weights[
            f"{name}/offset"
        ]

    x = jax.nn.relu(convolution("stem", x, 2))
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
    for stage, blocks in enumerate(size.blocks):
        for block in range(blocks):
            name, stride = f"stage{stage}/block{block}", 2 if stage > 0 and block == 0 else 1
            y = jax.nn.relu(convolution(f"{name}/a", x))
            y = convolution(f"{name}/c", jax.nn.relu(convolution(f"{name}/b", y, stride)))
            x = jax.nn.relu(y + (convolution(f"{name}/shortcut", x, stride) if block == 0 else x))
    return dense(weights, "head", "bd,dc->bc", x.mean((1, 2))), moved


def encoder(size: Encoder, weights: Arrays, ids: Any) -> Any:
    def layer_norm(name: str, x: Any) -> Any:
        x = (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-6)
        return x * weights[f"{name}/scale"] + weights[f"{name}/offset"]

    x = layer_norm("embedded", weights["words"][ids] + weights["positions"])
    for layer in range(size.layers):
        name = f"layer{layer}"
        q, k, v = (dense(weights, f"{name}/{part}", "btd,dhe->bthe", x) for part in "qkv")
        scores = jnp.einsum("bqhe,bkhe->bhqk", q * q.shape[-1] ** -0.5, k)
        y = jnp.einsum("bhqk,bkhe->bqhe", jax.nn.softmax(scores), v)
        x = layer_norm(f"{name}/attended", x + dense(weights, f"{name}/out", "bthe,hed->btd", y))
        y = jax.nn.gelu(dense(weights, f"{name}/up", "btd,df->btf", x), approximate=False)
        x = layer_norm(f"{name}/mixed", x + dense(weights, f"{name}/down", "btf,fd->btd", y))
    return dense(weights, "head", "bd,dc->bc", x.mean(1))


def forward(size: ResNet | Encoder, training: bool, weights: Arrays, x: Any) -> tuple[Any, Arrays]:
    return resnet(size, weights, x, training) if isinstance(size, ResNet) else (encoder(size, weights, x), {})


def train_step(size: ResNet | Encoder, state: Arrays, x: Any, y: Any) -> tuple[Arrays, Any]:
    def objective(trained: Arrays) -> tuple[Any, Arrays]:
        logits, moved = forward(size, True, trained | state["moving"], x)
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], 1).mean(), moved

    (loss, moved), gradients = jax.value_and_grad(objective, has_aux=True)(state["trained"])
    step, v = state["step"] + 1, state["v"]
    if isinstance(size, ResNet):
        m = jax.tree.map(lambda m, g: MOMENTUM * m + g, state["m"], gradients)
        trained = jax.tree.map(lambda w, m: w - MOMENTUM_RATE * m, state["trained"], m)
    else:
        m = jax.tree.map(lambda m, g: m + (g - m) * (1 - BETA_1), state["m"], gradients)
        v = jax.tree.map(lambda v, g: v + (g * g - v) * (1 - BETA_2), v, gradients)
        rate = ADAM_RATE * jnp.sqrt(1 - BETA_2**step) / (1 - BETA_1**step)
        trained = jax.tree.map(
            lambda w, m, v: w - rate * m / (jnp.sqrt(v) + ADAM_EPSILON), state["trained"], m, v
        )
    return {"trained": trained, "moving": moved, "m": m, "v": v, "step": step}, loss


def serving(size: ResNet | Encoder, weights: Arrays, feeds: Arrays) -> Callable[[], Any]:
    predict, resident = jax.jit(partial(forward, size, False)), jax.device_put(weights)
    return lambda: np.asarray(predict(resident, feeds["x"])[0])


def training(size: ResNet | Encoder, weights: Arrays, feeds: Arrays) -> Callable[[], Any]:
    moving = {name: weights.pop(name) for name in list(weights) if name.endswith(("/mean", "/variance"))}
    m, v = (
        jax.tree.map(np.zeros_like, tree) for tree in (weights, weights if isinstance(size, Encoder) else {})
    )
    state = jax.device_put({"trained": weights, "moving": moving, "m": m, "v": v, "step": np.float32(0)})
    compiled = jax.jit(partial(train_step, size), donate_argnums=0)

    def step() -> float:
        nonlocal state
        state, loss = compiled(state, feeds["x"], feeds["y"])
        return float(loss)

    return step


def main(stem: str, model: str, scale: str, verb: str) -> None:
    jax.config.update("jax_default_matmul_precision", "highest")
    weights, feeds = (dict(np.load(f"{stem}{ending}")) for ending in (".weights.npz", ".npz"))
    step = (training if verb == "train" else serving)(SIZES[scale][model], weights, feeds)
    answer = [step() for _ in range(CHECKED_STEPS)] if verb == "train" else step().ravel().tolist()
    name = f"JAX {jax.__version__}, {jax.devices()[0].device_kind}"
    print(json.dumps({"answer": answer, "name": name}), flush=True)
    for line in sys.stdin:
        start = time.perf_counter()
        for _ in range(int(line)):
            step()
        print((time.perf_counter() - start) * 1e6 / int(line), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
