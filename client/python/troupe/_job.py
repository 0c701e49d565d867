"""A job that is built from Python values."""

import dataclasses
import numbers
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from troupe import _native
from troupe._error import Error
from troupe._job_result import JobResult, decode, draw_bar, job_result, redraw

_Path = str | os.PathLike[str]

# The signature that each kind of step runs unless it says otherwise.
_SIGNATURES = {"train": "train", "evaluate": "evaluate", "predict": "serving_default"}
_PATH_FIELDS = {"model", "file", "images", "dir", "out", "output", "tensorboard"}


@dataclasses.dataclass(frozen=True)
class Source:
    """Rows that the workers read from files. The fields are those of a job's `input`."""

    file: _Path | None = None
    column: str | Sequence[str] | None = None
    array: str | None = None
    images: _Path | None = None


class Step:
    """What to run on each batch, where a mapping of the inputs does not say enough.

    `fields` are those of a job's step, such as `signature`, `fetch`, `target` and `out`.
    """

    def __init__(self, inputs: Mapping[str, Any], **fields: Any) -> None:
        self.inputs = inputs
        self.fields = fields


class Job:
    """A job, with the fields of a job's file (docs/training.md) as keyword arguments.

        job = troupe.Job(
            "model",
            train={"x": x_train, "y": y_train},
            evaluate={"x": troupe.Source("test.csv", ["age", "income"]), "y": y_test},
            batch_size=128,
            epochs=10,
            validation={"monitor": "auc", "patience": 3},
            set={"learning_rate": [0.01, 0.001]},
            output="trained",
        )
        job.run().plot("history.png")

    `train`, `evaluate` and `predict` are each a Step, or a mapping from the inputs' names to their data. That
    is an array, a path or a Source. A block is a dict, but `checkpoint` may be just its folder and
    `validation` just True. `set` maps each variable to a value or a list of them. Relative paths count from
    the working folder.
    """

    def __init__(self, model: _Path, **fields: Any) -> None:
        self.fields: dict[str, Any] = {"model": model, **fields}

    def save(self, path: _Path) -> Path:
        """Writes the job's file, and beside it a .npy file for each array. Returns the path."""
        path = Path(path).absolute()
        path.write_text("".join(f"{line}\n" for line in _lines(self._message(path))))
        return path

    def run(
        self,
        cluster: str = "",
        *,
        threads: int = 0,
        memory_limit: int = 0,
        scratch: _Path | None = None,
        progress: bool | None = None,
        on_log: Callable[[str], object] | None = None,
    ) -> JobResult:
        """Runs the job from this process, as `troupe train` does, and raises its error if it fails.

        Ctrl-C has it save and raises KeyboardInterrupt; running it again resumes it. Under "mpi://" the
        ranks other than 0 serve the job, and then raise SystemExit.

        Args:
            cluster: By default $TROUPE_CLUSTER, or else as many local workers as the job can use.
            threads: For each device in this process; 0 is its share.
            memory_limit: The same, in bytes.
            scratch: The folder in which arrays are kept meanwhile. The workers must be able to read it.
            progress: Whether to draw a bar on standard error, by default if that is a terminal.
            on_log: Gets each line of the log, which otherwise goes to standard error.
        """
        with_bar = sys.stderr.isatty() if progress is None else progress

        def update(step: int, total_steps: int, text: str) -> None:
            if with_bar:
                draw_bar(step, total_steps, text)

        def log(line: bytes) -> None:
            if with_bar:
                redraw("")
            if on_log:
                on_log(decode(line))
            else:
                print("\r" * with_bar + decode(line), file=sys.stderr)

        with tempfile.TemporaryDirectory(prefix="troupe-", dir=scratch) as folder:
            path = self.save(Path(folder) / "job.textproto")
            try:
                fields = _native.Jobs.run(os.fsencode(path), cluster, threads, memory_limit, update, log)
            except Error as error:
                # The user has never seen that file.
                message = re.sub(re.escape(str(path)) + r"[:\d]*: ", "", error.message)
                raise Error(error.code, message) from None
            finally:
                if with_bar:
                    print(file=sys.stderr)
        if fields is None:
            raise SystemExit
        return job_result(fields)

    def _message(self, path: Path) -> dict[str, Any]:
        message = {name: value for name, value in self.fields.items() if value is not None}
        for field in _SIGNATURES.keys() & message.keys():
            message[field] = _step_message(field, message[field], path)
        if isinstance(message.get("checkpoint"), str | os.PathLike):
            message["checkpoint"] = {"dir": message["checkpoint"]}
        if isinstance(message.get("validation"), bool):
            message["validation"] = {} if message["validation"] else None
        if isinstance(message.get("set"), Mapping):
            message["set"] = [
                {"variable": variable, "value": np.asarray(values, float).tolist()}
                for variable, values in message["set"].items()
            ]
        return message


