"""Warnings about whatever makes a comparison measure something besides the agents."""

import re
from collections import Counter

from trimtab.comparison import scores
from trimtab.comparison.curve import Curve, differing_besides_agent
from trimtab.metrics import RETURN
from trimtab.text import as_label


def about_missing(curves: list[Curve], metric: str) -> list[str]:
    what = "evaluations" if metric == RETURN else f"evaluation with {metric}"
    counts = Counter((curve.status, curve.counts) for curve in curves)
    wordings = {
        ("finished", False): f"have no {what}, and are left out",
        ("unfinished", False): "are unfinished, and are left out",
        ("failed", False): "failed, and are left out",
        ("diverged", True): "diverged, and count with their last evaluation",
        ("diverged", False): "diverged before any evaluation. Leaving them out flatters "
        "their agent",
    }
    return [f"{counts[key]} run(s) {words}." for key, words in wordings.items() if counts[key]]


def about_steps(curves: list[Curve], end: int, chosen: bool) -> list[str]:
    """Warnings about one environment's steps. `chosen` says that the user picked `end`."""
    finished = [curve for curve in curves if curve.status == "finished"]
    ends = [curve.steps[-1] for curve in finished] or [end]
    warnings = []
    if not chosen and max(ends) > 1.01 * min(ends):
        shortest = min(finished, key=lambda curve: curve.steps[-1])
        warnings.append(
            f"the runs differ in length, from {min(ends):,.0f} steps (seed {shortest.seed} "
            f"of {shortest.agent}) to {max(ends):,.0f}. All are compared at step {end:,}."
        )
    if not all(scores.is_near(curve, end) for curve in finished):
        warnings.append(
            f"not every run was evaluated at step {end:,}. Those are interpolated there."
        )
    elif not _same_evaluations(finished, end):
        warnings.append(
            "the runs were evaluated at different steps, so their scores rest on different "
            "numbers of evaluations."
        )
    return warnings


def about_runs(curves: list[Curve], metric: str) -> list[str]:
    """Warnings about one environment's episodes, tasks and settings."""
    warnings = _about_episodes(curves)
    tasks = {(curve.task, curve.agent): None for curve in curves if curve.task}
    if len({_without_module(task) for task, _ in tasks}) > 1:
        described = "; ".join(f"{task} for {agent}" for task, agent in tasks)
        warnings.append(
            f"the runs were evaluated on different tasks, so their returns may not be comparable: "
            f"{described}. Give them the same eval_env and eval_env_kwargs, or compare a --metric "
            "that means the same in all."
            if metric == RETURN
            else f"the runs were evaluated on different tasks, so {metric} must mean the same in "
            f"each: {described}."
        )
    if names := differing_besides_agent(curves):
        described = "; ".join(_values(name, curves) for name in names)
        warnings.append(f"the runs differ in settings besides the agent: {described}.")
    return warnings


def _about_episodes(curves: list[Curve]) -> list[str]:
    agents = {
        played: ", ".join(dict.fromkeys(c.agent for c in curves if c.played == played))
        for played in ("training", "evaluation", None)
    }
    warnings = []
    if agents["training"] and agents["evaluation"]:
        warnings.append(
            f"the scores of {agents['training']} are from training episodes, and those of "
            f"{agents['evaluation']} from evaluations. Training explores and lags behind the "
            "policy, so it usually scores worse."
        )
    if agents[None]:
        warnings.append(
            f"the files of {agents[None]} do not say whether they are from training or evaluation."
        )
    return warnings


def _without_module(task: str) -> str:
    """Shorten `module:Id-v0` to `Id-v0`."""
    return re.sub(r"^[\w.]+:(?=\S+-v\d)", "", task)


def _same_evaluations(curves: list[Curve], end: int) -> bool:
    """Whether all curves have equally many evaluations. Step 0 is ignored: it changes no score."""
    return len({int((scores.until(curve, end)[0] > 0).sum()) for curve in curves}) <= 1


def _values(name: str, curves: list[Curve]) -> str:
    values = (f"{as_label(c.settings[name])} for {c.agent}" for c in curves if name in c.settings)
    return f"{name} is {', '.join(dict.fromkeys(values))}"
