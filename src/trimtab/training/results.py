"""What training hands to the user."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trimtab.agents.policy import Policy
from trimtab.errors import UsageError
from trimtab.training.overview import overview
from trimtab.types import Evaluation


@dataclass(frozen=True)
class Run:
    """A run that has finished, or that a callback stopped. It stands for its folder as a path."""

    policy: Policy
    step: int
    path: Path | None
    config: Any = field(repr=False)
    """The `OffPolicyConfig` or `OnPolicyConfig`, with every setting resolved."""
    evaluations: list[Evaluation] = field(repr=False)
    diagnostics: list[dict[str, float]] = field(repr=False)
    """The rows of diagnostics.csv."""

    def value(self, observation: Any, *, action_mask: Any = None) -> Any:
        """The lowest critic at the deterministic action, or V, in the environment's reward units.

        A float for one observation, an array for a batch. It includes future entropy where the
        agent's target does.
        """
        return self.policy._value(observation, action_mask)

    def _repr_html_(self) -> str:
        """For a notebook."""
        return overview(self.config, self.step, self.evaluations)

    def __fspath__(self) -> str:
        if self.path is None:
            raise UsageError("This run has no folder, since it was trained without `out`.")
        return str(self.path)


@dataclass(frozen=True)
class Event:
    """What a callback receives, every `log_every` steps and after each evaluation."""

    step: int
    evaluation: Evaluation | None
    """The latest one. It is new if its `step` is this event's."""
    metrics: Mapping[str, float]
    """What was logged at this step, by its TensorBoard name."""
    policy: Policy
    _controls: Any = field(repr=False)

    def stop(self) -> None:
        """End training here. The run is evaluated and saved, and can be resumed."""
        self._controls.stopping = True

    def set(self, **settings: Any) -> None:
        """Change learning rates, or other settings that are numbers. A resume keeps them."""
        self._controls.set(self, settings)

    def call_envs(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of each training environment, and return the results.

        A resume does not repeat the call. It sends its callbacks one event before the first episode
        begins, so that they can.
        """
        return self._controls.call_envs(self, name, args, kwargs)

    def log(self, name: str, value: float) -> None:
        """Add a number to TensorBoard at this step, and to `metrics`."""
        self._controls.log(self, name, value)


Callback = Callable[[Event], object]
