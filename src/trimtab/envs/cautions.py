"""Warns, once each, of ways in which an environment runs but not as its author meant."""

import random
from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from typing import Any

import numpy as np

from trimtab.envs.batch import Envs, Outcome
from trimtab.envs.goals import Answer, Question
from trimtab.errors import warn
from trimtab.types import Observations

_WATCHED_CALLS = 500
_BLACK_CALLS = 20  # A game may open on a still screen, but not for long on a black one.
_FEWEST_CALLS = 5
_WORKER_PERIOD = 20  # A look at the global generators costs more than the rest of a cheap step.


class Caution(StrEnum):
    """These values are stored in run.json."""

    NORMALIZED_OBSERVATIONS = "normalized_observations"
    NORMALIZED_REWARDS = "normalized_rewards"
    HIDDEN_REWARDS = "hidden_rewards"
    GLOBAL_RANDOM = "global_random"
    STILL_FRAMES = "still_frames"


# With these an episode depends on more than its seed and actions, so no resume is exact.
CARRYING_OVER = {
    Caution.NORMALIZED_OBSERVATIONS: "NormalizeObservation starts its statistics afresh",
    Caution.NORMALIZED_REWARDS: "NormalizeReward starts its statistics afresh",
    Caution.GLOBAL_RANDOM: "the environment draws from a global random generator",
}
_MESSAGES = {
    Caution.NORMALIZED_OBSERVATIONS: "{name} is wrapped in NormalizeObservation. Each copy keeps "
    "its own statistics, and no policy file or export holds them, so evaluations and deployed "
    "policies get other inputs than training did. Remove it, and set normalize_observations=True.",
    Caution.HIDDEN_REWARDS: "{name} has NormalizeReward inside its own processes, so the reported "
    "returns are scaled ones. Remove it, and set normalize_rewards=True.",
    Caution.GLOBAL_RANDOM: "{name} draws from the global generator of np.random or random, which "
    "the run's seed does not decide, so runs do not repeat. Draw from self.np_random, and call "
    "super().reset(seed=seed) in reset.",
    Caution.STILL_FRAMES: "The frames of {name} never change. If it should be moving, check that "
    "its render() works without a display, and the variables SDL_VIDEODRIVER and MUJOCO_GL.",
}


def announce(caution: str, name: str) -> None:
    if message := _MESSAGES.get(Caution(caution)):
        warn(message.format(name=name))


class Reporter:
    """Announces each caution once, for all environments of one run or evaluation."""

    def __init__(self) -> None:
        self.said: set[str] = set()

    def __call__(self, cautions: set[str], name: str) -> None:
        for caution in sorted(cautions - self.said):
            self.said.add(caution)
            announce(caution, name)


class Watched:
    """Watches the environments' first calls, and adds any cautions it finds to their traits."""

    def __init__(self, envs: Envs, report: Callable[[set[str], str], None] | None):
        """`report` is None in a worker, whose parent reports for it."""
        self._envs, self.traits, self._report = envs, envs.traits, report
        self._calls = 0
        self._generators: tuple[Any, ...] = ()
        # Frames are checked in the process that receives all of them, not in each worker.
        images = [part.name for part in self.traits.spaces.parts if part.kind == "image"]
        self._still: dict[str, np.ndarray | None] = dict.fromkeys(images if report else ())

    def reset(self, seeds: Mapping[int, int]) -> dict[int, Observations]:
        return self._call(self._envs.reset, seeds)

    def step(self, actions: np.ndarray, active: np.ndarray) -> Outcome:
        if self._calls > _WATCHED_CALLS:
            return self._envs.step(actions, active)
        outcome = self._call(self._envs.step, actions, active)
        for name, first in list(self._still.items()):
            if len(frames := outcome.observations[name][outcome.valid]):
                self._still[name] = first = frames[0].copy() if first is None else first
                if (frames != first).any():
                    self._still.clear()  # One moving picture is enough: another may be a fixed map.
                    break
        black = all(first is not None and not first.any() for first in self._still.values())
        if self._calls > (_BLACK_CALLS if black else _WATCHED_CALLS):
            self.conclude()
        return outcome

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        return self._envs.call(name, args, kwargs)

    def judge(self, index: int, question: Question) -> Answer:
        return self._envs.judge(index, question)

    def _call[T](self, method: Callable[..., T], *arguments: Any) -> T:
        if self._calls > _WATCHED_CALLS:
            return method(*arguments)
        self._calls += 1
        # Environments in workers are watched there.
        is_here = bool(self.traits.objects)
        result = self._watch_generators(method, *arguments) if is_here else method(*arguments)
        if self._report:
            self._report(self.traits.cautions, self.traits.name)
        return result

    def _watch_generators[T](self, method: Callable[..., T], *arguments: Any) -> T:
        """A worker runs nothing but its environments, so a look there covers all earlier calls."""
        if self._report or self._calls == 1:
            self._generators = _global_generators()
        result = method(*arguments)
        is_due = self._report or self._calls < _WORKER_PERIOD or self._calls % _WORKER_PERIOD == 0
        if is_due and _global_generators() != self._generators:
            self.traits.cautions.add(Caution.GLOBAL_RANDOM)
        return result

    def conclude(self) -> None:
        """Stop watching frames, and report them if they never changed."""
        if self._still and self._report and self._calls >= _FEWEST_CALLS:
            self.traits.cautions.add(Caution.STILL_FRAMES)
            self._report(self.traits.cautions, self.traits.name)
        self._still.clear()

    def close(self) -> None:
        self._envs.close()


def _global_generators() -> tuple[Any, ...]:
    state: Any = np.random.get_state(legacy=False)
    words = [np.asarray(value).tobytes() for value in state["state"].values()]
    return words, state.get("has_gauss"), random.getstate()
