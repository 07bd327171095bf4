"""The one stateful object of training. It decides when the agent acts, observes and updates.

Steps gather on the host until they make a block: one step, a chunk or a rollout. One compiled call
then stores the block, and does the updates that are due.
"""

import functools
import math
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import Space

from trimtab import backend, compilation_cache
from trimtab.agents.compiled import CompiledAgent, compile_agent
from trimtab.agents.interface import State
from trimtab.agents.policy import Policy, PolicySpec
from trimtab.config.fields import Default, parse
from trimtab.config.off_policy import OffPolicyConfig
from trimtab.config.on_policy import OnPolicyConfig
from trimtab.errors import UsageError, diverged, warn
from trimtab.networks.interface import NetworkFactory
from trimtab.packing import from_bytes, to_bytes
from trimtab.runs import arrays
from trimtab.runs.checkpoint import Checkpoints, Saved
from trimtab.seeding import MAX_SEED
from trimtab.training import demonstrations, first_weights, own_folder, own_loop, relabelling
from trimtab.training.background import Background
from trimtab.training.buffers import buffer_for
from trimtab.training.device import Device, Direct, Server, act_with
from trimtab.training.group import Lane
from trimtab.training.pacing import Pacing
from trimtab.training.relabelling import Judge, Relabelled, Relabeller
from trimtab.types import Observations, Transitions
from trimtab.window import Window

