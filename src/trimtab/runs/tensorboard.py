"""TensorBoard events, written on the calling thread so that a full disk is an ordinary error."""

import sys
import time
from collections.abc import Mapping
from pathlib import Path

from trimtab.runs import files

# tensorboardX imports PyTorch wherever that is installed, for an annotation. That takes seconds.
_hidden = sys.modules.setdefault("torch", None) is None  # type: ignore[arg-type]
try:
    from tensorboardX import RecordWriter
    from tensorboardX.proto import event_pb2, summary_pb2
finally:
    if _hidden:
        del sys.modules["torch"]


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
