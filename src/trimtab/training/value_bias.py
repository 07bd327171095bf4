"""The TD3 paper's value bias: the first critic's estimate, minus the return that the policy earns.

A state is kept as its episode's seed and actions, which can restore any replayable simulator.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from trimtab.agents.interface import with_numbers
from trimtab.agents.off_policy import diagnostics
from trimtab.agents.policy import Policy, PolicySpec
from trimtab.config.off_policy import OffPolicyConfig
from trimtab.envs.batch import Envs, blaming, row
from trimtab.envs.local import LocalEnvs, make_one
from trimtab.envs.restoring import replay_episodes
from trimtab.envs.source import Source
from trimtab.envs.vector import is_vector
from trimtab.errors import EnvError, UsageError
from trimtab.runs import arrays
from trimtab.seeding import Stream, derive_seed
from trimtab.training.collector import Collector
from trimtab.types import Observations

SMALLEST_DISCOUNT = 0.01
_MOST_ENVS = 10


class Pair(NamedTuple):
    seed: np.ndarray
    actions: np.ndarray  # The actions that lead to the observation, then the one taken there.
    observation: Observations


def playout_envs(source: Source, config: OffPolicyConfig, replayable: bool) -> Envs:
    if replayable and source.instance is None:
        if not is_vector(first := make_one(source, config)):
            size = min(_MOST_ENVS, config.value_bias_samples)
            return LocalEnvs(source, config, size, first, past_time_limit=True)
        first.close()
    raise UsageError(
        "value_bias needs copies of a single simulator whose state can be restored. If "
        f"{source.name} repeats itself given a seed and actions, pass it by name or as a function, "
        "with replayable=True."
    )


class ValueBias:
    def __init__(self, spec: PolicySpec, collector: Collector, envs: Envs, seed: int):
        def compiled(function: Callable[..., Any]) -> Any:
            model = spec.compiled.model
            return jax.jit(lambda numbers, *rest: function(with_numbers(model, numbers), *rest))

        assert isinstance(spec.config, OffPolicyConfig)
        self._samples = spec.config.value_bias_samples
        self._collector, self._envs, self._seed = collector, envs, seed
        self._first_critic = compiled(diagnostics.first_critic)
        self._policy = compiled(diagnostics.valued_policy)
        self._pairs: list[Pair] = []
        collector.observer = self._offer

    def _offer(self) -> None:
        """Reservoir sampling: every step so far is equally likely to be held."""
        collector, size = self._collector, self._samples
        numbers = np.arange(collector.step - collector.size, collector.step)
        drawn = np.random.default_rng([self._seed, Stream.DIAGNOSTICS, collector.step]).integers(
            numbers + 1
        )
        places = np.where(numbers < size, numbers, drawn)
        for i in (places < size).nonzero()[0].tolist():
            if (actions := collector.episode_actions(i)) is not None:
                pair = Pair(
                    np.array(collector.episode_seed(i)), actions, row(collector.observations, i)
                )
                self._pairs[places[i] : places[i] + 1] = [pair]

    def measure(self, policy: Policy, pace: float) -> dict[str, float]:
        starts = range(0, len(self._pairs), self._envs.traits.size)
        with blaming(self._envs.traits.name, "while value bias was measured"):
            groups = [self._compare(policy, pace, start) for start in starts]
        estimates, returns = np.concatenate(groups, axis=1)[:, : len(self._pairs)]
        bias = estimates - returns
        measured = {
            "value_estimate": estimates.mean(),
            "value_true": returns.mean(),
            "value_bias": bias.mean(),
        }
        if len(bias) > 1:
            measured["value_bias_se"] = bias.std(ddof=1) / math.sqrt(len(bias))
        return {name: float(value) for name, value in measured.items()}

    def _compare(self, policy: Policy, pace: float, start: int) -> np.ndarray:
        """Estimates and discounted returns [2, E] for the pairs from `start` on."""
        envs, size, config = self._envs, self._envs.traits.size, policy._spec.config
        learned = policy._spec.numbers, policy._weights
        pairs = [self._pairs[(start + i) % len(self._pairs)] for i in range(size)]
        observations, _, _ = replay_episodes(
            envs, [int(p.seed) for p in pairs], [p.actions[:-1] for p in pairs]
        )
        for name, reached in observations.items():
            if not np.array_equal(reached, [pair.observation[name] for pair in pairs]):
                raise EnvError(
                    f"value_bias cannot restore the state of {envs.traits.name}: the same seed and "
                    "actions led to another observation."
                )
        actions = np.array([pair.actions[-1] for pair in pairs])
        estimates = np.array(self._first_critic(*learned, observations, actions))
        returns, bonus, active = np.zeros(size), np.zeros(size), np.ones(size, bool)
        t, discount = 0, 1.0
        while discount >= SMALLEST_DISCOUNT and active.any():
            outcome = envs.step(actions, active)
            rewards = outcome.rewards.clip(-1, 1) if config.clip_rewards else outcome.rewards
            returns += discount * active * (config._step_weight(pace) * rewards + bonus)
            active = active & ~outcome.terminated
            t, discount = t + 1, discount * config._discount(pace)
            seed = derive_seed(self._seed, Stream.DIAGNOSTICS, self._collector.step, start, t)
            actions, bonus = jax.device_get(
                self._policy(*learned, outcome.observations, np.uint32(seed))
            )
        return np.array([estimates, returns])

    def snapshot(self) -> arrays.Named:
        return arrays.by_name(self._pairs)

    def restore(self, named: arrays.Named) -> None:
        while one := arrays.under(str(len(self._pairs)), named):
            self._pairs.append(Pair(one["seed"], one["actions"], arrays.under("observation", one)))
