"""Writes some of Debian's dataset-fashion-mnist to data/ beside this script, as folders of photos.

Fashion-MNIST is by Han Xiao, Kashif Rasul and Roland Vollgraf, of Zalando Research. This needs Pillow.
"""

import gzip
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SOURCE = Path("/usr/share/datasets/fashion-mnist")
CLASSES = {1: "trousers", 3: "dress", 7: "trainer", 8: "bag"}


def read_idx(name: str, header_bytes: int) -> NDArray[np.uint8]:
    return np.frombuffer(gzip.decompress((SOURCE / name).read_bytes()), np.uint8, offset=header_bytes)


def write_photos(part: str, folder: Path, count: int) -> None:
    """As with real photos, their sizes and formats differ."""
    pictures = read_idx(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    labels = read_idx(f"{part}-labels-idx1-ubyte.gz", 8)
    for label, name in CLASSES.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for index in np.flatnonzero(labels == label)[:count]:
            photo = Image.fromarray(pictures[index]).resize((48 + index % 17, 48 + index % 13))
            photo.convert("RGB").save(folder / name / f"{index}.{'jpg' if index % 8 else 'png'}")


if __name__ == "__main__":
    data = Path(__file__).parent / "data"
    write_photos("train", data / "train", 400)
    write_photos("t10k", data / "test", 100)
