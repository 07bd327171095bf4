"""Trains Trimtab's agents and Stable-Baselines3's on the same tasks, for `robots` and `discrete`.

Each run is a new process. Its clock includes start-up and leaves out evaluations, which play the
same episodes for every entrant. A run with a target ends at the first evaluation that meets it.
"""

import argparse
import csv
import functools
import importlib
import json
import math
import subprocess
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import gymnasium as gym

from benchmarks.learning import still_to_run

COLUMNS = ("agent", "env", "seed", "step", "return", "wall_time")


class Peer(NamedTuple):
    library: str
    name: str
    policy: str
    settings: dict
    hindsight: bool = False
    frames: int = 1
    copies: int = 1
    steps: int | None = None  # Where it stops short of the task's budget, to save time.


class Task(NamedTuple):
    env: Callable[[], gym.Env]
    steps: int
    every: int
    entrants: dict[str, Any]  # A `Peer`, or a preset with its settings.
    target: float | None = None
    success: bool = False  # Whether the score is the share of successes, and not the return.
    episodes: int = 20
    max_steps: int | None = None  # Of an evaluation episode.
    data: Callable[[int, str], float] | None = None  # Records demonstrations, and scores them.
    revealing: Callable[[], gym.Env] | None = None  # For training with `critic_only`.


class Scorer:
    def __init__(self, task: Task, launched: float):
        self.task, self.launched, self.next = task, launched, task.every

    def goes_on(self, step: int, policy: Callable[[], Any], env: Any) -> bool:
        if step < min(self.next, self.task.steps):
            return True
        used, task = time.time() - self.launched, self.task
        import trimtab

        with warnings.catch_warnings(action="ignore"):  # Of episodes that are cut off.
            played = trimtab.evaluate(policy(), env, task.episodes, 1_000, max_steps=task.max_steps)
        score = played.metrics["is_success"] if task.success else played.mean
        print(json.dumps({"step": step, "return": round(score, 3), "wall_time": round(used, 1)}))
        self.launched, self.next = time.time() - used, self.next + task.every
        return step < task.steps and (task.target is None or score < task.target)


def _ours(task: Task, agent: str, settings: dict, seed: int, data: str, scorer: Scorer) -> None:
    import trimtab

    def score(event: trimtab.Event) -> None:
        if not scorer.goes_on(event.step, lambda: event.policy, task.env):
            event.stop()

    settings |= {"demonstrations": data} if "demonstrations" in settings else {}
    env = task.revealing if "critic_only" in settings else task.env
    settings |= dict(eval_every=0, log_every=math.gcd(task.every, task.steps), progress=False)
    trimtab.train(agent, env, task.steps, seed=seed, callback=score, **settings)


class _Predictor:
    """One of Stable-Baselines3's models as a controller."""

    def __init__(self, model: Any):
        self.model = model

    def reset(self) -> None:
        self.state = None

    def __call__(self, observation: Any) -> Any:
        action, self.state = self.model.predict(observation, self.state, deterministic=True)
        return action


def _theirs(task: Task, peer: Peer, seed: int, scorer: Scorer) -> None:
    from stable_baselines3 import HerReplayBuffer
    from stable_baselines3.common.env_util import make_vec_env

    def make() -> gym.Env:
        stacked = gym.wrappers.FrameStackObservation
        return stacked(task.env(), peer.frames) if peer.frames > 1 else task.env()

    settings = peer.settings | ({"replay_buffer_class": HerReplayBuffer} if peer.hindsight else {})
    kind = getattr(importlib.import_module(peer.library), peer.name)
    model = kind(peer.policy, make_vec_env(make, peer.copies, seed), seed=seed, **settings)
    policy = functools.partial(_Predictor, model)
    steps = peer.steps or task.steps
    model.learn(steps, lambda *_: scorer.goes_on(model.num_timesteps, policy, make))


def _one(task: Task, label: str, seed: int, data: str, launched: float) -> None:
    if label == "the data" and task.data:
        print(json.dumps({"step": 0, "return": round(task.data(seed, data), 3), "wall_time": 0}))
    elif isinstance(entrant := task.entrants[label], Peer):
        _theirs(task, entrant, seed, Scorer(task, launched))
    else:
        _ours(task, *entrant, seed, data, Scorer(task, launched))


def _launch(module: str, name: str, label: str, seed: int, data: str) -> list[dict]:
    order = json.dumps([name, label, seed, data, time.time()])
    command = [sys.executable, "-m", module, "--one", order]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    known = {"agent": label, "env": name, "seed": seed}
    return [json.loads(line) | known for line in lines.splitlines() if line[:1] == "{"]


def _append(path: Path, task: Task, rows: list[dict]) -> None:
    timed = any(isinstance(one, Peer) for one in task.entrants.values())
    with path.open("a") as file:  # A time says something only beside a peer's.
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writerows(row if timed else row | {"wall_time": ""} for row in rows)


def summarize(path: Path, names: list[str]) -> None:
    last: dict[tuple[str, str], dict[str, dict]] = defaultdict(dict)
    with path.open() as file:
        for row in csv.DictReader(file):
            last[row["env"], row["agent"]][row["seed"]] = row
    print("| Task | Entrant | Last score | Steps | Seconds |\n" + "| --- " * 5 + "|")
    for (name, label), rows in sorted(last.items(), key=lambda x: names.index(x[0][0])):
        cells = []
        for column in ("return", "step", "wall_time"):
            if not (values := [float(row[column]) for row in rows.values() if row[column]]):
                cells.append("")
                continue
            form = ".2f" if column == "return" and max(map(abs, values)) <= 1 else ",.0f"
            cells.append(f"{median(values):{form}} ({'; '.join(format(x, form) for x in values)})")
        print(f"| {' | '.join([name, label, *cells])} |")


def main(module: str, description: str, tasks: dict[str, Task]) -> None:
    if sys.argv[1:2] == ["--one"]:
        name, *order = json.loads(sys.argv[2])
        return _one(tasks[name], *order)
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("out", type=Path, help="the CSV file; runs already in it are skipped")
    parser.add_argument("--tasks", nargs="*", choices=list(tasks), default=list(tasks))
    parser.add_argument("--entrants", nargs="+", help="(default: all of each task's)")
    parser.add_argument("--seeds", nargs="+", type=int, default=[203, 204, 205])
    args = parser.parse_args()
    for name, seed in ((name, seed) for name in args.tasks for seed in args.seeds):
        task = tasks[name]
        labels = [one for one in task.entrants if one in (args.entrants or [one])]
        runs = still_to_run(args.out, COLUMNS, ((label, name, seed) for label in labels))
        with tempfile.TemporaryDirectory() as data:
            if runs and task.data:
                rows = _launch(module, name, "the data", seed, data)
                if still_to_run(args.out, COLUMNS, [("the data", name, seed)]):
                    _append(args.out, task, rows)
            for label, _, _ in runs:
                _append(args.out, task, _launch(module, name, label, seed, data))
    return summarize(args.out, list(tasks))
