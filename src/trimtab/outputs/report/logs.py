"""What runs logged as they trained. Only their TensorBoard files hold that."""

import numpy as np

from trimtab.comparison.curve import Curve
from trimtab.errors import UsageError
from trimtab.runs import ownership
from trimtab.runs.folder import RunFolder
from trimtab.runs.tensorboard import read_scalars
from trimtab.types import Series

Log = dict[str, Series]  # The finite values of each tag.


def read_logs(curves: list[Curve], warnings: list[str]) -> dict[Curve, Log]:
    logs: dict[Curve, Log] = {curve: {} for curve in curves}
    for curve in curves:
        files = ownership.event_files(RunFolder(curve.folder)) if curve.folder else []
        try:
            scalars, _ = read_scalars(files)
        except UsageError as error:
            warnings.append(f"{error} Its run's training curves are left out.")
            continue
        for tag, (steps, values) in scalars.items():
            if (finite := np.isfinite(values)).any():
                logs[curve][tag] = steps[finite], values[finite]
    return logs
