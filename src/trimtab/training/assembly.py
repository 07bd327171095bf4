"""Opens a run's environments, and builds its engine and its loop."""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TextIO

from trimtab import backend, compilation_cache, ray_client
from trimtab.agents.policy import PolicySpec
from trimtab.config.common import Config
from trimtab.config.fields import Default
from trimtab.config.off_policy import OffPolicyConfig
from trimtab.envs.batch import Envs, Traits
from trimtab.envs.cautions import Caution, Reporter, Watched
from trimtab.envs.local import not_new
from trimtab.envs.opening import fit_workers, open_envs
from trimtab.envs.preprocessing import is_atari
from trimtab.envs.ray_workers import Cluster
from trimtab.envs.source import Source
from trimtab.errors import UsageError, warn
from trimtab.evaluation import check_fit
from trimtab.networks.interface import NetworkFactory
from trimtab.runs.checkpoint import Saved
from trimtab.seeding import Stream, derive_seed
from trimtab.signals import Listener
from trimtab.spaces import Spaces
from trimtab.tracking.feed import parse_trackers
from trimtab.training.collector import Collector
from trimtab.training.engine import Engine
from trimtab.training.group import Lane
from trimtab.training.history import History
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
    progressed: Callable[[int, str, float], None]
    """Takes the step, the latest result and the seconds used, a few times a second."""
    saved: Callable[[bool], None]
    """Called after each checkpoint, while nothing writes to the run folder. Its argument says
    whether the run has made an update or ended, and so may replace another run."""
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
    ray: str | None = None
    track: Any = None
    started: float = field(default_factory=lambda: time.perf_counter())

    def __post_init__(self) -> None:
        object.__setattr__(self, "track", parse_trackers(self.track))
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
    """Whatever is opened is closed by `stack`. The engine has yet to be started or restored."""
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

    def opened(source: Source, size: int, masked: bool, *stream: Any) -> Watched:
        seed, apart = derive_seed(plan.seed, *stream), options.lane is not None
        settings = config.replace(action_masks=masked)
        return watched(open_envs(source, settings, size, seed, apart, cluster))

    def replaced(loss: dict[str, int]) -> None:
        losses = [*history.record.get("lost_workers", ()), {"step": engine.step} | loss]
        history.update(lost_workers=losses)
        progress.note(
            f"Worker {loss['worker']} was lost at step {engine.step:,}, and has been replaced. "
            f"{loss['replayed']} episode(s) were replayed, and {loss['cut_short']} cut short."
        )

    config, step = fit_workers(plan.config, plan.source), saved.metadata["step"] if saved else 0
    cluster = _cluster(plan, config, stack, replaced)
    trained_on = Spaces.from_dict(saved.metadata["spaces"]) if saved else None
    masked = bool(trained_on.mask) if trained_on else config.action_masks
    envs = opened(plan.source, config.num_envs, masked, Stream.ENVIRONMENTS, step)
    traits = envs.traits
    if traits.size != config.num_envs and not isinstance(config.num_envs, Default):
        raise UsageError(
            f"num_envs is {config.num_envs}, but {traits.name} is {traits.size} environment(s)."
        )
    config = config.replace(num_envs=traits.size)
    if not saved:
        config = config._fit_to_run(plan.steps)
    if trained_on and (difference := trained_on.misfit(traits.spaces)):
        raise UsageError(f"The environment {traits.name} does not fit this run: its {difference}.")
    eval_envs = None
    if config.eval_every:
        size = min(config.eval_episodes, config.eval_num_envs)
        eval_envs = opened(plan.eval_source, size, bool(traits.spaces.mask), Stream.EVALUATION)
        check_fit(traits.spaces, eval_envs, config.critic_only)
    replayable = traits.may_replay(config)
    stack.push(lambda failure, *_: None if failure else envs.conclude())  # For a short run.
    collector = Collector(
        envs, plan.seed, replayable, config.terminal_on_life_loss and is_atari(plan.source, config)
    )

    spec = PolicySpec(config, traits.spaces, options.network, _env_record(plan, config, traits))
    engine = Engine(spec, plan.steps, options.lane, Judge(traits.name, envs.judge))
    stack.callback(engine.close)
    value_bias = None
    if isinstance(config, OffPolicyConfig):
        _check_learns(config, plan.steps)
        if config.value_bias:
            playouts = watched(
                playout_envs(
                    plan.source, config.replace(action_masks=bool(traits.spaces.mask)), replayable
                )
            )
            value_bias = ValueBias(spec, collector, playouts, plan.seed)

    stack.callback(history.end_tracking)
    stack.callback(history.close)
    progress = Progress(plan.steps, plan.seconds, options.progress, supervisor)
    stack.enter_context(progress.showing())
    return Loop(
        steps=plan.steps,
        seconds=plan.seconds,
        seed=plan.seed,
        engine=engine,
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


def _cluster(
    plan: Plan,
    config: Config,
    stack: contextlib.ExitStack,
    replaced: Callable[[dict[str, int]], None],
) -> Cluster | None:
    if plan.options.ray is None:
        return None
    if not config.num_workers or plan.source.pool:
        raise UsageError(
            "A single run puts its workers on Ray, so it needs num_workers, and environments "
            "other than EnvPool's. To put whole runs there, give --seeds."
        )
    ray = stack.enter_context(ray_client.joined(plan.options.ray))
    cpus = ray_client.reserved(ray, min(config.num_envs, config.num_workers), config)
    return Cluster(ray, stack.enter_context(cpus), replaced)


def _env_record(plan: Plan, config: Config, traits: Traits) -> dict[str, Any]:
    """What the policy keeps of the environment, so that it can be evaluated by itself."""
    evaluated_on = plan.eval_source if config.eval_every else plan.source
    env = evaluated_on.record() | ({"atari": True} if is_atari(evaluated_on, config) else {})
    if Caution.NORMALIZED_OBSERVATIONS in traits.cautions:
        env[Caution.NORMALIZED_OBSERVATIONS.value] = True
    return env


def _check_learns(config: OffPolicyConfig, steps: int) -> None:
    if not (config.offline or config._updates_between(0, steps + config.num_envs - 1)):
        warn(
            f"This run will learn nothing: with learning_starts={config.learning_starts:,} and "
            f"updates_per_step={config.updates_per_step:g}, its {steps:,} steps bring no "
            "update. Lower learning_starts, or train for longer."
        )
