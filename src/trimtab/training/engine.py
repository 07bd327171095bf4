"""What the loop needs of a learner."""

from typing import Any, Protocol

import numpy as np

from trimtab.runs import arrays
from trimtab.runs.checkpoint import Checkpoints, Ring
from trimtab.types import Metrics


class Engine(Protocol):
    """Holds a learner's arrays, and decides when to collect and when to learn."""

    def start(self) -> None:
        """The collector has its first observations."""

    def advance(self, last_step: int) -> None:
        """Collect at least one step, and learn whatever is due. A run may stop after any call."""

    def learner(self) -> Any:
        """A copy of its state on the host, once all that was collected has had its turn.

        It has `weights` and `metrics`.
        """

    def metrics(self) -> Metrics:
        """They include `updates`. The others mean nothing while that is 0."""

    def snapshot(self) -> tuple[arrays.Named, dict[str, Ring]]: ...

    def restore(self, named: arrays.Named, checkpoints: Checkpoints) -> None: ...

    def cut_episodes(self, cut: np.ndarray) -> None:
        """After `restore`: these environments' open episodes were lost, and new ones have begun."""

    def close(self) -> None: ...
