"""Starts or resumes a run. Everything that can be refused is refused before the first write."""

import contextlib
import os
from collections.abc import Mapping
from typing import Any

from trimtab import gpus
from trimtab.agents.policy import Policy
from trimtab.config.atari import default_steps
from trimtab.config.budget import as_duration, has_used, parse_budget
from trimtab.config.common import RESUME_SETTINGS, Config
from trimtab.config.fields import Balanced, Default, parse
from trimtab.config.off_policy import OffPolicyConfig
from trimtab.envs.cautions import CARRYING_OVER
from trimtab.envs.recorded import is_same_task, resolve_recorded
from trimtab.envs.rendering import choose_renderer
from trimtab.envs.source import resolve
from trimtab.errors import UsageError, warn
from trimtab.kernels import library
from trimtab.loading import load
from trimtab.runs import ownership, replacement
from trimtab.runs.checkpoint import Checkpoints
from trimtab.runs.folder import RunFolder
from trimtab.seeding import MAX_SEED
from trimtab.training import first_weights
from trimtab.training.assembly import Options, Plan, assemble
from trimtab.training.history import History, read_evaluations
from trimtab.training.loop import Loop
from trimtab.training.record import add_resume, machine, new_record, read_run
from trimtab.training.results import Run

Budget = tuple[Any, Any]  # The steps and the time as they were given, or None.


def start(
    agent: str | Config,
    settings: Mapping[str, Any],
    budget: Budget,
    seed: int,
    out: str | os.PathLike[str] | None,
    overwrite: bool,
    init_from: Policy | str | os.PathLike[str] | None,
    options: Options,
) -> Run:
    seed = parse("seed", seed, least=0, most=MAX_SEED)
    config, policy = first_weights.prepare(agent, settings, init_from, options.network, options.env)
    steps, seconds = parse_budget(*budget, default_steps(config, options.env))
    folder = None if out is None else RunFolder(out)
    if folder:
        ownership.check_free(folder, overwrite)
    if config.pixels:
        choose_renderer()  # Before the user's module is imported.
    source = eval_source = resolve(options.env, options.env_kwargs)
    if options.eval_env is not None or options.eval_env_kwargs is not None:
        eval_env = options.env if options.eval_env is None else options.eval_env
        eval_source = resolve(eval_env, options.eval_env_kwargs)
    plan = Plan(config, steps, seconds, seed, source, eval_source, options)
    history, settled = History(folder, {}), config.to_dict()
    with contextlib.ExitStack() as unlock, contextlib.ExitStack() as stack:
        loop = assemble(plan, history, stack, None)
        loop.begin(policy)
        history.record |= new_record(
            loop.engine.spec,
            seed,
            init_from,
            **plan.record(),
            defaults=[name for name in settled if isinstance(settled[name], Default | Balanced)],
            repeatable=not seconds,
            seed_group=options.seed_group,
            study=options.supervisor and options.supervisor.labels,
            changes=loop.engine.changes,
        )
        if options.supervisor and options.supervisor.edition:
            history.record["edition"] = options.supervisor.edition
        if folder:
            options.listener.check()
            unlock.enter_context(replacement.claimed(folder))
            ownership.check_free(folder, overwrite)
            if ownership.written(folder):
                history.stage()
        if history.folder and config.checkpoint_every:
            history.checkpoints = Checkpoints(history.folder.checkpoint)
        _announce(plan, loop)
        history.track(options.track, loop.progress.note)
        loop.start()
        if policy:
            loop.save()  # From here on, resuming does not need `init_from` to exist.
        return loop.run()


