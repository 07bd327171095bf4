"""From a study's TOML file to its runs. docs/studies.md describes the file."""

import itertools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trimtab.config.atari import preset_for
from trimtab.config.budget import BUDGET, overlaid, parse_budget
from trimtab.config.fields import parse
from trimtab.config.file import by_setting_name, read_toml
from trimtab.envs import arguments
from trimtab.errors import UsageError, suggest
from trimtab.paths import as_path
from trimtab.seeding import MAX_SEED
from trimtab.studies.jobs import ENV_ARGUMENTS, MAX_RUNS, Job, check_count
from trimtab.text import as_file_name, as_label

BUILT_IN = {path.stem: path for path in sorted((Path(__file__).parent / "builtin").glob("*.toml"))}
_KEYS = (
    "summary",
    "agents",
    "envs",
    "seed",
    "seeds",
    *BUDGET,
    "settings",
    "sweep",
    "agent",
    "env",
)
_DEFAULT_SEEDS = 5


def locate(study: str | os.PathLike[str]) -> Path:
    path = as_path(study)
    if path.is_file():
        return path
    if (name := str(study).strip().lower().replace("_", "-")) in BUILT_IN:
        return BUILT_IN[name]
    raise UsageError(
        f"{study} is neither a file nor a built-in study.{suggest(name, BUILT_IN)} "
        "`trimtab study` lists those."
    )


def read_jobs(
    study: Path | Mapping[str, Any], overrides: Mapping[str, Any], settings: Mapping[str, Any]
) -> list[Job]:
    """Read a file or dict. `overrides` replace its agents, envs, seed, seeds and budget."""
    if not isinstance(study, Path):
        return _jobs(by_setting_name(study, "The study"), overrides, settings)
    table = by_setting_name(read_toml(study), study)
    try:
        return _jobs(table, overrides, settings)
    except UsageError as error:
        raise UsageError(f"{study.name}: {error}") from None


def _jobs(
    table: dict[str, Any], overrides: Mapping[str, Any], settings: Mapping[str, Any]
) -> list[Job]:
    if "search" in table:
        raise UsageError("It has a [search] table, so it is for `trimtab tune`.")
    for key in table:
        if key not in _KEYS:
            raise UsageError(
                f"Unknown key {key!r}.{suggest(key, _KEYS)} Settings go under [settings]."
            )
    agents, agent_tables = _named(table, overrides, "agent")
    envs, env_tables = _named(table, overrides, "env")
    listed = overrides.get("seeds", table.get("seeds", _DEFAULT_SEEDS))
    seeds = seed_list(listed, overrides.get("seed", table.get("seed", 0)))
    sweep = _table(table.get("sweep", {}), "[sweep]")
    for name, values in sweep.items():
        if not isinstance(values, list | tuple | range) or not values:
            raise UsageError(f"[sweep] needs a list of values for {name}; got {values!r}.")
    check_count(len(agents), len(envs), len(seeds), *map(len, sweep.values()))

    common = {name: table[name] for name in BUDGET if name in table}
    common = overlaid(common, _table(table.get("settings", {}), "[settings]"))
    last = dict(settings) | {name: overrides[name] for name in BUDGET if name in overrides}
    known = [*agents, *agent_tables, *_names(table.get("agents", []), "agents")]
    jobs = []
    for env, agent, values in itertools.product(envs, agents, itertools.product(*sweep.values())):
        swept = dict(zip(sweep, values, strict=True))
        label = " ".join([agent, *(f"{name}={as_label(value)}" for name, value in swept.items())])
        own, here = dict(agent_tables.get(agent, {})), dict(env_tables.get(env, {}))
        both = _subtables(here.pop("agent", {}), f"env.{env}.agent")
        _check_listed(both, known, f"env.{env}.agent")
        varied = own | both.get(agent, {}) | swept
        try:
            base = own.pop("agent", agent)
            chosen = overlaid(common, own, here, both.get(agent, {}), swept, last)
            name = chosen.pop("env", env)
            steps, seconds = parse_budget(chosen.pop("steps", None), chosen.pop("time", None))
            options = {key: chosen.pop(key) for key in ENV_ARGUMENTS if key in chosen}
            check_environment(name, options)
            config = preset_for(base, name, chosen).replace(**chosen)
            config._fit_to_run(steps)
        except UsageError as error:
            raise UsageError(f"{label} on {env}: {error}") from None
        labels = {"agent": label, "env": env, "varied": sorted(set(varied) & set(chosen))}
        folder = f"{as_file_name(label)}/{as_file_name(env)}"
        jobs += [
            Job(
                f"{folder}/seed-{seed}", config, name, seed, steps, options, labels, seconds=seconds
            )
            for seed in seeds
        ]
    _check_folders(jobs)
    # Seed by seed, so that a study that is half done already compares every agent everywhere.
    turns = {seed: turn for turn, seed in enumerate(seeds)}
    return sorted(jobs, key=lambda job: turns[job.seed])


