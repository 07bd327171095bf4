"""The commands about many runs. Results go to standard output."""

import json
import shlex
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trimtab
from trimtab import console
from trimtab.cli import parser, setting_flags
from trimtab.config.atari import default_steps
from trimtab.config.budget import BUDGET, UNLIMITED, as_duration, describe_budget, parse_budget
from trimtab.config.common import Config
from trimtab.config.file import read_toml
from trimtab.errors import TrimtabError, UsageError
from trimtab.metrics import RETURN
from trimtab.paths import as_path
from trimtab.runs.folder import RunFolder
from trimtab.studies import design
from trimtab.studies.jobs import Job
from trimtab.text import aligned, printable

if TYPE_CHECKING:
    from trimtab.studies.api import Study

PLACEMENT = ("jobs", "cpus", "gpus", "vmap", "ray")
_MOST_ROWS_AT_THE_END = 60


def train_seeds(arguments: Namespace, config: Config, options: dict[str, Any]) -> None:
    from trimtab.studies.api import conduct, prepared
    from trimtab.studies.placement import placement

    if "seeds" not in options:
        flag = next(iter(parser.given(arguments, *PLACEMENT)))
        raise UsageError(f"--{flag} goes with --seeds.")
    seeds = design.seed_list(options.pop("seeds"), options.pop("seed", 0))
    budget = options.pop("steps", None), options.pop("time", None)
    steps, seconds = parse_budget(*budget, default_steps(config, arguments.env))
    design.check_environment(arguments.env, options)
    if arguments.init_from:
        if not as_path(arguments.init_from).exists():
            raise UsageError(f"There is no run folder or policy file {arguments.init_from}.")
        options["init_from"] = arguments.init_from
    jobs = [
        Job(f"seed-{seed}", config, arguments.env, seed, steps, options, seconds=seconds)
        for seed in seeds
    ]
    again = "" if arguments.out else f" with --out {shlex.quote(str(arguments.run))}"
    arguments.advice = lambda: _advice(arguments, again)
    where = placement(**parser.given(arguments, *PLACEMENT))
    done = conduct(
        prepared(jobs, where, arguments.track),
        arguments.run,
        where,
        overwrite=arguments.overwrite,
        progress=not arguments.quiet,
    )
    _conclude(done, arguments.run)


def study(arguments: Namespace) -> None:
    if arguments.study is None:
        rows = [[name, read_toml(path)["summary"]] for name, path in design.BUILT_IN.items()]
        console.write(*aligned(rows), "", "`trimtab study NAME --dry-run` lists a study's runs.")
        return
    arguments.advice = lambda: _advice(arguments, "")
    done = trimtab.study(
        arguments.study,
        arguments.out,
        agents=arguments.agents,
        envs=arguments.envs,
        dry_run=arguments.dry_run,
        overwrite=arguments.overwrite,
        progress=not arguments.quiet,
        **parser.given(
            arguments,
            "seeds",
            "seed",
            "steps",
            "time",
            "track",
            *PLACEMENT,
            *setting_flags.settings(),
        ),
    )
    if arguments.dry_run:
        *lines, total = _listing(done)
        console.write(
            *lines, "", f"{total}, into {done.path}, from {design.locate(arguments.study)}"
        )
    else:
        _conclude(done, arguments.out or done.path.relative_to(Path.cwd()))


def _listing(done: "Study") -> list[str]:
    """The lines of a table of the runs, and a last line with their totals."""
    runs = done.runs
    steps = sum(run.steps for run in runs if run.steps != UNLIMITED)
    seconds = sum(run.time or 0 for run in runs)
    rows = [[r.agent, r.env, str(r.seed), describe_budget(r.steps, r.time), r.status] for r in runs]
    header = ["Agent", "Environment", "Seed", "Budget" if seconds else "Steps", "Status"]
    sums = [f"{len(runs):,} run(s)"] + [f"{steps:,} steps"] * bool(steps)
    sums += [as_duration(seconds)] * bool(seconds)
    return [*aligned([header, *rows], right={2, 3}), " and ".join(sums)]


