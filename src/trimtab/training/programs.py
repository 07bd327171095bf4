"""The body of each learner's compiled call. One seed runs it as it is, and a group under `vmap`."""

import functools
from typing import Any

import jax
import numpy as np

from trimtab.agents.off_policy import model as off_policy
from trimtab.agents.off_policy.agent import Agent, AgentState
from trimtab.agents.on_policy import learner
from trimtab.agents.on_policy import model as on_policy
from trimtab.agents.on_policy.objective import Rollout
from trimtab.config.off_policy import OffPolicyConfig
from trimtab.config.on_policy import OnPolicyConfig
from trimtab.networks.interface import NetworkFactory
from trimtab.replay import Replay
from trimtab.spaces import Spaces
from trimtab.training.packing import Packed, pack, unpack
from trimtab.types import Array, Metrics, Transitions

# What collecting and logging need from a chunk.
Published = tuple[off_policy.Actor, Metrics]


class ReplayProgram:
    def __init__(
        self, config: OffPolicyConfig, spaces: Spaces, network: NetworkFactory | None = None
    ):
        self.config, self.spaces = config, spaces
        self.agent = Agent(off_policy.Model(config, spaces, network))
        self.serial = self.agent.model.networks.native and not spaces.has_images
        self.template, _ = jax.eval_shape(self.agent.init, np.uint32(0))

    def __call__(
        self, packed: Packed, buffer: Replay, counts: Array, new: Transitions, *seen: Any
    ) -> tuple[Packed, Replay, Any]:
        """Store and update. Then act on `seen`, the arguments of `Agent.act`, or else publish.

        `counts` holds the updates done so far and the number to do now. It is the same for a whole
        group: with a counter per seed, `vmap` would compute the delayed actor update every time.
        """
        agent = self.agent
        state = unpack(self.template, packed)
        state = state._replace(learner=state.learner._replace(updates=counts[0]))
        state, buffer = agent.store(state, buffer, self.rows(new))
        state = agent.update(state, buffer, counts[1])
        outputs = agent.act(agent.actor(state), *seen) if seen else self.published(state)
        return pack(state), buffer, outputs

    def rows(self, new: Transitions) -> Transitions:
        """A chunk has the axis of time already, and a single step gets it here."""
        return new if self.config.chunk_updates else jax.tree.map(lambda x: x[None], new)

    def published(self, state: AgentState) -> Published:
        return self.agent.actor(state), {**state.learner.metrics, "updates": state.learner.updates}


class RolloutProgram:
    def __init__(
        self, config: OnPolicyConfig, spaces: Spaces, network: NetworkFactory | None = None
    ):
        self.config, self.spaces = config, spaces
        self.model = on_policy.Model(config, spaces, network)
        self.serial = self.model.for_updates.networks.native
        self.template = jax.eval_shape(functools.partial(learner.init, self.model), np.uint32(0))

    def __call__(self, packed: Packed, rollout: Rollout, pace: Array) -> Packed:
        return pack(learner.update(self.model, unpack(self.template, packed), rollout, pace))
