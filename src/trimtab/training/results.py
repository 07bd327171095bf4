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
    """A run is the result of training that has finished, or that a callback stopped.

    It can be passed wherever a path is expected, and then stands for its folder.
    """

    policy: Policy
    """This is the policy at the end of the run."""
    step: int
    """This is the step at which the run ended."""
    path: Path | None
    """This is the run folder, or None if the run was trained without `out`."""
    config: Any = field(repr=False)
    """This is the run's `OffPolicyConfig` or `OnPolicyConfig`, with every setting resolved."""
    evaluations: list[Evaluation] = field(repr=False)
    """These are the run's evaluations, oldest first."""
    diagnostics: list[dict[str, float]] = field(repr=False)
    """These are the rows of diagnostics.csv."""

    def value(self, observation: Any, *, action_mask: Any = None) -> Any:
        """Return the agent's estimate of an observation's value, in the environment's reward units.

        This is the lowest critic at the deterministic action, or V for an on-policy agent. It
        includes future entropy if the agent's targets do.

        Args:
            observation: An observation as the environment gives it, or a batch of them.
            action_mask: The allowed actions, if the environment gave masks beside the observation.

        Returns:
            A float for one observation, or an array for a batch.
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
    """A callback receives an event every `log_every` steps and after each evaluation."""

    step: int
    """This counts the steps so far, summed over environments."""
    evaluation: Evaluation | None
    """This is the latest evaluation, if any. It is new if its `step` equals this event's."""
    metrics: Mapping[str, float]
    """This holds the values logged at this step, by their TensorBoard names."""
    policy: Policy
    """This is a copy of the policy at this step."""
    _controls: Any = field(repr=False)

    def stop(self) -> None:
        """End training here. The run is evaluated and saved, and can be resumed."""
        self._controls.stopping = True

    def set(self, **settings: Any) -> None:
        """Change learning rates, or other numeric settings. A resumed run keeps the changes."""
        self._controls.set(self, settings)

    def call_envs(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of each training environment, and return the results.

        Resuming does not repeat the call. Instead, the callbacks get one event before the first
        episode begins, so that they can repeat it.

        Args:
            name: The method's name. It may not be `reset`, `step` or `close`.
            *args: The method's positional arguments.
            **kwargs: The method's keyword arguments.
        """
        return self._controls.call_envs(self, name, args, kwargs)

    def log(self, name: str, value: float) -> None:
        """Add a number to TensorBoard at this step, and to `metrics`."""
        self._controls.log(self, name, value)


Callback = Callable[[Event], object]
