"""Fits a line, and writes the trained predictor to a file.

python3 train.py SNAPSHOT [CLUSTER]
"""

import sys
from pathlib import Path

import numpy as np
import troupe

MODEL = Path(__file__).resolve().parents[1] / "models" / "line.pbtxt"


def main(snapshot: str, cluster: str = "") -> None:
    x = np.linspace(-2, 2, 32, dtype=np.float32)
    with troupe.Session(MODEL, cluster=cluster) as session:
        session.run(target="init")
        with session.make_callable(feed=["x", "y"], fetch=["loss"], target=["train"]) as step:
            for _ in range(200):
                (loss,) = step(x, 3 * x)
        print(f"loss: {loss:.6f}")
        with session.make_callable(feed=["x"], fetch=["prediction"]) as predict:
            Path(snapshot).write_bytes(predict.snapshot(variables=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
