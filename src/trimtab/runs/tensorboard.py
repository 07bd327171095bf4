"""TensorBoard events. They are written on the calling thread, so a full disk is a plain error."""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from trimtab.errors import UsageError
from trimtab.runs import files
from trimtab.types import Series

# tensorboardX imports PyTorch wherever that is installed, for an annotation. That takes seconds.
_hidden = sys.modules.setdefault("torch", None) is None  # type: ignore[arg-type]
try:
    from tensorboardX import RecordWriter
    from tensorboardX.proto import event_pb2, summary_pb2
finally:
    if _hidden:
        del sys.modules["torch"]
_TENSOR_TYPES = {1: "<f4", 2: "<f8"}  # DT_FLOAT and DT_DOUBLE.


class EventFile:
    def __init__(self, folder: Path, step: int):
        """TensorBoard drops what earlier files hold after `step`: a resumed run logs it again."""
        self._path = folder / f"events.out.tfevents.{time.time_ns()}.trimtab"
        with files.writing(self._path):
            folder.mkdir(exist_ok=True)
            self._writer = RecordWriter(str(self._path))
        self._add(event_pb2.Event(file_version="brain.Event:2"))
        start = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        self._add(event_pb2.Event(step=step + 1, session_log=start))

    def _add(self, event: event_pb2.Event) -> None:
        event.wall_time = time.time()
        with files.writing(self._path):
            self._writer.write(event.SerializeToString())
            self._writer.flush()

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        entries = [
            summary_pb2.Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()
        ]
        self._add(event_pb2.Event(step=step, summary=summary_pb2.Summary(value=entries)))

    def close(self) -> None:
        with files.writing(self._path):
            self._writer.close()


def read_scalars(paths: Sequence[Path]) -> tuple[dict[str, Series], Series]:
    """Each tag's steps and values, and the seconds by step, from one run's files in their order.

    The time between two files does not count.
    """
    events: list[tuple[int, float, Any]] = []
    for path in paths:
        start = None
        for event in _events(path):
            if start is None:
                start = event.wall_time - (events[-1][1] if events else 0)
            if event.HasField("summary"):
                events.append((event.step, event.wall_time - start, event.summary.value))
            elif event.session_log.status == event_pb2.SessionLog.START:
                events = [one for one in events if one[0] < event.step]
    points: dict[str, list[float]] = defaultdict(list)
    for step, _, values in events:
        for value in values:
            if (number := value.simple_value or _scalar(value)) is not None:
                points[value.tag] += step, number
    scalars = {tag: _as_series(pairs) for tag, pairs in points.items()}
    return scalars, _as_series(sorted(one[:2] for one in events))


def _as_series(pairs: Sequence[Any]) -> Series:
    steps, values = np.array(pairs, float).reshape(-1, 2).T
    return steps, values


def _events(path: Path) -> Iterator[Any]:
    """A record is a length and an event, each with a checksum. The last one may be cut
    off, by a kill or because it is being written."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            while len(head := file.read(12)) == 12:
                if (length := int.from_bytes(head[:8], "little")) + 4 > size - file.tell():
                    return
                yield event_pb2.Event.FromString(file.read(length + 4)[:length])
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except DecodeError as error:
        raise UsageError(f"{path} is damaged, or is no TensorBoard event file.") from error


def _scalar(value: Any) -> float | None:
    """TensorFlow 2 writes a scalar as a tensor with no axes."""
    if value.HasField("simple_value"):
        return value.simple_value
    tensor = value.tensor
    if tensor.tensor_shape.dim or (dtype := _TENSOR_TYPES.get(tensor.dtype)) is None:
        return None
    if len(tensor.tensor_content) == np.dtype(dtype).itemsize:
        return float(np.frombuffer(tensor.tensor_content, dtype)[0])
    return next(iter([*tensor.float_val, *tensor.double_val]), None)
