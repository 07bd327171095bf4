"""`train` and `resume`."""

import contextlib
import os
from collections.abc import Callable, Mapping
from typing import Any

from trimtab import gpus, signals
from trimtab.agents.policy import Policy
from trimtab.config.common import Config, cap_defaults
from trimtab.config.fields import parse
from trimtab.config.off_policy import OffPolicyConfig
from trimtab.config.on_policy import OnPolicyConfig
from trimtab.config.presets import preset, recorded_config
from trimtab.envs.cautions import CARRYING_OVER
from trimtab.envs.recorded import is_same_task, resolve_recorded
from trimtab.envs.rendering import choose_renderer
from trimtab.envs.source import resolve
from trimtab.errors import UsageError, warn
from trimtab.kernels import library
from trimtab.loading import as_policy, load
from trimtab.networks.interface import NetworkFactory
from trimtab.runs import ownership, replacement
from trimtab.runs.checkpoint import Checkpoints, Saved
from trimtab.runs.folder import RunFolder
from trimtab.seeding import MAX_SEED
from trimtab.training.assembly import Plan, assemble
from trimtab.training.loop import Loop
from trimtab.training.record import add_resume, new_record
from trimtab.training.recorder import read_evaluations
from trimtab.training.results import Event, Run


def train(
    agent: str | OffPolicyConfig | OnPolicyConfig,
    env: Any,
    steps: int | float | str = 1_000_000,
    *,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    eval_env: Any = None,
    eval_env_kwargs: Mapping[str, Any] | None = None,
    init_from: Policy | str | os.PathLike[str] | None = None,
    network: NetworkFactory | None = None,
    callback: Callable[[Event], object] | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Train one agent on one environment.

    Args:
        agent: A preset's name or a config. Further keyword arguments override its settings.
        env: A Gymnasium id, "package.module:name", or a function that returns a new environment.
        steps: Agent decisions, summed over environments.
        seed: Decides everything random in the run.
        out: The run folder. Without it nothing is written.
        overwrite: Replace a run that `out` already holds, once this one has begun to learn.
        env_kwargs: Arguments for the environment.
        eval_env: Evaluate on this environment in place of `env`.
        eval_env_kwargs: Its arguments, in place of `env_kwargs`.
        init_from: A run or a policy, or its path, whose networks and normaliser to start from.
        network: A function `(role, outputs) -> Network` that replaces the built-in networks.
        callback: Called with an `Event` every `log_every` steps and after each evaluation.
        progress: Show progress on standard error.
    """
    with signals.listening() as listener, contextlib.ExitStack() as stack:
        config = (agent if isinstance(agent, Config) else preset(agent)).replace(**settings)
        steps, seed = parse("steps", steps, least=1), parse("seed", seed, least=0, most=MAX_SEED)
        folder = None if out is None else RunFolder(out)
        if folder:
            ownership.check_free(folder, overwrite)
        if config.pixels:
            choose_renderer()  # Before the user's module is imported.
        source = eval_source = resolve(env, env_kwargs)
        if eval_env is not None or eval_env_kwargs is not None:
            eval_source = resolve(env if eval_env is None else eval_env, eval_env_kwargs)
        start = None if init_from is None else as_policy(init_from, network)
        if start and isinstance(config, OffPolicyConfig):
            config = cap_defaults(config, random_steps=0)
        plan = Plan(
            config, steps, seed, source, eval_source, folder, network, callback, progress, start
        )
        record: dict[str, Any] = {}
        checkpoints = Checkpoints(folder.checkpoint) if folder and config.checkpoint_every else None
        unlock = stack.enter_context(contextlib.ExitStack())  # Entered first, so it is left last.
        loop = assemble(plan, record, stack, checkpoints, None, listener)
        loop.collector.reset()
        record |= new_record(plan, loop.acting, _name(init_from))
        if folder:
            listener.check()
            unlock.enter_context(replacement.claimed(folder))
            ownership.check_free(folder, overwrite)
            if ownership.written(folder):
                loop.recorder.stage()
                if checkpoints:
                    checkpoints.folder = folder.staged().checkpoint
        _announce(plan, loop)
        loop.engine.start()
        loop.start()
        if start:
            loop.save()  # From here on, resuming does not need `init_from` to exist.
        return loop.run()


def _name(init_from: Any) -> str | None:
    if isinstance(init_from, Run):
        return str(init_from.path or init_from.policy)
    return None if init_from is None else str(init_from)


def resume(
    path: str | os.PathLike[str],
    steps: int | float | str | None = None,
    *,
    env: Any = None,
    env_kwargs: Mapping[str, Any] | None = None,
    eval_env: Any = None,
    eval_env_kwargs: Mapping[str, Any] | None = None,
    network: NetworkFactory | None = None,
    callback: Callable[[Event], object] | None = None,
    progress: bool = True,
    kernels: str | None = None,
) -> Run:
    """Continue a run from its last checkpoint. `steps`, a new total, extends it.

    The recorded environments are imported, unless `env` and `eval_env` replace them. A run with a
    custom `network` needs that function again. `kernels` replaces the recorded setting. The other
    arguments are those of `train`.
    """
    folder = RunFolder(path)
    folder.check_run()
    with signals.listening() as listener, contextlib.ExitStack() as stack:
        stack.enter_context(replacement.claimed(folder))
        record = folder.read_record()
        config = _recorded_config(folder, record, network)
        config = config if kernels is None else config.replace(kernels=kernels)
        steps = record["steps"] if steps is None else parse("steps", steps, least=1)
        checkpoints = Checkpoints(folder.checkpoint)
        saved = _last_checkpoint(folder, record, config, checkpoints)
        step = saved.metadata["step"] if saved else 0
        if steps < min(step, record["steps"]):
            raise UsageError(
                f"{folder.path} is already at step {step:,}; steps is the new total, not {steps:,}."
            )
        if saved and record["status"] == "finished" and steps <= step:
            history = read_evaluations(saved.metadata), saved.metadata["diagnostics"]
            return Run(load(folder.path, network=network), step, folder.path, config, *history)

        if config.pixels:
            choose_renderer()
        source = eval_source = resolve_recorded(record["env"], env, env_kwargs, resuming=True)
        if record["eval_env"] or eval_env is not None or eval_env_kwargs is not None:
            recorded = record["eval_env"] or record["env"]
            if eval_env is None and recorded["name"] == record["env"]["name"]:
                eval_env = env
            eval_source = resolve_recorded(
                recorded, eval_env, eval_env_kwargs, "eval_env", resuming=True
            )
        config, before = config._extended(steps), config
        plan = Plan(
            config, steps, record["seed"], source, eval_source, folder, network, callback, progress
        )
        loop = assemble(plan, record, stack, checkpoints, saved, listener)
        if saved:
            departures = _departures(plan, loop, record, loop.restore(saved))
        else:
            departures = []
            loop.collector.reset()
            loop.engine.start()
        if config != before:
            warn(
                f"The rates were set to reach zero before step {steps:,}. They rise again, and "
                "now reach zero there."
            )
        add_resume(record, plan, step, exact=not departures)
        _announce(plan, loop)
        if departures:
            loop.progress.note(f"This resume is not exact: {'; '.join(departures)}.")
        loop.start()
        return loop.run()


def _departures(plan: Plan, loop: Loop, record: Mapping[str, Any], restored: bool) -> list[str]:
    """Why the run does not go on as if it had never stopped."""
    found = {*record.get("cautions", ()), *loop.collector.envs.traits.cautions}
    departures = [why for caution, why in CARRYING_OVER.items() if caution in found]
    if not restored:
        why = "did not repeat itself" if loop.collector.replayable else "is not replayable"
        departures.append(f"{plan.source.name} {why}, so its open episode was cut short")
    if not is_same_task(record["env"], plan.source.record()):
        departures.append("the environment or its arguments have changed")
        if isinstance(plan.config, OffPolicyConfig):
            warn(
                "The environment or its arguments have changed, and replay still holds the old "
                "rewards and transitions. To leave those behind, start a new run with init_from."
            )
    return departures


def _recorded_config(
    folder: RunFolder, record: Mapping[str, Any], network: NetworkFactory | None
) -> Config:
    if record.get("custom_network") and network is None:
        raise UsageError(
            f"{folder.path} was trained with a custom network. In Python, pass it again: "
            "network=..."
        )
    if not record.get("custom_network") and network is not None:
        raise UsageError(f"{folder.path} was trained with the built-in networks.")
    return recorded_config(record)


def _last_checkpoint(
    folder: RunFolder, record: Mapping[str, Any], config: Config, checkpoints: Checkpoints
) -> Saved | None:
    """None if the run was stopped before its first checkpoint, and so starts over."""
    if not config.checkpoint_every:
        raise UsageError(
            f"{folder.path} was trained with checkpoint_every=0. Start a new run from it with "
            "init_from."
        )
    if checkpoints.state.exists():
        return checkpoints.load()
    if record.get("checkpoint_step") is not None or record.get("init_from"):
        raise UsageError(
            f"{checkpoints.state} is missing. To go on from the policy, start a new run with "
            "init_from."
        )
    return None


def _announce(plan: Plan, loop: Loop) -> None:
    step, spaces = loop.collector.step, loop.acting.spaces
    start = f", from step {step:,}" if step else ""
    what = f"{plan.config.name} on {plan.source.name}, seed {plan.seed}"
    kernels = f" with native {library.instruction_sets()[0]} kernels" if plan.native else ""
    loop.progress.note(f"{what}, on {plan.device}{kernels}{start}")
    if plan.device == "cpu":
        for notice in (gpus.old_driver_notice(), library.slow_path_notice(plan.config.kernels)):
            if notice:
                loop.progress.note(notice)
    loop.progress.note(f"Observations: {spaces.describe()}")
