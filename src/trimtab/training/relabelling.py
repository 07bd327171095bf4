"""The host's side of hindsight: it keeps the open episodes, and relabels each as it ends."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from trimtab import normalization
from trimtab.config.off_policy import OffPolicyConfig
from trimtab.envs.batch import blaming
from trimtab.envs.goals import Answer, Question
from trimtab.errors import UsageError, warn
from trimtab.replay import hindsight
from trimtab.replay.hindsight import Table
from trimtab.replay.ring import Replay
from trimtab.runs import arrays
from trimtab.seeding import Stream
from trimtab.spaces import ACHIEVED, DESIRED, Spaces
from trimtab.types import Transitions

LONGEST_SPAN = 1_000  # A longer episode is relabelled in spans of this many steps.
_ROWS = 128  # Rows that are sent to the device in one call.

_store = jax.jit(hindsight.store, donate_argnums=0)


class Judge(NamedTuple):
    name: str
    ask: Callable[[int, Question], Answer]  # It takes the environment's index.


class Step(NamedTuple):
    achieved: np.ndarray
    desired: np.ndarray
    reward: float
    terminated: bool
    info: Any


class Relabelled(NamedTuple):
    env: int
    table: Table
    peak: float


def check_goals(spaces: Spaces, config: OffPolicyConfig) -> None:
    achieved, desired = spaces.part(ACHIEVED), spaces.part(DESIRED)
    if achieved is None or desired is None:
        raise UsageError(
            f"hindsight needs a Dict observation with the arrays {ACHIEVED} and {DESIRED}, and "
            f"this one has {', '.join(part.name for part in spaces.parts)}."
        )
    if dataclasses.replace(achieved, path=desired.path) != desired:
        raise UsageError(f"hindsight needs {ACHIEVED} and {DESIRED} to have one shape and type.")
    if config.history > 1 and achieved.is_under(config.critic_only) != desired.is_under(
        config.critic_only
    ):
        raise UsageError("With history and hindsight, critic_only must name both goals or neither.")


class Relabeller:
    def __init__(self, spaces: Spaces, size: int, judge: Judge):
        self._judge, self._counts = judge, np.zeros(size, np.int64)
        self._open: list[list[Step]] = [[] for _ in range(size)]
        self._said: set[str] = set()
        self._checked = False
        self.seed = 0
        self.ready: list[Relabelled] = []  # To be stored with the steps that they belong to.
        nothing = spaces.zeros(0)[ACHIEVED]
        self._ask(0, nothing, nothing, [])  # An environment without the method is refused here.

    def _ask(self, env: int, achieved: np.ndarray, desired: np.ndarray, infos: Any) -> Answer:
        wide = float if achieved.dtype.kind == "f" else int  # A difference of bytes would wrap.
        with blaming(self._judge.name, "while its steps were relabelled"):
            return self._judge.ask(
                env, Question(achieved.astype(wide), desired.astype(wide), infos)
            )

    def add(self, config: OffPolicyConfig, new: Transitions, infos: Sequence[Any]) -> None:
        achieved, desired = new.next_observations[ACHIEVED], new.next_observations[DESIRED]
        for i in new.valid.nonzero()[0].tolist():
            reward, terminated = float(new.rewards[i]), bool(new.terminated[i])
            step = Step(achieved[i].copy(), desired[i].copy(), reward, terminated, infos[i])
            if not (self._checked or terminated):
                self._check(i, step)
            self._open[i].append(step)
            if new.ended[i] or len(self._open[i]) == LONGEST_SPAN:
                self._relabel(config, i)

    def cut(self, config: OffPolicyConfig, cut: np.ndarray) -> None:
        for i in cut.nonzero()[0].tolist():
            if self._open[i]:
                self._relabel(config, i)

    def _check(self, env: int, step: Step) -> None:
        (computed,), _ = self._ask(env, step.achieved[None], step.desired[None], [step.info])
        if not self._counts.any() and _differ(computed, step.reward):
            raise UsageError(
                f"hindsight needs compute_reward to give the reward that step gives. For "
                f"{self._judge.name} it gave {computed:.6g}, where step gave {step.reward:.6g}. Is "
                "there a wrapper that changes rewards? Other terms can reach it through info."
            )
        self._checked = True

    def _say(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            warn(message.format(name=self._judge.name))

    def _relabel(self, config: OffPolicyConfig, env: int) -> None:
        achieved, desired, rewards, ended, infos = zip(*self._open[env], strict=True)
        size, goals = len(infos), np.array([*achieved, *desired])
        rng = np.random.default_rng([self.seed, Stream.HINDSIGHT, env, int(self._counts[env])])
        steps = np.arange(size)[:, None]
        ahead = rng.integers(size - steps, size=(size, config.hindsight_goals))
        window = (steps + np.arange(config.n_step)[None])[:, None]  # [T, 1, n]

        # Each pair of a step and a goal is asked for once. The real goals come last.
        wanted = window.clip(max=size - 1) * size + (steps + ahead)[..., None]
        pairs, places = np.unique(wanted, return_inverse=True)
        at = np.concatenate([pairs // size, steps[:, 0]])
        aimed = np.concatenate([pairs % size, size + steps[:, 0]])
        earned, told = self._ask(env, goals[at], goals[aimed], [infos[i] for i in at.tolist()])

        real = earned[-size:]
        if (rest := np.where(_differ(real, rewards), rewards - real, 0)).any():
            self._say(
                "At some steps {name} gives another reward than its compute_reward does. Hindsight "
                "keeps the difference, as a term that no goal changes, such as a cost of crashing."
            )
        ends = np.array(ended)[at] if told is None else told
        if told is None and any(ended):
            self._say(
                "{name} has no compute_terminated, so under a goal of hindsight an episode "
                "terminates where it really did."
            )
        earned, ends = (x[places].reshape(wanted.shape) for x in (earned + rest[at], ends))
        counted = (window < size) & (ends.cumsum(2) - ends == 0)
        table = Table(
            ahead.astype(np.int16),
            earned.astype(np.float32),
            counted.sum(2, np.int16),
            (ends & counted).any(2),
        )
        lasting = 1 / max(1 - config.gamma, 1 / normalization.LONGEST_HORIZON)
        self.ready.append(Relabelled(env, table, (earned * np.where(ends, 1, lasting)).max()))
        self._open[env], self._counts[env] = [], self._counts[env] + size

    def snapshot(self) -> arrays.Named:
        def tagged(array: np.ndarray) -> Any:
            return {"$array": [array.tolist(), array.dtype.name, array.shape]}

        text = json.dumps(self._open, default=tagged)
        return {"counts": self._counts.copy(), "open": np.frombuffer(text.encode(), np.uint8)}

    def restore(self, named: arrays.Named) -> None:
        def untagged(found: dict[str, Any]) -> Any:
            if "$array" not in found:
                return found
            values, dtype, shape = found["$array"]
            return np.array(values, dtype).reshape(shape)

        episodes = json.loads(named["open"].tobytes(), object_hook=untagged)
        self._open = [[Step(*step) for step in episode] for episode in episodes]
        self._counts = named["counts"].copy()


def _differ(computed: Any, given: Any) -> np.ndarray:
    """Where rewards differ by more than rounding goals and rewards to float32 explains."""
    return ~np.isclose(computed, given, rtol=1e-3, atol=1e-5)


def store(ready: Sequence[Relabelled], replay: Replay) -> Replay:
    for env, table, peak in ready:
        size = len(table.ahead)
        for start in range(0, size, _ROWS):
            rows = np.arange(start, start + _ROWS).clip(max=size - 1)
            piece, number = Table(*(x[rows] for x in table)), min(_ROWS, size - start)
            replay = _store(replay, np.int32(env), piece, np.int32(number), np.float32(peak))
    return replay
