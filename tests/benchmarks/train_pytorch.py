"""One replica of PyTorch's training: train_pytorch.py CACHE MODEL RANK REPLICAS."""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from training import LEARNING_RATE, ROWS_A_REPLICA, serve


class Classifier(torch.nn.Module):  # type: ignore[misc]
    """The network of train_tensorflow.py, with channels last in memory as there."""

    def __init__(self, arrays: list[Any]) -> None:
        super().__init__()
        self.weights = torch.nn.ParameterList(
            torch.tensor(array.transpose(3, 2, 0, 1).copy() if array.ndim == 4 else array) for array in arrays
        )

    def forward(self, images: Any) -> Any:
        value = images.float()[..., None] * (1 / 255)
        weights = list(self.weights)
        for kernel, bias in zip(weights[::2], weights[1::2], strict=True):
            if kernel.ndim == 4:
                value = functional.conv2d(value.permute(0, 3, 1, 2), kernel, bias, padding="same")
                value = functional.max_pool2d(value.relu(), 2).permute(0, 2, 3, 1)
            else:
                logits = torch.addmm(bias, value.flatten(1), kernel)
                value = logits.relu()
        return logits


def main(cache: Path, name: str, rank: int, replicas: int) -> None:
    torch.set_num_threads(1)
    address = f"tcp://127.0.0.1:{os.environ['PEER_PORT']}"
    torch.distributed.init_process_group("gloo", address, rank=rank, world_size=replicas)
    model = Classifier(list(np.load(cache / f"{name}.npz").values()))
    model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE)
    images = torch.tensor(np.load(cache / "images.npy")).reshape(-1, replicas, ROWS_A_REPLICA, 28, 28)
    labels = torch.tensor(np.load(cache / "labels.npy")).long().reshape(-1, replicas, ROWS_A_REPLICA)

    def train(steps: int) -> float:
        for step in range(steps):
            batch = step % len(images)
            optimizer.zero_grad()
            loss = functional.cross_entropy(model(images[batch, rank]), labels[batch, rank])
            loss.backward()
            optimizer.step()
        total = loss.detach()
        torch.distributed.all_reduce(total)
        return float(total) / replicas

    serve(train)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
