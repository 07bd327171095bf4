"""Builds a loop from a plan. Everything that can be refused is refused here, before any write."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax

from trimtab import backend, compilation_cache
from trimtab.agents.policy import POLICY_FORMAT, Acting, Policy
from trimtab.config.common import Config
from trimtab.config.fields import Default
from trimtab.config.off_policy import OffPolicyConfig
from trimtab.config.on_policy import OnPolicyConfig
from trimtab.envs.batch import Envs
from trimtab.envs.cautions import Caution, Reporter, Watched
from trimtab.envs.local import LocalEnvs, make_one, not_new
from trimtab.envs.opening import fit_workers, open_envs
from trimtab.envs.preprocessing import is_atari
from trimtab.envs.source import Source
from trimtab.envs.vector import is_vector
from trimtab.errors import UsageError, warn
from trimtab.evaluation import check_fit
from trimtab.kernels.calls import is_native
from trimtab.networks.interface import NetworkFactory
from trimtab.runs import arrays
from trimtab.runs.checkpoint import Checkpoints, Saved
from trimtab.runs.folder import RunFolder
from trimtab.seeding import Stream, derive_seed
from trimtab.signals import Listener
from trimtab.spaces import Spaces
from trimtab.training import footprint, seats
from trimtab.training.collector import Collector
from trimtab.training.diagnosis import Diagnosis
from trimtab.training.engine import Engine
from trimtab.training.loop import Loop
from trimtab.training.memory import Memory
from trimtab.training.programs import ReplayProgram, RolloutProgram
from trimtab.training.progress import Progress
from trimtab.training.recorder import Recorder
from trimtab.training.replay_engine import ReplayEngine
from trimtab.training.results import Event
from trimtab.training.rollout_engine import RolloutEngine
from trimtab.training.supervision import SUPERVISOR, Link, Supervisor
from trimtab.training.value_bias import ValueBias

_VALUE_BIAS_ENVS = 10
_NETWORKS = {False: "the built-in networks", True: "a custom network"}


@dataclass(frozen=True)
class Plan:
    config: Config
    steps: int
    seed: int
    source: Source
    eval_source: Source
    folder: RunFolder | None
    network: NetworkFactory | None
    callback: Callable[[Event], object] | None
    progress: bool
    init_from: Policy | None = None
    supervisor: Supervisor | None = field(default_factory=SUPERVISOR.get)

    def __post_init__(self) -> None:
        if self.callback is not None and not callable(self.callback):
            raise UsageError(
                f"callback must be a function of one event; got {self.callback!r:.80}."
            )
        instance = self.source.instance
        if (
            self.config.eval_every
            and instance is not None
            and self.eval_source.instance is instance
        ):
            raise UsageError(
                "Evaluation needs environments of its own, and an instance cannot be copied. Pass "
                "a function that makes a new environment, or train on this one alone with "
                "eval_every=0."
            )

    @property
    def link(self) -> Link | None:
        return self.supervisor.link if self.supervisor else None

    @property
    def device(self) -> str:
        return self.link.device if self.link else backend.device_name()

    @property
    def native(self) -> bool:
        """Whether the native kernels run under the learner."""
        return self.device == "cpu" and self.network is None and is_native(self.config.kernels)


def assemble(
    plan: Plan,
    record: dict[str, Any],
    stack: contextlib.ExitStack,
    checkpoints: Checkpoints | None,
    saved: Saved | None,
    listener: Listener,
) -> Loop:
    """Whatever is opened is closed by `stack`."""
    started, reporter, objects = time.perf_counter(), Reporter(), set[int]()
    stack.enter_context(compilation_cache.in_use())
    stack.enter_context(backend.within_memory())

    def opened(envs: Envs) -> Watched:
        stack.callback(envs.close)
        if objects & envs.traits.objects:  # An evaluation would break into a training episode.
            raise not_new(envs.traits.name)
        objects.update(envs.traits.objects)
        reporter(envs.traits.cautions, envs.traits.name)
        return Watched(envs, reporter)

    config, step = fit_workers(plan.config, plan.source), saved.metadata["step"] if saved else 0
    envs = opened(
        open_envs(
            plan.source, config, config.num_envs, derive_seed(plan.seed, Stream.ENVIRONMENTS, step)
        )
    )
    traits = envs.traits
    if traits.size != config.num_envs and not isinstance(config.num_envs, Default):
        raise UsageError(
            f"num_envs is {config.num_envs}, but {traits.name} is {traits.size} environment(s)."
        )
    config = config.replace(num_envs=traits.size)
    if not saved:
        config = config._fit_to_run(plan.steps)
    if saved and (difference := Spaces.from_dict(saved.metadata["spaces"]).mismatch(traits.spaces)):
        raise UsageError(f"The environment {traits.name} does not fit this run: its {difference}.")
    eval_envs = None
    if config.eval_every:
        size = min(config.eval_episodes, config.eval_num_envs)
        eval_envs = opened(
            open_envs(plan.eval_source, config, size, derive_seed(plan.seed, Stream.EVALUATION))
        )
        check_fit(traits.spaces, eval_envs)

    evaluated_on = plan.eval_source if config.eval_every else plan.source
    env = evaluated_on.record() | ({"atari": True} if is_atari(evaluated_on, config) else {})
    if Caution.NORMALIZED_OBSERVATIONS in traits.cautions:
        env[Caution.NORMALIZED_OBSERVATIONS.value] = True
    acting = Acting(config, traits.spaces, plan.network, env)
    template = _checked_template(acting)
    weights = _borrow(plan.init_from, acting, template) if plan.init_from else None
    replayable = traits.seeded and (
        traits.simulator if config.replayable is None else config.replayable
    )
    stack.push(lambda failure, *_: None if failure else envs.conclude())  # For a short run.
    collector = Collector(envs, plan.seed, replayable)
    engine: Engine
    if isinstance(config, OnPolicyConfig):
        program = RolloutProgram(config, traits.spaces, plan.network)
        update = seats.rollout_update(program, plan.link)
        engine, diagnosis = RolloutEngine(program, update, collector, plan.seed, weights), None
    else:
        assert isinstance(config, OffPolicyConfig)
        learner, value_bias = ReplayProgram(config, traits.spaces, plan.network), None
        footprint.check_update(config, traits.spaces)
        if not learner.agent.updates_by(plan.steps + config.num_envs - 1):
            warn(
                f"This run will learn nothing: with learning_starts={config.learning_starts:,} and "
                f"updates_per_step={config.updates_per_step:g}, its {plan.steps:,} steps bring no "
                "update. Lower learning_starts, or train for longer."
            )
        if config.value_bias:
            playouts = opened(_playout_envs(plan.source, config, replayable))
            value_bias = ValueBias(learner.agent.model, collector, playouts, plan.seed)
        memory = Memory(config, traits.spaces, plan.steps, checkpoints if saved else None)
        seat = seats.replay_seat(learner, memory, plan.link)
        engine = ReplayEngine(seat, collector, plan.seed, weights)
        diagnosis = Diagnosis(engine, value_bias)
    stack.callback(engine.close)
    recorder = stack.enter_context(contextlib.closing(Recorder(plan.folder, record)))
    progressed = plan.supervisor.progressed if plan.supervisor else None
    progress = Progress(plan.steps, plan.progress, progressed)
    stack.callback(progress.close)
    return Loop(
        steps=plan.steps,
        seed=plan.seed,
        acting=acting,
        collector=collector,
        engine=engine,
        eval_envs=eval_envs,
        diagnosis=diagnosis,
        recorder=recorder,
        checkpoints=checkpoints,
        progress=progress,
        listener=listener,
        callback=plan.callback,
        on_save=plan.supervisor.saved if plan.supervisor else None,
        started=started,
    )


def _checked_template(acting: Acting) -> Any:
    template = acting.template()
    size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(template))
    if size > POLICY_FORMAT.max_bytes - POLICY_FORMAT.max_header_bytes:
        raise UsageError(
            f"These networks take {size / 2**30:,.1f} GiB, and a policy file may have 1 GiB."
        )
    if acting.custom:  # Tracing checks the shapes that the user's networks return.
        jax.eval_shape(acting.model.action, acting.model.actor(template), acting.spaces.zeros(2))
        jax.eval_shape(acting.model.value, template, acting.spaces.zeros(2))
    return template


def _borrow(policy: Policy, acting: Acting, template: Any) -> Any:
    """The weights of `init_from`, if they fit the new run."""
    old, new = policy._acting.config, acting.config
    if difference := policy._acting.spaces.mismatch(acting.spaces, bounds=False):
        raise UsageError(f"init_from does not fit the environment: its {difference}.")
    for name in ("family", *new._fixed_by_weights):
        if getattr(old, name) != getattr(new, name):
            raise UsageError(
                f"init_from was trained with {name}={getattr(old, name)!r}, and this run has "
                f"{name}={getattr(new, name)!r}. They must be the same."
            )
    try:
        return acting.model.adopt(arrays.fill(template, arrays.by_name(policy._weights)), old)
    except arrays.Misfit as error:
        theirs, ours = (_NETWORKS[one.custom] for one in (policy._acting, acting))
        raise UsageError(
            f"init_from was trained with {theirs}, and its weights do not fit {ours}: {error}."
        ) from None


def _playout_envs(source: Source, config: OffPolicyConfig, replayable: bool) -> Envs:
    if replayable and source.instance is None:
        if not is_vector(first := make_one(source, config)):
            return LocalEnvs(
                source,
                config,
                min(_VALUE_BIAS_ENVS, config.value_bias_samples),
                first,
                past_time_limit=True,
            )
        first.close()
    raise UsageError(
        "value_bias needs copies of a single simulator whose state can be restored. If "
        f"{source.name} repeats itself given a seed and actions, pass it by name or as a function, "
        "with replayable=True."
    )