def resume(
    path: str | os.PathLike[str],
    budget: Budget,
    settings: Mapping[str, Any],
    options: Options,
) -> Run:
    folder = RunFolder(path)
    folder.check_run()
    with replacement.claimed(folder), contextlib.ExitStack() as stack:
        record, recorded, checkpoints, saved = read_run(folder, options.network)
        if record.get("own_loop"):
            raise UsageError(
                f"A Learner wrote {folder.path}. Go on with trimtab.Learner.load, or start a new "
                "run from it with init_from."
            )
        config = _with_settings(recorded, settings)
        if "defaults" in record:
            record["defaults"] = [name for name in record["defaults"] if name not in settings]
        before = record["steps"], record.setdefault("time", None)
        steps, seconds = before if budget == (None, None) else parse_budget(*budget)
        step, used = (saved.metadata["step"], saved.metadata["wall_time"]) if saved else (0, 0)
        if seconds and seconds != record["time"] and seconds < used:
            raise UsageError(
                f"{folder.path} has already used {as_duration(used)}; time is the new total, not "
                f"{as_duration(seconds)}."
            )
        if steps < min(step, record["steps"]):
            raise UsageError(
                f"{folder.path} is already at step {step:,}; steps is the new total, not {steps:,}."
            )
        spent = has_used(record, seconds)
        if saved and record["status"] == "finished" and (steps <= step or spent):
            if config.replace(kernels=recorded.kernels) != recorded:
                raise UsageError(
                    f"{folder.path} has finished, so new settings would change nothing. Give it "
                    + ("more time too." if spent else f"more steps than {step:,} too.")
                )
            past = read_evaluations(saved.metadata), saved.metadata["diagnostics"]
            return Run(load(folder.path, network=options.network), step, folder.path, config, *past)

        plan = _resumed_plan(record, config._extended(steps), steps, seconds, options)
        history = History(folder, record, checkpoints)
        loop = assemble(plan, history, stack, saved)
        if saved:
            departures = _departures(plan, loop, record, loop.restore(saved))
        else:
            departures, record["changes"] = [], loop.engine.changes
            loop.begin(None)
        extended = config.anneal_steps != plan.config.anneal_steps or seconds != record["time"]
        if config.anneal and config.anneal_steps and extended:
            end = as_duration(seconds) if seconds else f"step {steps:,}"
            warn(
                f"The rates were set to reach zero before {end}. They rise again, and now reach "
                "zero there."
            )
        if seconds:
            record["repeatable"] = False
        here = machine(loop.engine.spec) | {"seed_group": options.seed_group}
        add_resume(record, plan.config, plan.record(), step=step, exact=not departures, **here)
        _announce(plan, loop)
        if departures:
            loop.progress.note(f"This resume is not exact: {'; '.join(departures)}.")
        history.track(options.track, loop.progress.note)
        loop.start()
        return loop.run()


def _with_settings(recorded: Config, settings: Mapping[str, Any]) -> Config:
    if not recorded.replace(**{**settings, "anneal_steps": None})._slows:
        settings = {"anneal_steps": None, **settings}
    config = recorded._changed(settings, also=RESUME_SETTINGS)
    if not config.checkpoint_every:
        raise UsageError("checkpoint_every must stay above 0, since this run has checkpoints.")
    return config


def _resumed_plan(
    record: Mapping[str, Any], config: Config, steps: int, seconds: float | None, options: Options
) -> Plan:
    if config.pixels:
        choose_renderer()
    env, eval_env, eval_kwargs = options.env, options.eval_env, options.eval_env_kwargs
    source = eval_source = resolve_recorded(record["env"], env, options.env_kwargs, resuming=True)
    if record["eval_env"] or eval_env is not None or eval_kwargs is not None:
        recorded = record["eval_env"] or record["env"]
        if eval_env is None and recorded["name"] == record["env"]["name"]:
            eval_env = env
        eval_source = resolve_recorded(recorded, eval_env, eval_kwargs, "eval_env", resuming=True)
    return Plan(config, steps, seconds, record["seed"], source, eval_source, options)


def _departures(plan: Plan, loop: Loop, record: Mapping[str, Any], restored: bool) -> list[str]:
    """Why the run does not go on as if it had never stopped."""
    found = {*record.get("cautions", ()), *loop.collector.envs.traits.cautions}
    departures = [why for caution, why in CARRYING_OVER.items() if caution in found]
    if loop.has_called_envs:
        departures.append("no checkpoint holds what call_envs did to the environments")
        if not plan.options.callbacks:
            warn(
                "A callback had changed this run's environments with call_envs, and they now start "
                "as new. To keep those changes, resume in Python and pass the callback again."
            )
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


def _announce(plan: Plan, loop: Loop) -> None:
    step, spec = loop.engine.step, loop.engine.spec
    here, since = machine(spec), f", from step {step:,}" if step else ""
    what = f"{plan.config.name} on {plan.source.name}, seed {plan.seed}"
    kernels = f" with native {here['instruction_set']} kernels" if here["instruction_set"] else ""
    loop.progress.note(f"{what}, on {here['device']}{kernels}{since}")
    if here["device"] == "cpu":
        for notice in (gpus.old_driver_notice(), library.slow_path_notice(plan.config.kernels)):
            if notice:
                loop.progress.note(notice)
    loop.progress.note(f"Observations: {spec.spaces.describe()}")
    if spec.spaces.mask:
        loop.progress.note(f"Action masks: from its {spec.spaces.mask}")
    if (envs := spec.config.num_envs) < spec.config.num_workers == plan.config.num_workers:
        loop.progress.note(f"Only {envs} worker(s) have an environment. Raise num_envs for more.")
    if spec.spaces.has_goals and not (loop.engine.relabeller or loop.engine.offline):
        agent = "" if isinstance(plan.config, OffPolicyConfig) else "an off-policy agent with "
        loop.progress.note(f"This is a goal environment. Try {agent}--hindsight (hindsight=True).")
