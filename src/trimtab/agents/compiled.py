"""An agent's functions as compiled calls, for one seed and, under `vmap`, for a group of them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from trimtab import backend
from trimtab.agents.interface import Agent, State, shared, with_numbers
from trimtab.agents.messages import Messages
from trimtab.agents.off_policy.agent import OffPolicyAgent
from trimtab.agents.on_policy.agent import OnPolicyAgent
from trimtab.agents.policy import MODELS
from trimtab.config.common import Config
from trimtab.networks.interface import NetworkFactory
from trimtab.packing import Packed, pack, unpack
from trimtab.spaces import Spaces
from trimtab.types import Array, Metrics, Transitions

_AGENTS: dict[str, Callable[[Any], Agent]] = {
    "off-policy": OffPolicyAgent,
    "on-policy": OnPolicyAgent,
}


class CompiledAgent:
    def __init__(self, structure: Config, spaces: Spaces, network: NetworkFactory | None):
        self.model = MODELS[structure.family](structure, spaces, network)
        self._kind = _AGENTS[structure.family]
        self.agent = self._kind(self.model)
        numbers = np.zeros(len(structure._numbers()), np.float32)
        self.template, self.carry_template = jax.eval_shape(self._init, numbers, np.uint32(0), None)
        sizes = structure.num_envs, structure._block_length
        self.messages = Messages(spaces, *sizes, numbers, self.carry_template)

        self.act, self.act_in_group = self._hot(self._act), self._hot(jax.vmap(self._act))
        self.serve = self._hot(self._serve, 0)
        self._learners: dict[tuple[int | None, bool], Any] = {}
        self.diagnostics = jax.jit(self._diagnostics)
        self.store = jax.jit(self._store, donate_argnums=3)
        self.cut_episodes = jax.jit(self.agent.cut_episodes, donate_argnums=0)

    def _hot(self, function: Callable[..., Any], *donated: int) -> Any:
        return backend.compile_update(function, self.agent.serial, donated)

    def learn(self, due: int, in_group: bool = False) -> Any:
        """The compiled call that does `due` updates. Usually one serves for any number, but a
        rollout gets its own, since XLA runs its update 50% slower inside a loop or a branch."""
        fixed = due if self.model.config._whole_blocks and not self.agent.serial else None
        if (fixed, in_group) not in self._learners:
            call = functools.partial(self._learn, fixed)
            lanes = jax.vmap(call, (0, 0, None, 0)) if in_group else call
            self._learners[fixed, in_group] = self._hot(lanes, 0, 1)
        return self._learners[fixed, in_group]

    def _agent(self, numbers: Array) -> Agent:
        return self._kind(with_numbers(self.model, numbers))

    def init(self, numbers: Array, seed: int, weights: Any) -> tuple[Any, Any]:
        """Run without `jit`: agents share compiled operations, but not a compiled program."""
        with jax.default_device(backend.host()):
            return backend.to_numpy(self._init(numbers, np.uint32(seed), weights))

    def _init(self, numbers: Array, seed: Array, weights: Any) -> tuple[Any, Any]:
        return self._agent(numbers).init(seed, weights)

    def _diagnostics(self, numbers: Array, state: State) -> Metrics:
        return self._agent(numbers).diagnostics(state)

    def _store(self, numbers: Array, *arguments: Any) -> Any:
        """For demonstrations, which only the off-policy family takes."""
        agent: Any = self._agent(numbers)
        return agent.store(*arguments)

    def _act(self, actor: Any, message: Array) -> Array:
        return self._reply(actor, *self.messages.read_act(message))

    def _reply(self, actor: Any, numbers: Array, *inputs: Any) -> Array:
        return self.messages.reply(*self._agent(numbers).act(actor, *inputs))

    def _learn(
        self, fixed: int | None, training: Packed, buffer: Any, counts: Any, message: Array
    ) -> tuple[Packed, Any, Any]:
        """Also returns the weights that act."""
        state = State(unpack(self.template, training), buffer)
        counts = counts if fixed is None else (counts[0], fixed)
        new, buffer = self._observe_and_update(state, counts, *self.messages.read_learn(message))
        return pack(new), buffer, self.model.policy_weights(new.weights)

    def _observe_and_update(
        self,
        state: State,
        counts: Any,
        numbers: Array,
        pace: Array,
        rows: Array,
        block: Transitions,
    ) -> State:
        """`counts` holds the updates done so far, and those to do now.

        A group shares them: with a counter per seed, `vmap` would never skip a delayed update.
        """
        agent, training = self._agent(numbers), state.training._replace(updates=counts[0])
        state = agent.observe(State(training, state.buffer), block, rows)
        if isinstance(counts[1], int):
            return agent.update(state, pace) if counts[1] else state
        return jax.lax.fori_loop(0, counts[1], lambda _, state: agent.update(state, pace), state)

    def _serve(self, state: State, mailbox: Array) -> State:
        """Learn or act on one request after another, until the mailbox is closed."""
        no_reply = np.zeros(self.messages.reply_size // 4, np.uint32)

        def answer(loop: tuple[Array, Array, State]) -> tuple[Array, Array, State]:
            _, reply, state = loop
            more, (updates, due), acts, to_learn, to_act = self.messages.next_request(
                mailbox, reply
            )
            counts = jax.lax.select(more, updates, state.training.updates), due
            state = self._observe_and_update(state, counts, *to_learn)
            actor = self.model.policy_weights(state.training.weights)
            reply = jax.lax.cond(acts, lambda: self._reply(actor, *to_act), lambda: no_reply)
            return more, reply, state

        return jax.lax.while_loop(lambda loop: loop[0], answer, (True, no_reply, state))[2]


compile_agent = shared(CompiledAgent)
