"""Steps the training environments, and turns what they return into transitions."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from trimtab.envs.atari import LIFE_LOST
from trimtab.envs.batch import Envs, are_equal, blaming, row, set_rows
from trimtab.envs.episodes import Episode, Tally
from trimtab.envs.restoring import LONGEST_REPLAY, replay_episodes
from trimtab.runs import arrays
from trimtab.seeding import Stream, derive_seed
from trimtab.types import Transitions


class Collector:
    def __init__(self, envs: Envs, seed: int, replayable: bool, ends_with_lives: bool = False):
        self._ends_with_lives = ends_with_lives
        self.envs, self._seed, self.replayable = envs, seed, replayable
        self.size = envs.traits.size
        self.step = 0
        self.observations = envs.traits.spaces.zeros(self.size)
        self.first = np.ones(self.size, bool)  # Whether the next action is its episode's first.
        self.finished: list[Episode] = []  # Since the last log.
        self.observer: Callable[[], None] | None = None  # Called before `observations` moves on.
        self.infos: list[Any] = []  # Of the latest step.
        self.lost: np.ndarray | None = None  # Episodes lost with a worker before the latest step.
        self._episodes = np.zeros(self.size, np.int64)
        self._tally = Tally(self.size)
        self._actions: deque[np.ndarray] = deque(maxlen=LONGEST_REPLAY if replayable else 0)
        self._everyone = np.ones(self.size, bool)
        self._seconds, self._timed_steps, self._longest = 0.0, 0, 0

    @property
    def seconds_per_step(self) -> float:
        """The time that the environments take per step, as measured in this process."""
        return self._seconds / max(1, self._timed_steps)

    @property
    def longest_episode(self) -> int:
        """The length of the longest episode so far, including unfinished ones."""
        return max(self._longest, int(self._tally.lengths.max()))

    def episode_seed(self, index: int) -> int:
        return derive_seed(self._seed, Stream.ENVIRONMENTS, index, int(self._episodes[index]))

    def episode_actions(self, index: int) -> np.ndarray | None:
        """The open episode's actions so far, unless it is too long to keep them."""
        skipped = len(self._actions) - self._tally.lengths[index]
        if skipped < 0:
            return None
        return np.array([batch[index] for batch in list(self._actions)[skipped:]], np.float32)

    def reset(self, which: np.ndarray | None = None) -> None:
        which = self._everyone if which is None else which
        seeds = {i: self.episode_seed(i) for i in which.nonzero()[0].tolist()}
        with blaming(self.envs.traits.name, f"on its reset at step {self.step:,}"):
            set_rows(self.observations, self.envs.reset(seeds))

    def advance(self, actions: np.ndarray) -> Transitions:
        """Step every environment once. The arrays of the result start with the axis [E]."""
        begun = time.perf_counter()
        with blaming(self.envs.traits.name, "at step {}", self.step + 1):
            outcome = self.envs.step(actions, self._everyone)
        stepped = outcome.valid.tolist().count(True)
        self.step += stepped
        self._seconds += time.perf_counter() - begun
        self._timed_steps += stepped
        self._tally.add(outcome)
        self.infos = outcome.whole_infos or outcome.infos
        self._actions.append(actions)
        if self.observer:
            self.observer()
        ended = first = outcome.terminated | outcome.truncated
        if stepped < self.size:
            ended, first = ended & outcome.valid, ended | ~outcome.valid
        rewards = outcome.rewards.astype(np.float32)
        new = Transitions(
            self.observations,
            actions,
            rewards,
            outcome.observations,
            outcome.terminated,
            ended,
            outcome.valid,
        )
        if self._ends_with_lives:
            died = np.array([bool(info.get(LIFE_LOST)) for info in outcome.infos])
            new = new._replace(terminated=new.terminated | died, ended=ended | died)
        self.observations, self.first, self.lost = outcome.observations, first, outcome.lost
        if self.lost is not None:
            self._start_next(self.lost)
        if True in ended.tolist():
            self.finished += self._start_next(ended)
        return new

    def _start_next(self, which: np.ndarray) -> list[Episode]:
        self._longest = self.longest_episode
        episodes = [self._tally.finish(i) for i in which.nonzero()[0].tolist()]
        while len(self._actions) > self._tally.lengths.max():
            self._actions.popleft()
        self._episodes += which
        self.observations = {name: values.copy() for name, values in self.observations.items()}
        self.first = self.first | which
        self.reset(which)
        return episodes

    def snapshot(self) -> arrays.Named:
        return arrays.by_name(self._saved())

    def _saved(self) -> dict[str, Any]:
        shape = (len(self._actions), self.size, self.envs.traits.spaces.action.size)
        return {
            "step": np.int64(self.step),
            "observations": self.observations,
            "episodes": self._episodes,
            "returns": self._tally.returns,
            "lengths": self._tally.lengths,
            "actions": np.array(self._actions, np.float32).reshape(shape),
        }

    def restore(self, saved: arrays.Named) -> np.ndarray:
        """Go back to a snapshot. Returns the environments whose open episode was cut short."""
        self.step, self._episodes = int(saved["step"]), saved["episodes"].copy()
        self._tally.lengths = saved["lengths"].copy()
        self._actions.extend(saved["actions"])
        cut = self._everyone.copy()
        if self.replayable:
            played = [self.episode_actions(i) for i in range(self.size)]
            seeds = [self.episode_seed(i) for i in range(self.size)]
            with blaming(self.envs.traits.name, "while its episode was replayed"):
                self.observations, self._tally, ended = replay_episodes(
                    self.envs, seeds, [np.zeros(0) if one is None else one for one in played]
                )
            expected = arrays.under("observations", saved)
            for i in range(self.size):
                cut[i] = (
                    played[i] is None
                    or ended[i]
                    or not are_equal(row(self.observations, i), row(expected, i))
                    or self._tally.returns[i] != saved["returns"][i]
                )
        self.first = saved["lengths"] == 0
        if cut.any():
            self._start_next(cut)
        return cut
