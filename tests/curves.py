"""Curves with known values, as CSV files and as run folders."""

import csv

import trimtab
from trimtab.config.editions import current_edition
from trimtab.runs.folder import RunFolder
from trimtab.types import Evaluation

HOSTILE = '=1+1 <img src=x onerror="alert(1)"> $\\input{a}$ & 50%_|#\x1b[2J'


def write_csv(path, curves):
    """`curves` maps (agent, env, seed) to {step: return}."""
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["agent", "env", "seed", "step", "return"])
        writer.writerows([*key, *point] for key, curve in curves.items() for point in curve.items())
    return path


def flat(scores, env="E"):
    """Curves of one evaluation, from each agent's list of scores."""
    return {
        (agent, env, seed): {100: score}
        for agent, own in scores.items()
        for seed, score in enumerate(own)
    }


def write_run(
    path, agent, seed, curve, status="finished", error=None, env="E", more=(), **settings
):
    """`more` replaces parts of the record. A point of `curve` is a return, or one with infos."""
    folder, steps = RunFolder(path), 100_000
    config = trimtab.preset(agent).replace(**settings)._fit_to_run(steps)
    record = dict(agent=agent, seed=seed, steps=steps, step=steps, status=status, error=error)
    record |= dict(env={"name": env, "kwargs": {}}, eval_env=None, resumes=[])
    record |= dict(family=config.family, edition=current_edition(agent))
    folder.write_record(record | {"settings": config.to_dict()} | dict(more))
    points = {step: one if isinstance(one, tuple) else (one, {}) for step, one in curve.items()}
    folder.write_evaluations([Evaluation(s, s / 10, (r,), (1,), i) for s, (r, i) in points.items()])
    return folder