_OFFLINE_BLOCK = 100  # Updates per block, offline.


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

    step: int
    """This counts the steps observed so far, summed over environments."""
    _spec: PolicySpec
    _compiled: CompiledAgent
    _draws: np.ndarray  # The raw samples behind the latest actions.
    _published: tuple[Any, dict[str, float]]  # The actor and the metrics after the latest chunk.
    _own_steps: own_loop.OwnSteps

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
            self._set_up(spec, math.inf, None, own_loop.judge_for(config, goal_env))
            self._start(seed, start)
            self._open_to_user(realtime, own_folder.OwnFolder.new(spec, seed, init_from))

    def act(self, observation: Any) -> Any:
        """Return an exploring action for an observation, or a batch if `num_envs` is above 1."""
        steps = self._own_steps
        observations = steps.observations(observation, self.step)
        first = steps.starts(observations) if self._window else steps.first
        return steps.action(self._act(observations, first))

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
        if self._offline:
            raise UsageError(
                "An offline learner takes no steps. Call update, or set offline=False."
            )
        steps, given = self._own_steps, (action, reward, next_observation, terminated, truncated)
        infos = own_loop.whole_infos(info, self.config.num_envs) if self._relabeller else ()
        first, acted = steps.first, steps.proposed is not None
        new, changed, cut = steps.transitions(self.step, observation, *given)
        if self._recurrent and not acted:
            self._act(new.observations, first | cut)  # For the next state.
        if changed.any():
            draws = self._compiled.agent.draws_for(new.actions)
            self._draws = np.where(changed[:, None], draws, self._draws)
        if cut.any():
            self._cut_episodes(cut)
        self._observe(new, first | cut, infos)

    def update(self, count: int = 1) -> None:
        """Do `count` updates on the demonstrations, with `offline` only. Each counts as a step."""
        if not self._offline:
            raise UsageError("update is for offline learners. This one updates when it observes.")
        last = self.step + parse("count", count, least=1)
        while self.step < last:
            self._update_offline(last)

    def set(self, **settings: Any) -> None:
        """Change learning rates, or other numeric settings, from the next update on."""
        before, config = self.config, self.config._changed(settings)
        if names := [name for name in settings if getattr(config, name) != getattr(before, name)]:
            if config._structure() != before._structure():
                training = backend.to_numpy(self._training())
                self._compiled = compile_agent(config, self._spec.seen, self._spec.network)
                self._device.put(self._compiled, training)
            self._spec = self._spec.with_config(config)
            now, then = ({name: getattr(one, name) for name in names} for one in (config, before))
            self._changes.append({"step": self.step, "set": now, "before": then})

    @property
    def config(self) -> Any:
        """This is the current `OffPolicyConfig` or `OnPolicyConfig`."""
        return self._spec.config

    @property
    def policy(self) -> Policy:
        """This is a copy of the current policy. Reading it waits for any background updates."""
        weights = self._compiled.model.evaluated(checked(self.step, self._training()))
        return Policy(self._spec, weights, self.step)

    @property
    def metrics(self) -> dict[str, float]:
        """This holds the losses, other training metrics and the count of `updates`, by name.

        With `chunk_updates`, they are from the last finished chunk, so reading them does not wait.
        """
        found = self._published[1] if self._chunked else _metrics(self._training())
        if self.config._slows:
            found = {"pace": self._pacing.pace(self.config, self._block_start)} | found
        return found if found["updates"] else {"updates": 0}

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a run folder that `Learner.load` can continue from.

        Args:
            path: The folder. Saving to it again needs no `overwrite`, and writes only the part of
                replay that is new.
            overwrite: Replace another run that the folder holds.
        """
        self._flush()
        named = arrays.nest("own_loop", self._own_steps.snapshot())
        save = functools.partial(self._save, named=named, metadata={})
        self._own_folder.save(path, overwrite, self.policy, self._changes, save)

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
                judge = own_loop.judge_for(spec.config, goal_env)
                learner = cls._for_run(spec, math.inf, None, judge)
                learner._restore(saved, checkpoints, folder.changes)
            learner._open_to_user(realtime, folder)
        learner._own_steps.restore(arrays.under("own_loop", saved.named))
        return learner

    def __repr__(self) -> str:
        return f"<Learner of {self.config.name} at step {self.step:,}>"

    # The rest is for `training/`. It takes checked batches [E, ...], in the agent's own units.

    @classmethod
    def _for_run(
        cls, spec: PolicySpec, steps: float, lane: Lane | None, judge: Judge | None = None
    ) -> "Learner":
        """`_start` or `_restore` comes next."""
        learner = cls.__new__(cls)
        learner._set_up(spec, steps, lane, judge)
        return learner

    def _set_up(
        self, spec: PolicySpec, steps: float, lane: Lane | None, judge: Judge | None
    ) -> None:
        config = spec.config
        self._window = Window(spec.spaces, spec.seen, config.num_envs) if spec.has_state else None
        self._recurrent, self._offline = (
            getattr(config, x, False) for x in ("recurrent", "offline")
        )
        self._relabeller: Relabeller | None = None
        if judge and isinstance(config, OffPolicyConfig) and config.hindsight:
            relabelling.check_goals(spec.spaces, config)
            self._relabeller = Relabeller(spec.spaces, config.num_envs, judge)
        first_weights.check_networks(spec)
        self._buffer = buffer_for(config, spec.seen, steps)
        self._spec = spec
        self._compiled = compile_agent(config, spec.seen, spec.network)
        self._changes: list[dict[str, Any]] = []
        self._chunked = bool(config._acting_lag)
        self._queued: list[Any] = []  # Actors that are newer than the one that acts, oldest first.
        self._random_steps, self._length = getattr(config, "random_steps", 0), config._block_length

        self._no_step = self._compiled.messages.no_step
        self._pending: list[Transitions] = []
        self._cut: np.ndarray | None = None  # Episodes cut short before the pending steps.
        self._draws = self._no_step.actions
        self._chosen: np.ndarray | None = None  # Actions from a checkpoint of format 1.
        # The environments with no positive reward yet, whose random actions stay correlated.
        drifts = getattr(config, "random_correlation", 0)
        self._searching = ~self._no_step.valid if drifts else None
        self.step = self._updates = 0
        self._block_start = self._rows = 0  # The block's first step, and its rows on the device.

        stepwise = not (self._chunked or config._whole_blocks)
        served = stepwise and self._compiled.agent.serial and not lane
        self._device: Device = lane or (Server() if served else Direct())
        self._overlaps = served or backend.device_name() != "cpu"  # Whether `learn` returns early.
        native = self._compiled.model.networks.native
        self._background = Background(max(1, config.num_workers) if native else 0)
        self._run: Callable[[Callable[[], None]], None] = lambda job: job()
        self._deferred: Callable[[], None] | None = None  # It starts after the next `_act`.
        self._realtime = self._skipped = False
        self._pacing = Pacing()

    def _start(self, seed: int, init_from: Policy | None) -> None:
        weights = init_from and first_weights.borrow(init_from, self._spec)
        training, carry = self._compiled.init(self._spec.numbers, seed, weights)
        buffer = self._buffer.empty()
        if getattr(self.config, "demonstrations", ()):
            training, shown = demonstrations.load(self._spec, self._compiled, training)
            buffer = buffer._replace(shown=shown)
        self._device.change_buffer(lambda _: buffer)
        self._take_over(training, carry)

    def _take_over(self, training: Any, carry: Any) -> None:
        self._carry, self._updates = to_bytes(carry), int(training.updates)
        self._device.put(self._compiled, training)
        if self._relabeller:
            self._relabeller.seed = int(training.seed)
        if self._chunked:
            self._publish()
            self._actor, *self._queued = [self._published[0]] * self.config._acting_lag

    def _open_to_user(self, realtime: bool, folder: own_folder.OwnFolder) -> None:
        self._realtime = parse("realtime", realtime, bool)
        if self._realtime and not getattr(self.config, "chunk_updates", 0):
            raise UsageError("realtime needs an off-policy agent with chunk_updates, such as 20.")
        self._own_steps, self._own_folder = own_loop.OwnSteps(self._spec), folder
        if isinstance(self._device, Direct):
            self._run = self._background.run
        # Make dummy calls, so that compilation happens now and not in the user's control loop.
        carry, self._chosen = self._carry, None
        self._act(self._spec.spaces.zeros(self.config.num_envs), self._no_step.valid)
        self._run(self._job([], self._no_step.ended, 0, 1.0))
        self._carry = carry

    def _act(self, observations: Observations, first: np.ndarray) -> np.ndarray:
        if (actions := self._chosen) is not None:
            self._draws, self._chosen = actions, None
            return actions
        compiled, random = self._compiled, self.step < self._random_steps
        if self._window:
            observations = self._window.view(observations, first)
        if random and self._searching is not None:
            first = first | ~self._searching
        message = compiled.messages.act(
            self._spec.numbers, self._carry, observations, first, random
        )
        if self._chunked:
            reply = act_with(compiled, self._actor, message)
        else:
            self._background.wait()
            reply = self._device.act(self._updates, message)
        if job := self._deferred:
            self._deferred = None
            self._run(job)
        actions, self._draws, finite, self._carry = compiled.messages.read_reply(reply)
        if not finite:
            raise diverged(self.step, "the policy's action")
        return actions

    def _observe(self, new: Transitions, first: np.ndarray, infos: Sequence[Any]) -> None:
        if self._relabeller:
            self._relabeller.add(self.config, new, infos)
        if self._window:
            new = self._window.passed(
                new, first, self._carry_arrays().memory if self._recurrent else None
            )
        self._pending.append(new._replace(actions=self._draws))
        if self._searching is not None and self.step < self._random_steps:
            self._searching = self._searching & ~(new.valid & (new.rewards > 0))
        self.step += new.valid.tolist().count(True)
        if self._rows + len(self._pending) == self._length:
            self._hand_over()

    def _update_offline(self, last_step: int) -> None:
        """Do the next few updates. A block has one learning rate, so stopping changes no result."""
        config, start = self.config, self.step - self.step % _OFFLINE_BLOCK
        period = math.gcd(_OFFLINE_BLOCK, config.log_every, config.eval_every)
        due = min(period - self.step % period, last_step - self.step)
        self._job([], None, due, self._pacing.pace(config, start))()
        self.step = self._block_start = self.step + due
        if self._chunked:
            self._actor = self._published[0]

    def _end_warm_up(self, names: Sequence[str]) -> None:
        """Lower the named warm-up settings to the number of steps taken so far."""
        self._flush()
        config = self.config.replace(**dict.fromkeys(names, Default(self.step)))
        self._spec, self._random_steps = self._spec.with_config(config), config.random_steps

    def _cut_episodes(self, cut: np.ndarray) -> None:
        """These environments' open episodes were lost, and new ones have begun."""
        self._chosen = None
        if self._relabeller:
            self._relabeller.cut(self.config, cut)
        if self._pending:
            last = self._pending[-1]
            self._pending[-1] = last._replace(ended=last.ended | cut)
        else:
            self._cut = cut if self._cut is None else self._cut | cut

    def _hand_over(self) -> None:
        """Send the pending steps to the device, and start the updates that are then due."""
        config, steps, cut = self.config, self._pending, self._cut
        due, pace = 0, self._pacing.pace(config, self._block_start)
        self._pending, self._cut, self._rows = [], None, self._rows + len(steps)
        if self._rows == self._length or not config._whole_blocks:
            due = self._pacing.updates(config, self._block_start, self.step)
            self._block_start, self._rows = self.step, 0
        if self._chunked:
            self._start_chunk(steps, cut, due, pace)
            return
        self._settle()
        delay = getattr(config, "_actor_delay", 1)
        same_actor = (self._updates + due) // delay == self._updates // delay
        if not (due and same_actor and self._overlaps):
            self._run(self._job(steps, cut, due, pace))
        elif config.normalize_observations:  # The next action depends on this step's statistics.
            self._run(self._job(steps, cut, 0, pace))
            self._deferred = self._job([], None, due, pace)
        else:
            self._deferred = self._job(steps, cut, due, pace)

    def _start_chunk(self, steps: list[Transitions], cut: Any, due: int, pace: float) -> None:
        """The thread trains on chunk k while chunk k + 1 is collected, by the actor as it stood
        after chunk k − 1. That lag is fixed, so timing never changes a result."""
        if not (self._realtime and self._background.busy):
            self._background.wait()
        elif due:
            due, said, self._skipped = 0, self._skipped, True
            if not said:
                warn("Updates are slower than steps, so some are skipped. Lower updates_per_step.")
        if not self._rows:  # One actor collects a whole rollout, even if a checkpoint splits it.
            self._actor, *self._queued = *self._queued, self._published[0]
        self._background.start(self._job(steps, cut, due, pace))
        self._pacing.collecting()

    def _job(self, steps: list[Transitions], cut: Any, due: int, pace: float) -> Callable[[], None]:
        message = self._compiled.messages.learn(self._spec.numbers, pace, steps)
        relabelled: list[Relabelled] = []
        if self._relabeller:
            relabelled, self._relabeller.ready = self._relabeller.ready, []

        def learn() -> None:
            begun = time.perf_counter()
            if cut is not None:
                self._buffer.make_room(self._device, [self._no_step._replace(ended=cut)])
                self._device.change_buffer(functools.partial(self._with_cut, cut))
            self._buffer.make_room(self._device, steps)
            if relabelled:
                self._device.change_buffer(functools.partial(relabelling.store, relabelled))
            self._device.learn(self._updates, due, message)
            self._updates += due
            if self._chunked:
                self._publish()
            self._pacing.learned(due, time.perf_counter() - begun)

        return learn

    def _with_cut(self, cut: np.ndarray, buffer: Any) -> Any:
        training, buffer = self._compiled.cut_episodes(State(self._device.get(), buffer), cut)
        self._device.put(self._compiled, backend.to_numpy(training))
        return buffer

    def _publish(self) -> None:
        """A chunk is collected on the CPU, where a single action is cheapest."""
        training = self._device.get()
        actor = self._compiled.model.policy_weights(training.weights)
        self._published = backend.to_host(actor), _metrics(training)

    def _settle(self) -> None:
        """Finish all background and deferred updates."""
        self._background.wait()
        if job := self._deferred:
            self._deferred = None
            self._run(job)

    def _training(self) -> Any:
        """The training state. Its large arrays stay on the device, until the next update."""
        self._settle()
        return self._device.get()

    def _diagnostics(self) -> dict[str, float]:
        training = checked(self.step, self._training())
        with self._device.buffer() as buffer:
            measured = self._compiled.diagnostics(self._spec.numbers, State(training, buffer))
            return {name: float(value) for name, value in measured.items()}

    def _close(self) -> None:
        self._background.close()
        self._device.close()

    def _flush(self) -> None:
        if self._pending or self._cut is not None:
            self._hand_over()

    def _save(self, checkpoints: Checkpoints, named: arrays.Named, metadata: Any) -> None:
        """Write a checkpoint, with the caller's arrays and metadata."""
        self._flush()
        own = arrays.by_name({"training": self._training(), **self._carried()})
        own |= arrays.nest("goals", self._relabeller.snapshot() if self._relabeller else {})
        spaces, changes = self._spec.spaces.to_dict(), len(self._changes)
        metadata = {**metadata, "step": self.step, "spaces": spaces, "changes": changes}
        with self._device.buffer() as buffer:
            rollout, rings = self._buffer.snapshot(buffer, self._rows)
            own |= arrays.nest("rollout", rollout)
            checkpoints.save(named | arrays.nest("learner", own), metadata, rings)

    def _carry_arrays(self) -> Any:
        return from_bytes(self._compiled.carry_template, np.frombuffer(self._carry, np.uint8))

    def _carried(self) -> dict[str, Any]:
        return {
            "carry": self._carry_arrays(),
            "actor": self._actor if self._chunked else None,
            "queued": self._queued,
            "window": self._window and self._window.state,
            "chosen": self._chosen,
            "searching": self._searching,
        }

    def _restore(self, saved: Saved, checkpoints: Checkpoints, changes: list[Any]) -> None:
        compiled, named = self._compiled, arrays.under("learner", saved.named)
        rollout, self._chosen = arrays.under("rollout", named), named.pop("chosen", None)
        template = {"training": compiled.template, "carry": compiled.carry_template}
        template |= {"searching": self._searching, "window": self._window and self._window.state}
        if self._chunked:
            template["actor"] = compiled.model.policy_weights(compiled.template.weights)
            template["queued"] = [template["actor"]] * (self.config._acting_lag - 1)
        with checkpoints.fitting():
            apart = "rollout/", "goals/"
            own = arrays.fill(template, {k: named[k] for k in named if not k.startswith(apart)})
            self._device.change_buffer(lambda _: self._buffer.restore(rollout, checkpoints))
        self._take_over(own["training"], own["carry"])
        self._actor, self._searching = backend.to_host(own.get("actor")), own["searching"]
        self._queued = backend.to_host(own.get("queued", []))
        if self._window:
            self._window.state = own["window"]
        if self._relabeller:
            self._relabeller.restore(arrays.under("goals", named))
        self.step, self._changes = saved.metadata["step"], changes
        held = rollout.get("valid", np.zeros(0, bool))
        self._block_start, self._rows = self.step - int(held.sum()), len(held)


def _metrics(training: Any) -> dict[str, float]:
    found = {name: float(value) for name, value in training.metrics.items()}
    return found | {"updates": int(training.updates)}


def checked(step: int, training: Any) -> Any:
    """Return the training state, or raise `DivergedError` if a metric or weight is not finite."""
    for name, array in arrays.by_name({**training.metrics, **training.weights._asdict()}).items():
        if not np.isfinite(array).all():
            raise diverged(step, name)
    return training
