"""What the `read_*` rows read, as both sides need to know it."""

from dataclasses import dataclass

SHARDS = 8
COLUMNS = [f"x{index}" for index in range(20)]
CLASSES = 10
PHOTO_SIZE = (224, 224)


@dataclass(frozen=True)
class Source:
    rows: int  # A multiple of the batch size and of the shards.
    batch_size: int
    inputs: dict[str, str]  # The fields of each of a job's inputs.
    tunings: tuple[str, ...]  # What tf.data may shuffle.


SOURCES = {
    "csv": Source(
        1 << 20,
        256,
        {"x": f'file: "*.csv" column: {COLUMNS}', "y": 'file: "*.csv" column: "label"'},
        ("rows", "blocks"),
    ),
    "tfrecord": Source(1 << 20, 256, {"records": 'file: "*.tfrecord"'}, ("rows", "blocks")),
    "jpeg": Source(3200, 32, {"x": 'images: "photos"', "y": 'images: "photos"'}, ("rows",)),
}
