"""Opens a run's environments, and builds its learner and its loop."""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TextIO

from trimtab import backend, compilation_cache
from trimtab.agents.policy import PolicySpec
from trimtab.config.common import Config
from trimtab.config.fields import Default
from trimtab.config.off_policy import OffPolicyConfig
from trimtab.envs.batch import Envs
from trimtab.envs.cautions import Caution, Reporter, Watched
from trimtab.envs.local import not_new
from trimtab.envs.opening import fit_workers, open_envs
from trimtab.envs.preprocessing import is_atari
from trimtab.envs.source import Source
from trimtab.errors import UsageError, warn
from trimtab.evaluation import check_fit
from trimtab.networks.interface import NetworkFactory
from trimtab.runs.checkpoint import Saved
from trimtab.seeding import Stream, derive_seed
from trimtab.signals import Listener
from trimtab.spaces import Spaces
from trimtab.training.collector import Collector
from trimtab.training.group import Lane
from trimtab.training.history import History
from trimtab.training.learner import Learner
from trimtab.training.loop import Loop
from trimtab.training.progress import Progress
from trimtab.training.relabelling import Judge
from trimtab.training.results import Callback
from trimtab.training.value_bias import ValueBias, playout_envs


@dataclass(frozen=True)
class Supervisor:
    """What a study needs from the run that one of its processes trains."""

    labels: dict[str, Any] | None
    """For run.json: what the study calls this run."""
    progressed: Callable[[int, float | None, float], None]
    """Takes the step, the latest return and the seconds used, a few times a second."""
    saved: Callable[[bool], None]
    """Called after each checkpoint, while the run folder is at rest. It takes whether the run has
    shown that it works, and so may replace another."""
    log: TextIO
    lane: Lane | None = None
    edition: int | None = None


@dataclass(frozen=True)
class Options:
    """The arguments that `train` and `resume` share."""

    listener: Listener
    env: Any
    env_kwargs: Mapping[str, Any] | None = None
    eval_env: Any = None
    eval_env_kwargs: Mapping[str, Any] | None = None
    network: NetworkFactory | None = None
    callback: Callback | Sequence[Callback] | None = None
    progress: bool = True
    supervisor: Supervisor | None = None
    started: float = field(default_factory=lambda: time.perf_counter())

    def __post_init__(self) -> None:
        if not all(map(callable, self.callbacks)):
            raise UsageError(
                "callback must be a function of one event, or a list of them; got "
                f"{self.callback!r:.80}."
            )

    @property
    def callbacks(self) -> list[Any]:
        if isinstance(self.callback, list | tuple) and not callable(self.callback):
            return list(self.callback)
        return [] if self.callback is None else [self.callback]

    @property
    def lane(self) -> Lane | None:
        return self.supervisor.lane if self.supervisor else None

    @property
    def seed_group(self) -> list[int] | None:
        return list(self.lane.group.seeds) if self.lane else None


@dataclass(frozen=True)
class Plan:
    config: Config
    steps: int
    seconds: float | None
    seed: int
    source: Source
    eval_source: Source
    options: Options

    def __post_init__(self) -> None:
        instance = self.source.instance
        shared = instance is not None and self.eval_source.instance is instance
        if shared and self.config.eval_every:
            raise UsageError(
                "Evaluation needs environments of its own, and an instance cannot be copied. Pass "
                "a function that makes a new environment, or train on this one alone with "
                "eval_every=0."
            )

    def record(self) -> dict[str, Any]:
        eval_env = self.eval_source.record() if self.eval_source is not self.source else None
        budget = {"steps": self.steps, "time": self.seconds}
        return budget | {"env": self.source.record(), "eval_env": eval_env}


def assemble(
    plan: Plan, history: History, stack: contextlib.ExitStack, saved: Saved | None
) -> Loop:
    """Whatever is opened is closed by `stack`. The learner has yet to be started or restored."""
    reporter, objects = Reporter(), set[int]()
    options, supervisor = plan.options, plan.options.supervisor
    stack.enter_context(compilation_cache.in_use())
    stack.enter_context(backend.within_memory())

    def watched(envs: Envs) -> Watched:
        stack.callback(envs.close)
        if objects & envs.traits.objects:  # An evaluation would break into a training episode.
            raise not_new(envs.traits.name)
        objects.update(envs.traits.objects)
        reporter(envs.traits.cautions, envs.traits.name)
        return Watched(envs, reporter)

    def opened(source: Source, size: int, *stream: Any) -> Watched:
        seed = derive_seed(plan.seed, *stream)
        return watched(open_envs(source, config, size, seed, apart=options.lane is not None))

    config, step = fit_workers(plan.config, plan.source), saved.metadata["step"] if saved else 0
    envs = opened(plan.source, config.num_envs, Stream.ENVIRONMENTS, step)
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
        eval_envs = opened(plan.eval_source, size, Stream.EVALUATION)
        check_fit(traits.spaces, eval_envs, config.critic_only)
    replayable = traits.seeded and (
        traits.simulator if config.replayable is None else config.replayable
    )
    stack.push(lambda failure, *_: None if failure else envs.conclude())  # For a short run.
    collector = Collector(envs, plan.seed, replayable)

    evaluated_on = plan.eval_source if config.eval_every else plan.source
    env = evaluated_on.record() | ({"atari": True} if is_atari(evaluated_on, config) else {})
    if Caution.NORMALIZED_OBSERVATIONS in traits.cautions:
        env[Caution.NORMALIZED_OBSERVATIONS.value] = True
    spec = PolicySpec(config, traits.spaces, options.network, env)
    learner = Learner._for_run(spec, plan.steps, options.lane, Judge(traits.name, envs.judge))
    stack.callback(learner._close)
    value_bias = None
    if isinstance(config, OffPolicyConfig):
        _check_learns(config, plan.steps)
        if config.value_bias:
            playouts = watched(playout_envs(plan.source, config, replayable))
            value_bias = ValueBias(spec, collector, playouts, plan.seed)

    stack.callback(history.close)
    progress = Progress(plan.steps, plan.seconds, options.progress, supervisor)
    stack.enter_context(progress.showing())
    return Loop(
        steps=plan.steps,
        seconds=plan.seconds,
        seed=plan.seed,
        learner=learner,
        collector=collector,
        eval_envs=eval_envs,
        value_bias=value_bias,
        history=history,
        progress=progress,
        listener=options.listener,
        callbacks=options.callbacks,
        on_save=supervisor.saved if supervisor else None,
        started=options.started,
    )


def _check_learns(config: OffPolicyConfig, steps: int) -> None:
    if not (config.offline or config._updates_between(0, steps + config.num_envs - 1)):
        warn(
            f"This run will learn nothing: with learning_starts={config.learning_starts:,} and "
            f"updates_per_step={config.updates_per_step:g}, its {steps:,} steps bring no "
            "update. Lower learning_starts, or train for longer."
        )