def _advice(arguments: Namespace, again: str) -> str:
    if arguments.overwrite:
        return (
            "Runs are replaced only as the new ones begin to learn. If any has, repeat the command "
            f"without --overwrite{again} to continue; otherwise the old runs are unchanged."
        )
    return f"To continue, repeat the command{again}."


def _conclude(done: "Study", folder: object) -> None:
    finished = [run.path for run in done.runs if run.status in ("finished", "diverged")]
    quoted = shlex.quote(str(folder))
    judged = _shared_metric(finished)
    if judged:
        quoted += f" --metric {shlex.quote(judged['metric'])}"
        quoted += " --lower-is-better" * judged["lower_is_better"]
    try:
        table = str(trimtab.compare(*finished, **judged)).splitlines() if finished else []
    except UsageError:
        table = []  # They have no evaluations.
    if len(table) > _MOST_ROWS_AT_THE_END:
        table = [f"For the verdicts: trimtab compare {quoted}"]
    lines = [*table, "", f"For the curves: trimtab report {quoted}"] if table else []
    count = sum(run.status == "finished" for run in done.runs)
    console.write(*lines, f"Finished {count} of {len(done.runs)} run(s). They are in {folder}")
    if done.failed:
        causes = [
            f"\n  {printable(f'{run.agent} on {run.env}, seed {run.seed}')}: {run.error}"
            for run in done.failed
        ]
        raise TrimtabError(
            f"{len(done.failed)} run(s) failed. Each one's folder has its output.log."
            + "".join(causes)
        )


def _shared_metric(runs: list[Path]) -> dict[str, Any]:
    """`compare`'s arguments for the metric that all these runs share, unless it is the default."""
    recorded = (RunFolder(path).readable().read_record()["settings"] for path in runs)
    chosen = {(one.get("metric", RETURN), one.get("lower_is_better", False)) for one in recorded}
    if len(chosen) != 1 or (RETURN, False) in chosen:
        return {}
    return dict(zip(("metric", "lower_is_better"), chosen.pop(), strict=True))


def tune(arguments: Namespace) -> None:
    arguments.advice = lambda: "To continue, repeat the command."
    own = "agent", "env", "trials", "finalists", "score", "stop_early", "seeds", "seed", "track"
    done = trimtab.tune(
        arguments.search,
        arguments.out,
        progress=not arguments.quiet,
        **parser.given(arguments, *own, *BUDGET, *PLACEMENT, *setting_flags.settings()),
    )
    console.write(str(done))


def _comparison_options(arguments: Namespace) -> dict[str, Any]:
    ranges = {env: (low, high) for env, low, high in arguments.range}
    judged = "metric", "lower_is_better", "tag"
    return parser.given(arguments, "score", "at", "baseline", "difference", *judged) | {
        "ranges": ranges
    }


def compare(arguments: Namespace) -> None:
    result = trimtab.compare(*arguments.paths, **_comparison_options(arguments))
    forms = {
        None: result.__str__,
        "json": lambda: json.dumps(result.to_dict(), indent=2, allow_nan=False),
        "csv": result.to_csv,
        "markdown": result.to_markdown,
        "latex": result.to_latex,
        "curves": result.to_curves,
    }
    console.write(forms[arguments.form]().rstrip("\n"))
    if arguments.form in ("csv", "latex", "curves"):  # These forms hide or omit warnings.
        for warning in result.to_dict()["warnings"]:
            console.say(f"Warning: {printable(warning)}")


def report(arguments: Namespace) -> None:
    options = _comparison_options(arguments) | {"video": arguments.video}
    trimtab.report(*arguments.paths, out=arguments.out, figures=arguments.figures, **options)
    figures = f", and the figures in {arguments.figures}" if arguments.figures else ""
    console.write(f"Wrote {arguments.out}{figures}")
