"""The face of the `Engine` for a user's own loop."""

import functools
import math
import os
from typing import Any

from gymnasium import Space

from trimtab import backend, compilation_cache
from trimtab.agents.policy import Policy
from trimtab.config.fields import parse
from trimtab.config.off_policy import OffPolicyConfig
from trimtab.config.on_policy import OnPolicyConfig
from trimtab.errors import UsageError
from trimtab.networks.interface import NetworkFactory
from trimtab.runs import arrays
from trimtab.seeding import MAX_SEED
from trimtab.training import first_weights, own_folder, own_loop
from trimtab.training.engine import Engine


class Learner:
    """A learner trains an agent in a loop of your own: call `act`, step, and call `observe`.

    Args:
        agent: A preset's name or a config.
        observation_space: The Gymnasium space of one environment's observations.
        action_space: The Gymnasium space of one environment's actions.
        seed: The seed of everything random in the learner.
        init_from: A run or a policy, or its path, whose networks and normaliser to start from.
        network: A function `(role, outputs) -> Network` that replaces the built-in networks.
        realtime: With `chunk_updates`, skip the updates that the machine has no time for, so that
            `observe` never waits either.
        goal_env: With `hindsight`, the environment, or any object with its `compute_reward`.
        **settings: Settings that override the agent's, such as `gamma=0.98`.
    """

    def __init__(
        self,
        agent: str | OffPolicyConfig | OnPolicyConfig,
        observation_space: Space,
        action_space: Space,
        *,
        seed: int = 0,
        init_from: Policy | str | os.PathLike[str] | None = None,
        network: NetworkFactory | None = None,
        realtime: bool = False,
        goal_env: Any = None,
        **settings: Any,
    ):
        seed = parse("seed", seed, least=0, most=MAX_SEED)
        config, start = first_weights.prepare(agent, settings, init_from, network)
        spec = own_loop.spec_for(config, settings, observation_space, action_space, network)
        with compilation_cache.in_use(), backend.within_memory():
            engine = Engine(spec, math.inf, judge=own_loop.judge_for(config, goal_env))
            engine.start(seed, start)
            self._set_up(engine, realtime, own_folder.OwnFolder.new(spec, seed, init_from))

    def act(self, observation: Any) -> Any:
        """Return an exploring action for an observation, or a batch if `num_envs` is above 1."""
        steps = self._own_steps
        observations = steps.observations(observation, self.step)
        first = steps.starts(observations) if self._engine.window else steps.first
        return steps.action(self._engine.act(observations, first))

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: Any,
        next_observation: Any,
        terminated: Any,
        truncated: Any,
        info: Any = None,
    ) -> None:
        """Store a step, and do the updates that are due.

        With `num_envs` above 1, every argument is a batch.

        Args:
            observation: The observation before the step.
            action: The action that was really taken, which may differ from what `act` returned.
            reward: The step's reward.
            next_observation: The observation after the step. At an episode's end, this is its
                final observation, and not that of the next reset.
            terminated: Whether the episode reached a terminal state.
            truncated: Whether the episode was cut off, as by a time limit.
            info: The step's info. Only `hindsight` uses it, for a `compute_reward` that reads it.
        """
        if self._engine.offline:
            raise UsageError(
                "An offline learner takes no steps. Call update, or set offline=False."
            )
        steps, given = self._own_steps, (action, reward, next_observation, terminated, truncated)
        infos = own_loop.whole_infos(info, self.config.num_envs) if self._engine.relabeller else ()
        first, acted = steps.first, steps.proposed is not None
        new, changed, cut = steps.transitions(self.step, observation, *given)
        if self._engine.recurrent and not acted:
            self._engine.act(new.observations, first | cut)  # For the next state.
        if changed.any():
            self._engine.overrule(new.actions, changed)
        if cut.any():
            self._engine.cut_episodes(cut)
        self._engine.observe(new, first | cut, infos)

    def update(self, count: int = 1) -> None:
        """Do `count` updates on the demonstrations, with `offline` only. Each counts as a step."""
        if not self._engine.offline:
            raise UsageError("update is for offline learners. This one updates when it observes.")
        last = self.step + parse("count", count, least=1)
        while self.step < last:
            self._engine.update_offline(last)

    def set(self, **settings: Any) -> None:
        """Change learning rates, or other numeric settings, from the next update on."""
        self._engine.set(**settings)

    @property
    def step(self) -> int:
        """This counts the steps observed so far, summed over environments."""
        return self._engine.step

    @property
    def config(self) -> Any:
        """This is the current `OffPolicyConfig` or `OnPolicyConfig`."""
        return self._engine.config

    @property
    def policy(self) -> Policy:
        """This is a copy of the current policy. Reading it waits for any background updates."""
        return self._engine.policy

    @property
    def metrics(self) -> dict[str, float]:
        """This holds the losses, other training metrics and the count of `updates`, by name.

        With `chunk_updates`, they are from the last finished chunk, so reading them does not wait.
        """
        return self._engine.metrics

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a run folder that `Learner.load` can continue from.

        Args:
            path: The folder. Saving to it again needs no `overwrite`, and writes only the part of
                replay that is new.
            overwrite: Replace another run that the folder holds.
        """
        self._engine.flush()
        named = arrays.nest("own_loop", self._own_steps.snapshot())
        save = functools.partial(self._engine.save, named=named, metadata={})
        self._own_folder.save(path, overwrite, self.policy, self._engine.changes, save)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        network: NetworkFactory | None = None,
        realtime: bool = False,
        goal_env: Any = None,
    ) -> "Learner":
        """Return a learner that continues a saved run, with its replay buffer.

        Args:
            path: A folder that `save` or `trimtab.train` wrote.
            network: The function that the run was trained with, if it has a custom network.
            realtime: With `chunk_updates`, skip the updates that the machine has no time for.
            goal_env: With `hindsight`, the environment, or any object with its `compute_reward`.
        """
        with compilation_cache.in_use(), backend.within_memory():
            with own_folder.opened(path, network) as (folder, spec, checkpoints, saved):
                engine = Engine(spec, math.inf, judge=own_loop.judge_for(spec.config, goal_env))
                engine.restore(saved, checkpoints, folder.changes)
            learner = cls.__new__(cls)
            learner._set_up(engine, realtime, folder)
        learner._own_steps.restore(arrays.under("own_loop", saved.named))
        return learner

    def __repr__(self) -> str:
        return f"<Learner of {self.config.name} at step {self.step:,}>"

    def _set_up(self, engine: Engine, realtime: bool, folder: own_folder.OwnFolder) -> None:
        realtime, config = parse("realtime", realtime, bool), engine.config
        if realtime and not (isinstance(config, OffPolicyConfig) and config.chunk_updates):
            raise UsageError("realtime needs an off-policy agent with chunk_updates, such as 20.")
        self._engine, self._own_folder = engine, folder
        self._own_steps = own_loop.OwnSteps(engine.spec)
        engine.serve_own_loop(realtime)
