"""The commands about one run or agent. Results go to standard output."""

import dataclasses
import functools
import json
import re
import secrets
import shlex
import time
from argparse import Namespace
from pathlib import Path
from statistics import fmean
from typing import Any

import trimtab
from trimtab import console
from trimtab.cli import many, parser, setting_flags
from trimtab.config.atari import ON_ATARI, preset_for
from trimtab.config.budget import BUDGET, Stopwatch, overlaid
from trimtab.config.common import Config
from trimtab.config.fields import parse
from trimtab.config.file import as_toml, read_settings
from trimtab.config.presets import PRESETS, preset
from trimtab.errors import UsageError
from trimtab.metrics import INFO, REDUCTIONS, column, is_success
from trimtab.runs.folder import RunFolder
from trimtab.studies.jobs import ENV_ARGUMENTS
from trimtab.text import aligned, as_file_name, as_return, printable
from trimtab.types import Evaluation

# A settings file may hold these too.
_RUN_ARGUMENTS = (*BUDGET, "seed", "seeds", *ENV_ARGUMENTS)


def train(arguments: Namespace) -> None:
    if arguments.env.lower() in PRESETS and arguments.agent.lower() not in PRESETS:
        raise UsageError("The agent comes first: trimtab train AGENT ENV")
    settings = read_settings(arguments.config) if arguments.config else {}
    in_file = set(settings)
    flags = parser.given(arguments, *_RUN_ARGUMENTS, *setting_flags.settings())
    settings = overlaid(settings, flags)
    options = {name: settings.pop(name) for name in _RUN_ARGUMENTS if name in settings}
    agent = preset_for(arguments.agent, arguments.env, settings)
    try:
        config = agent.replace(**settings)
    except UsageError as error:
        from_file = any(
            re.search(rf"\b{re.escape(name)}\b", str(error)) for name in in_file - set(flags)
        )
        raise UsageError(f"{arguments.config}: {error}" if from_file else str(error)) from None
    arguments.run = arguments.out or _new_folder(config.name, arguments.env)
    if "seeds" in options or parser.given(arguments, *many.PLACEMENT).keys() - {"ray"}:
        many.train_seeds(arguments, config, options)
        return
    arguments.advice = functools.partial(_advice, arguments.run, _stamp(arguments.run))
    options["time"] = Stopwatch(options.get("time"))  # The budget includes importing JAX.
    run = trimtab.train(
        config,
        arguments.env,
        out=arguments.run,
        overwrite=arguments.overwrite,
        init_from=arguments.init_from,
        progress=not arguments.quiet,
        ray=arguments.ray,
        track=arguments.track,
        **options,
    )
    _print_run(run, arguments.run)