def seed_list(seeds: Any, first: Any) -> list[int]:
    """`seeds` is a count, or the seeds themselves."""
    if isinstance(seeds, list | tuple | range):
        check_count(len(seeds))
        numbers = [parse("seeds", seed, least=0, most=MAX_SEED) for seed in seeds]
        if not numbers or len(set(numbers)) < len(numbers):
            raise UsageError(f"seeds must list different seeds, at least one; got {seeds}.")
        return numbers
    count = parse("seeds", seeds, least=1, most=MAX_RUNS)
    start = parse("seed", first, least=0, most=MAX_SEED + 1 - count)
    return list(range(start, start + count))


def _named(
    table: Mapping[str, Any], overrides: Mapping[str, Any], kind: str
) -> tuple[list[str], dict[str, dict[str, Any]]]:
    """The agents or the environments, and the tables of those that have one."""
    plural = f"{kind}s"
    if not isinstance(table.get(kind, {}), dict):
        raise UsageError(f"List them as {plural} = [...]; [{kind}.NAME] holds one's settings.")
    tables = _subtables(table.get(kind, {}), kind)
    listed = _names(table.get(plural, list(tables)), plural)
    _check_listed(tables, listed, kind)
    names = _names(overrides[plural], plural) if plural in overrides else listed
    if not names:
        example = "td3" if kind == "agent" else "Hopper-v5"
        raise UsageError(f'It names no {plural}. Add a line such as {plural} = ["{example}"].')
    return names, tables


def _check_listed(tables: Mapping[str, Any], listed: list[str], kind: str) -> None:
    for name in tables:
        if name not in listed:
            raise UsageError(f"[{kind}.{name}] matches nothing listed.{suggest(name, listed)}")


def _names(names: Any, key: str) -> list[str]:
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise UsageError(f"{key} must be a list of names in quotes; got {names!r:.80}.")
    return list(dict.fromkeys(name.strip() for name in names))


def _subtables(value: Any, where: str) -> dict[str, dict[str, Any]]:
    if not isinstance(value, dict):
        raise UsageError(f"{where} must hold tables, as in [{where}.NAME]; got {value!r:.80}.")
    return {name.strip(): _table(one, f"[{where}.{name}]") for name, one in value.items()}


def _table(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{where} must be a table of settings; got {value!r:.80}.")
    return by_setting_name(value, where)


def check_environment(name: Any, options: Mapping[str, Any]) -> None:
    for key, value in {"env": name, **options}.items():
        kind, what = (dict, "a table") if key.endswith("kwargs") else (str, "a name in quotes")
        if not isinstance(value, kind):
            raise UsageError(f"{key} must be {what}; got {value!r:.80}.")
        if isinstance(value, dict) and arguments.stored(value)["kwargs"] is None:
            raise UsageError(f"{key} must be what JSON can hold; got {value!r:.80}.")


def _check_folders(jobs: list[Job]) -> None:
    owners: dict[str, Job] = {}
    for job in jobs:
        if (other := owners.setdefault(job.folder.casefold(), job)) is not job:
            raise UsageError(
                f"{other.agent_label} on {other.env_label} and {job.agent_label} on "
                f"{job.env_label} would share the folder {job.folder}. Name them apart."
            )