def _step_message(field: str, step: Step | Mapping[str, Any], job_path: Path) -> dict[str, Any]:
    if isinstance(step, Mapping):
        step = Step(step)
    if not isinstance(step, Step):
        raise TypeError(f"{field} must map the inputs' names to their data, as in {{'x': x, 'y': y}}")
    message = dict(step.fields)
    if not message.keys() & {"signature", "fetch", "target"}:
        message["signature"] = _SIGNATURES[field]
    message["input"] = []
    for index, (name, data) in enumerate(step.inputs.items()):
        if isinstance(data, str | os.PathLike):
            data = Source(data)
        if not isinstance(data, Source):
            word = re.sub(r"\W", "_", name)
            data = _saved(data, f"{field}'s '{name}'", job_path.with_suffix(f".{field}-{index}-{word}.npy"))
        message["input"].append({"name": name, **vars(data)})
    return message


def _saved(data: Any, what: str, path: Path) -> Source:
    """Lists of strings, and pandas's columns of them, are arrays of objects."""
    array = np.asarray(data)
    if array.dtype == object:
        kinds = {type(element) for element in array.flat}
        if kinds not in ({str}, {bytes}) and not all(issubclass(kind, numbers.Real) for kind in kinds):
            names = ", ".join(sorted(kind.__name__ for kind in kinds))
            raise TypeError(f"{what} must be all numbers or all strings, but has {names}")
        array = np.array(array.tolist())
    # NumPy pads strings with nulls, and so would lose those that one ends with.
    if array.dtype.kind == "S" and any(
        element.endswith(b"\0") for element in np.asarray(data, object).flat if isinstance(element, bytes)
    ):
        raise ValueError(f"{what} has bytes that end with a null; give them as a TFRecord file")
    np.save(path, array, allow_pickle=False)
    return Source(path)


def _lines(message: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    """Protobuf text."""
    for name, given in message.items():
        if not re.fullmatch("[a-z_]+", name):
            raise ValueError(f"a job has no field {name!r}")
        is_single = isinstance(given, str | bytes | Mapping) or not np.iterable(given)
        for value in [given] if is_single else given:
            if isinstance(value, Mapping):
                yield f"{indent}{name} {{"
                yield from _lines(value, indent + "  ")
                yield f"{indent}}}"
            elif value is not None:
                yield f"{indent}{name}: {_literal(name, value)}"


def _literal(name: str, value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, numbers.Real):
        return str(int(value)) if isinstance(value, numbers.Integral) else repr(float(value))
    if not isinstance(value, str | bytes | os.PathLike):
        raise TypeError(f"{name} cannot be a {type(value).__name__}")
    text = os.fsencode(value)
    if name in _PATH_FIELDS and text:
        text = os.path.join(os.getcwdb(), os.path.expanduser(text))
    elif name == "device" and text.startswith(b"pjrt:"):
        text = b"pjrt:" + os.path.join(os.getcwdb(), os.path.expanduser(text.removeprefix(b"pjrt:")))
    escaped = re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%03o" % match[0][0], text)
    return f'"{escaped.decode()}"'