def _new_folder(agent: str, env: str) -> Path:
    stem = as_file_name(f"{agent}-{env}")
    # The random suffix separates runs that a shell loop starts in the same second.
    return Path("runs", f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")


def resume(arguments: Namespace) -> None:
    options = parser.given(
        arguments, "steps", "env", "ray", "track", *ENV_ARGUMENTS, *setting_flags.settings()
    )
    options["time"] = Stopwatch(arguments.time)
    arguments.advice = functools.partial(_advice, arguments.run, None)
    _print_run(
        trimtab.resume(arguments.run, progress=not arguments.quiet, **options), arguments.run
    )


def _stamp(run: Any) -> int | None:
    record = RunFolder(run).readable().record
    return record.stat().st_mtime_ns if record.exists() else None


def _advice(run: Any, stamp_before: int | None) -> str | None:
    """What to tell the user after an interruption."""
    if (stamp := _stamp(run)) is None:
        return None
    if stamp == stamp_before:
        return f"The run that was in {run} is unchanged."
    return f"Continue with: trimtab resume {shlex.quote(str(run))}"


def _print_run(run: "trimtab.Run", folder: object) -> None:
    if run.evaluations:
        _print_evaluation(run.evaluations[-1])
    console.write(f"Finished at step {run.step:,}. The run is in {folder}")


def _print_evaluation(evaluation: Evaluation) -> None:
    console.write(
        f"Return {as_return(evaluation.mean)} ± {as_return(evaluation.std)} over "
        f"{len(evaluation.returns)} episode(s) of mean length {fmean(evaluation.lengths):,.0f}"
    )
    values = evaluation._columns
    rows = [
        [f"  {key}", *(f"{values[column(f'{INFO}{key}:{how}')]:.4g}" for how in REDUCTIONS)]
        for key in evaluation.metrics
        if not is_success(key) and column(f"{INFO}{key}:max") in values
    ]
    for key, value in evaluation.metrics.items():
        if is_success(key) or not evaluation.reductions:  # As in an older release's run.
            console.write(f"  {printable(key)}: {value:.4g}")
    if rows:
        console.write(*aligned([["  Per episode", *REDUCTIONS], *rows], right=range(1, 5)))


def evaluate(arguments: Namespace) -> None:
    from trimtab.evaluation import check_arguments, policy_source
    from trimtab.outputs import camera, screen, video

    episodes, seed, max_steps = check_arguments(
        arguments.episodes, arguments.seed, arguments.max_steps
    )
    if arguments.video_episodes and not arguments.video:
        raise UsageError("--video-episodes goes with --video.")
    filmed = parse("video_episodes", arguments.video_episodes or 1, least=1, most=1000)
    policy = trimtab.load(arguments.run, arguments.which)
    renders = bool(arguments.video or arguments.render)
    source = policy_source(policy, arguments.env, arguments.env_kwargs, render=renders)
    how: dict[str, Any] = {"seed": seed, "max_steps": max_steps, "sample": arguments.sample}
    if arguments.video:
        video.film(policy, source, arguments.video, camera.Episodes(filmed, **how))
        console.say(f"Wrote {arguments.video}")
    if not arguments.render:
        evaluation = trimtab.evaluate(policy, source, episodes, num_envs=arguments.num_envs, **how)
    elif watched := screen.watch(policy, source, camera.Episodes(episodes, **how)):
        evaluation = watched
    else:
        return console.say("The window was closed before the last episode had ended.")
    if arguments.json:
        console.write(
            json.dumps(
                {"mean": evaluation.mean, "std": evaluation.std, **dataclasses.asdict(evaluation)}
            )
        )
    else:
        _print_evaluation(evaluation)


def record(arguments: Namespace) -> None:
    policy = trimtab.load(arguments.run, arguments.which)
    names = "env", "episodes", "seed", "out", "overwrite", "env_kwargs", "max_steps", "sample"
    evaluation = trimtab.record(policy, **parser.given(arguments, *names))
    _print_evaluation(evaluation)
    console.write(f"Wrote {sum(evaluation.lengths):,} steps to {arguments.out}")


def export(arguments: Namespace) -> None:
    from trimtab.outputs.onnx.export import describe_inputs

    policy = trimtab.load(arguments.run, arguments.which)
    path = trimtab.export(policy, arguments.file, stack_frames=arguments.stack_frames)
    console.write(f"Wrote {path}\n{describe_inputs(policy, arguments.stack_frames)}")


def agents(arguments: Namespace) -> None:
    if arguments.name is None:
        lines = [f"{name:<14} {entry.summary}" for name, entry in PRESETS.items()]
        lines.append("\n`trimtab agents NAME` shows an agent's settings, and how it differs.")
    else:
        lines = _settings_file(preset(arguments.name))
    console.write(*lines)


def _settings_file(config: Config) -> list[str]:
    summary, base, changes = PRESETS[config.name]
    settings = {name: f"{name} = {as_toml(value)}" for name, value in config.to_dict().items()}
    lines = [f"# {config.name}: {summary}"]
    if isinstance(base, str):
        inherited = preset(base).to_dict()
        lines.append(f"\n# Differences from {base}")
        lines += [
            f"{settings.pop(name):<34} # {base}: {as_toml(inherited[name])}" for name in changes
        ]
        lines.append(f"\n# The same as {base}")
    lines += settings.values()
    if config.name in ON_ATARI:
        lines.append("\n# On an Atari game, these take their place")
        usual, changed = config.to_dict(), ON_ATARI[config.name].items()
        lines += [f"# {name} = {as_toml(value)}" for name, value in changed if value != usual[name]]
    return lines


COMMANDS = {
    "train": train,
    "resume": resume,
    "eval": evaluate,
    "record": record,
    "export": export,
    "study": many.study,
    "tune": many.tune,
    "compare": many.compare,
    "report": many.report,
    "agents": agents,
}
