"""What an evaluation shows about the learner: its critic against the returns, and its actions."""

import numpy as np

from trimtab.action_spaces import ActionBox, leaves
from trimtab.agents.policy import Policy
from trimtab.envs.batch import Outcome
from trimtab.spaces import Spaces
from trimtab.types import Observations

_AT_A_BOUND = 0.99


class Checkup:
    """Follows an evaluation, in which a batch of episodes begins together."""

    def __init__(self, policy: Policy, spaces: Spaces, pace: float):
        self._policy, config = policy, policy._spec.config
        self._gamma, self._clips = config._discount(pace), config.clip_rewards
        self._weight = config._step_weight(pace)
        # An environment for evaluation may lack what only the critics see.
        self._has_values = spaces.parts == policy._spec.spaces.parts
        kinds = [isinstance(one, ActionBox) for _, one in leaves(spaces.action)]
        self._continuous = np.repeat(kinds, [one.size for _, one in leaves(spaces.action)])
        self._batches: list[tuple[Observations, list[tuple[np.ndarray, ...]]]] = []

    def begin(self, observations: Observations) -> None:
        self._batches.append(({name: values.copy() for name, values in observations.items()}, []))

    def add(self, actions: np.ndarray, outcome: Outcome, active: np.ndarray) -> None:
        if outcome.lost is not None:
            self._batches.pop()  # These episodes start again.
        else:
            self._batches[-1][1].append((actions, outcome.rewards, outcome.terminated, active))

    def metrics(self) -> dict[str, float]:
        found: dict[str, list[np.ndarray]] = {}
        for first, steps in self._batches:
            actions, rewards, terminated, active = map(np.array, zip(*steps, strict=True))
            if self._continuous.any():
                bound = np.abs(actions[active][:, self._continuous]) >= _AT_A_BOUND
                found.setdefault("eval/at_bounds", []).append(bound.ravel())
            if self._has_values:
                rewards = self._weight * (rewards.clip(-1, 1) if self._clips else rewards)
                earned = [
                    discounted_return(rewards[own, i], terminated[own, i][-1], self._gamma)
                    for i, own in enumerate(active.T)
                    if own.any()
                ]
                found.setdefault("eval/discounted_return", []).append(np.array(earned))
                values = self._policy._first_values(first)[active[0]]
                found.setdefault("eval/value", []).append(values)
        return {name: float(np.concatenate(parts).mean()) for name, parts in found.items()}


def discounted_return(rewards: np.ndarray, terminated: bool, gamma: float) -> float:
    """The discounted return of rewards [T]. A critic bootstraps past a time limit, so a truncated
    episode is assumed to go on at the mean reward of its last quarter."""
    total = rewards @ gamma ** np.arange(len(rewards))
    if not terminated and gamma < 1:
        total += gamma ** len(rewards) * rewards[len(rewards) * 3 // 4 :].mean() / (1 - gamma)
    return float(total)
