"""Stops a run whose numbers are no longer finite."""

from typing import Any

import numpy as np

from trimtab.errors import DivergedError
from trimtab.runs import arrays


def diverged(step: int, what: str) -> DivergedError:
    return DivergedError(
        f"Training diverged by step {step:,}: {what} is not finite. Files saved earlier are "
        "intact. Try lower learning rates, or normalize_observations and normalize_rewards."
    )


def checked(step: int, learner: Any) -> Any:
    """Either family's state, if its metrics and weights are finite."""
    for name, array in arrays.by_name({**learner.metrics, **learner.weights._asdict()}).items():
        if not np.isfinite(array).all():
            raise diverged(step, name)
    return learner
