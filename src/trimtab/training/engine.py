"""The one stateful object of training. It decides when the agent acts, observes and updates.

Steps gather on the host until they make a block: one step, a chunk or a rollout. One compiled call
then stores the block, and does the updates that are due.
"""

import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trimtab import backend
from trimtab.agents.compiled import compile_agent
from trimtab.agents.interface import State
from trimtab.agents.policy import Policy, PolicySpec
from trimtab.config.fields import Default
from trimtab.config.off_policy import OffPolicyConfig
from trimtab.errors import diverged, warn
from trimtab.packing import from_bytes, to_bytes
from trimtab.runs import arrays
from trimtab.runs.checkpoint import Checkpoints, Saved
from trimtab.training import demonstrations, first_weights, relabelling
from trimtab.training.background import Background
from trimtab.training.buffers import buffer_for
from trimtab.training.device import Device, Direct, Server, act_with
from trimtab.training.group import Lane
from trimtab.training.pacing import Pacing
from trimtab.training.relabelling import Judge, Relabelled, Relabeller
from trimtab.types import Observations, Transitions
from trimtab.window import Window

_OFFLINE_BLOCK = 100  # Updates per block, offline.


class Engine:
    """It takes checked batches [E, ...], in the agent's units. Call `start` or `restore` first."""

    step: int
    _draws: np.ndarray  # The raw samples behind the latest actions.
    _published: tuple[Any, dict[str, float]]  # The actor and the metrics after the latest chunk.

    def __init__(
        self, spec: PolicySpec, steps: float, lane: Lane | None = None, judge: Judge | None = None
    ):
        config = spec.config
        self.window = Window(spec.spaces, spec.seen, config.num_envs) if spec.has_state else None
        self.recurrent, self.offline = (getattr(config, x, False) for x in ("recurrent", "offline"))
        self.relabeller: Relabeller | None = None
        if judge and isinstance(config, OffPolicyConfig) and config.hindsight:
            relabelling.check_goals(spec.spaces, config)
            self.relabeller = Relabeller(spec.spaces, config.num_envs, judge)
        first_weights.check_networks(spec)
        self._buffer = buffer_for(config, spec.seen, steps)
        self.spec = spec
        self.compiled = compile_agent(config, spec.seen, spec.network)
        self.changes: list[dict[str, Any]] = []
        self.chunked = bool(config._acting_lag)
        self._queued: list[Any] = []  # Actors that are newer than the one that acts, oldest first.
        self._random_steps, self._length = getattr(config, "random_steps", 0), config._block_length

        self._no_step = self.compiled.messages.no_step
        self.pending: list[Transitions] = []
        self._cut: np.ndarray | None = None  # Episodes cut short before the pending steps.
        self._draws = self._no_step.actions
        self._chosen: np.ndarray | None = None  # Actions from a checkpoint of format 1.
        # The environments with no positive reward yet, whose random actions stay correlated.
        drifts = getattr(config, "random_correlation", 0)
        self._searching = ~self._no_step.valid if drifts else None
        self.step = self._updates = 0
        self._block_start = self._rows = 0  # The block's first step, and its rows on the device.

        stepwise = not (self.chunked or config._whole_blocks)
        served = stepwise and self.compiled.agent.serial and not lane
        self.device: Device = lane or (Server() if served else Direct())
        self._overlaps = served or backend.device_name() != "cpu"  # Whether `learn` returns early.
        native = self.compiled.model.networks.native
        self._background = Background(max(1, config.num_workers) if native else 0)
        self._run: Callable[[Callable[[], None]], None] = lambda job: job()
        self._deferred: Callable[[], None] | None = None  # It starts after the next `_act`.
        self._realtime = self._skipped = False
        self.pacing = Pacing()

    def start(self, seed: int, init_from: Policy | None) -> None:
        weights = init_from and first_weights.borrow(init_from, self.spec)
        training, carry = self.compiled.init(self.spec.numbers, seed, weights)
        buffer = self._buffer.empty()
        if getattr(self.config, "demonstrations", ()):
            training, shown = demonstrations.load(self.spec, self.compiled, training)
            buffer = buffer._replace(shown=shown)
        self.device.change_buffer(lambda _: buffer)
        self._take_over(training, carry)

    def _take_over(self, training: Any, carry: Any) -> None:
        self._carry, self._updates = to_bytes(carry), int(training.updates)
        self.device.put(self.compiled, training)
        if self.relabeller:
            self.relabeller.seed = int(training.seed)
        if self.chunked:
            self._publish()
            self._actor, *self._queued = [self._published[0]] * self.config._acting_lag

    def serve_own_loop(self, realtime: bool) -> None:
        """Move the updates off the user's thread, and compile now and not in their control loop."""
        self._realtime = realtime
        if isinstance(self.device, Direct):
            self._run = self._background.run
        carry, self._chosen = self._carry, None
        self.act(self.spec.spaces.zeros(self.config.num_envs), self._no_step.valid)
        self._run(self._job([], self._no_step.ended, 0, 1.0))
        self._carry = carry

    def set(self, **settings: Any) -> None:
        before, config = self.config, self.config._changed(settings)
        if names := [name for name in settings if getattr(config, name) != getattr(before, name)]:
            if config._structure() != before._structure():
                training = backend.to_numpy(self.training())
                self.compiled = compile_agent(config, self.spec.seen, self.spec.network)
                self.device.put(self.compiled, training)
            self.spec = self.spec.with_config(config)
            now, then = ({name: getattr(one, name) for name in names} for one in (config, before))
            self.changes.append({"step": self.step, "set": now, "before": then})

    @property
    def config(self) -> Any:
        return self.spec.config

    @property
    def policy(self) -> Policy:
        weights = self.compiled.model.evaluated(checked(self.step, self.training()))
        return Policy(self.spec, weights, self.step)

    @property
    def metrics(self) -> dict[str, float]:
        found = self._published[1] if self.chunked else _metrics(self.training())
        if self.config._slows:
            found = {"pace": self.pacing.pace(self.config, self._block_start)} | found
        return found if found["updates"] else {"updates": 0}

    def act(self, observations: Observations, first: np.ndarray) -> np.ndarray:
        if (actions := self._chosen) is not None:
            self._draws, self._chosen = actions, None
            return actions
        compiled, random = self.compiled, self.step < self._random_steps
        if self.window:
            observations = self.window.view(observations, first)
        if random and self._searching is not None:
            first = first | ~self._searching
        message = compiled.messages.act(self.spec.numbers, self._carry, observations, first, random)
        if self.chunked:
            reply = act_with(compiled, self._actor, message)
        else:
            self._background.wait()
            reply = self.device.act(self._updates, message)
        if job := self._deferred:
            self._deferred = None
            self._run(job)
        actions, self._draws, finite, self._carry = compiled.messages.read_reply(reply)
        if not finite:
            raise diverged(self.step, "the policy's action")
        return actions

    def overrule(self, actions: np.ndarray, changed: np.ndarray) -> None:
        """The `changed` environments took these actions, and not those that `act` chose."""
        draws = self.compiled.agent.draws_for(actions)
        self._draws = np.where(changed[:, None], draws, self._draws)

    def observe(self, new: Transitions, first: np.ndarray, infos: Sequence[Any]) -> None:
        if self.relabeller:
            self.relabeller.add(self.config, new, infos)
        if self.window:
            new = self.window.passed(
                new, first, self._carry_arrays().memory if self.recurrent else None
            )
        self.pending.append(new._replace(actions=self._draws))
        if self._searching is not None and self.step < self._random_steps:
            self._searching = self._searching & ~(new.valid & (new.rewards > 0))
        self.step += new.valid.tolist().count(True)
        if self._rows + len(self.pending) == self._length:
            self._hand_over()

    def update_offline(self, last_step: int) -> None:
        """Do the next few updates. A block has one learning rate, so stopping changes no result."""
        config, start = self.config, self.step - self.step % _OFFLINE_BLOCK
        period = math.gcd(_OFFLINE_BLOCK, config.log_every, config.eval_every)
        due = min(period - self.step % period, last_step - self.step)
        self._job([], None, due, self.pacing.pace(config, start))()
        self.step = self._block_start = self.step + due
        if self.chunked:
            self._actor = self._published[0]

    def end_warm_up(self, names: Sequence[str]) -> None:
        """Lower the named warm-up settings to the number of steps taken so far."""
        self.flush()
        config = self.config.replace(**dict.fromkeys(names, Default(self.step)))
        self.spec, self._random_steps = self.spec.with_config(config), config.random_steps

    def cut_episodes(self, cut: np.ndarray) -> None:
        """These environments' open episodes were lost, and new ones have begun."""
        self._chosen = None
        if self.relabeller:
            self.relabeller.cut(self.config, cut)
        if self.pending:
            last = self.pending[-1]
            self.pending[-1] = last._replace(ended=last.ended | cut)
        else:
            self._cut = cut if self._cut is None else self._cut | cut

    def _hand_over(self) -> None:
        """Send the pending steps to the device, and start the updates that are then due."""
        config, steps, cut = self.config, self.pending, self._cut
        due, pace = 0, self.pacing.pace(config, self._block_start)
        self.pending, self._cut, self._rows = [], None, self._rows + len(steps)
        if self._rows == self._length or not config._whole_blocks:
            due = self.pacing.updates(config, self._block_start, self.step)
            self._block_start, self._rows = self.step, 0
        if self.chunked:
            self._start_chunk(steps, cut, due, pace)
            return
        self.settle()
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
        self.pacing.collecting()

    def _job(self, steps: list[Transitions], cut: Any, due: int, pace: float) -> Callable[[], None]:
        message = self.compiled.messages.learn(self.spec.numbers, pace, steps)
        relabelled: list[Relabelled] = []
        if self.relabeller:
            relabelled, self.relabeller.ready = self.relabeller.ready, []

        def learn() -> None:
            begun = time.perf_counter()
            if cut is not None:
                self._buffer.make_room(self.device, [self._no_step._replace(ended=cut)])
                self.device.change_buffer(functools.partial(self._with_cut, cut))
            self._buffer.make_room(self.device, steps)
            if relabelled:
                self.device.change_buffer(functools.partial(relabelling.store, relabelled))
            self.device.learn(self._updates, due, message)
            self._updates += due
            if self.chunked:
                self._publish()
            self.pacing.learned(due, time.perf_counter() - begun)

        return learn

    def _with_cut(self, cut: np.ndarray, buffer: Any) -> Any:
        training, buffer = self.compiled.cut_episodes(State(self.device.get(), buffer), cut)
        self.device.put(self.compiled, backend.to_numpy(training))
        return buffer

    def _publish(self) -> None:
        """A chunk is collected on the CPU, where a single action is cheapest."""
        training = self.device.get()
        actor = self.compiled.model.policy_weights(training.weights)
        self._published = backend.to_host(actor), _metrics(training)

    def settle(self) -> None:
        """Finish all background and deferred updates."""
        self._background.wait()
        if job := self._deferred:
            self._deferred = None
            self._run(job)

    def training(self) -> Any:
        """The training state. Its large arrays stay on the device, until the next update."""
        self.settle()
        return self.device.get()

    def diagnostics(self) -> dict[str, float]:
        training = checked(self.step, self.training())
        with self.device.buffer() as buffer:
            measured = self.compiled.diagnostics(self.spec.numbers, State(training, buffer))
            return {name: float(value) for name, value in measured.items()}

    def close(self) -> None:
        self._background.close()
        self.device.close()

    def flush(self) -> None:
        if self.pending or self._cut is not None:
            self._hand_over()

    def save(self, checkpoints: Checkpoints, named: arrays.Named, metadata: Any) -> None:
        """Write a checkpoint, with the caller's arrays and metadata."""
        self.flush()
        own = arrays.by_name({"training": self.training(), **self._carried()})
        own |= arrays.nest("goals", self.relabeller.snapshot() if self.relabeller else {})
        spaces, changes = self.spec.spaces.to_dict(), len(self.changes)
        metadata = {**metadata, "step": self.step, "spaces": spaces, "changes": changes}
        with self.device.buffer() as buffer:
            rollout, rings = self._buffer.snapshot(buffer, self._rows)
            own |= arrays.nest("rollout", rollout)
            checkpoints.save(named | arrays.nest("learner", own), metadata, rings)

    def _carry_arrays(self) -> Any:
        return from_bytes(self.compiled.carry_template, np.frombuffer(self._carry, np.uint8))

    def _carried(self) -> dict[str, Any]:
        return {
            "carry": self._carry_arrays(),
            "actor": self._actor if self.chunked else None,
            "queued": self._queued,
            "window": self.window and self.window.state,
            "chosen": self._chosen,
            "searching": self._searching,
        }

    def restore(self, saved: Saved, checkpoints: Checkpoints, changes: list[Any]) -> None:
        compiled, named = self.compiled, arrays.under("learner", saved.named)
        rollout, self._chosen = arrays.under("rollout", named), named.pop("chosen", None)
        template = {"training": compiled.template, "carry": compiled.carry_template}
        template |= {"searching": self._searching, "window": self.window and self.window.state}
        if self.chunked:
            template["actor"] = compiled.model.policy_weights(compiled.template.weights)
            template["queued"] = [template["actor"]] * (self.config._acting_lag - 1)
        with checkpoints.fitting():
            apart = "rollout/", "goals/"
            own = arrays.fill(template, {k: named[k] for k in named if not k.startswith(apart)})
            self.device.change_buffer(lambda _: self._buffer.restore(rollout, checkpoints))
        self._take_over(own["training"], own["carry"])
        self._actor, self._searching = backend.to_host(own.get("actor")), own["searching"]
        self._queued = backend.to_host(own.get("queued", []))
        if self.window:
            self.window.state = own["window"]
        if self.relabeller:
            self.relabeller.restore(arrays.under("goals", named))
        self.step, self.changes = saved.metadata["step"], changes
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
