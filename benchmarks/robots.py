"""Hindsight, demonstrations, memory and privileged critics, beside Stable-Baselines3's.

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

from benchmarks import robot_tasks as tasks
from benchmarks.learning import still_to_run

COLUMNS = ("agent", "env", "seed", "step", "return", "wall_time")
# RL Baselines3 Zoo's discount, rate and batch for hindsight on parking-v0, for both libraries.
GOALS = dict(gamma=0.95, batch_size=256, learning_starts=500)
OUR_GOALS = GOALS | dict(hindsight=True, actor_lr=1e-3, critic_lr=1e-3, random_steps=500)
MEMORY = dict(num_envs=16, rollout_length=64, batch_size=256, actor_lr=1e-3, gamma=0.9)


class Peer(NamedTuple):
    library: str
    name: str
    policy: str
    settings: dict
    hindsight: bool = False
    frames: int = 1
    copies: int = 1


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


def _scripted(seed: int, out: str) -> float:
    import trimtab

    played = trimtab.record(tasks.scripted(seed), tasks.Dock, 50, seed, out=out)
    return played.metrics["is_success"]


def _half_trained(seed: int, out: str) -> float:
    """Its logs have its exploration noise. Its score, like every other, has none."""
    import trimtab

    run = trimtab.train("sprint", "HalfCheetah-v5", "100k", seed=seed, eval_every=0, progress=False)
    trimtab.record(run, episodes=200, seed=seed, out=out, sample=True)
    return trimtab.evaluate(run, episodes=20, seed=1_000).mean


WITH_GOALS = {
    "sac, hindsight": ("sac", OUR_GOALS | dict(alpha_lr=1e-3)),
    "frugal, hindsight": ("frugal", OUR_GOALS | dict(batch_size=128)),
    "sb3-sac, hindsight": Peer(
        "stable_baselines3", "SAC", "MultiInputPolicy", GOALS | dict(learning_rate=1e-3), True
    ),
}
TASKS = {
    "positioner": Task(tasks.Positioner, 30_000, 500, WITH_GOALS, 0.9, True, 50),
    "parking": Task(tasks.parking, 100_000, 2_000, WITH_GOALS, 0.9, True, 30, 100),
    "dock": Task(
        tasks.Dock,
        20_000,
        1_000,
        {
            "sac": ("sac", {}),
            "sac, demonstrations": ("sac", dict(demonstrations=True, layer_norm=True)),
            "sac, cloning": ("sac", dict(demonstrations=True, layer_norm=True, cloning=0.4)),
        },
        target=0.9,
        success=True,
        episodes=50,
        data=_scripted,
    ),
    "offline": Task(
        functools.partial(gym.make, "HalfCheetah-v5"),
        100_000,
        20_000,
        {"td3-bc": ("td3-bc", dict(demonstrations=True))},
        data=_half_trained,
    ),
    "blind-pendulum": Task(
        tasks.blind_pendulum,
        15_000,
        3_000,
        {
            "sac": ("sac", dict(random_steps=100, learning_starts=100)),
            "sac, history": ("sac", dict(random_steps=100, learning_starts=100, history=4)),
            "sb3-sac, stacked": Peer("stable_baselines3", "SAC", "MlpPolicy", {}, frames=4),
        },
    ),
    "repeat-first": Task(
        tasks.repeat_first,
        500_000,
        10_240,
        {
            "ppo": ("ppo", MEMORY),
            "ppo, recurrent": ("ppo", MEMORY | dict(recurrent=True)),
            "sb3-recurrent-ppo": Peer(
                "sb3_contrib",
                "RecurrentPPO",
                "MlpLstmPolicy",
                dict(n_steps=64, batch_size=256, learning_rate=1e-3, gamma=0.9)
                | dict(policy_kwargs=dict(lstm_hidden_size=64)),
                copies=16,
            ),
        },
        target=0.95,
    ),
    "noisy-pendulum": Task(
        functools.partial(tasks.NoisyPendulum, False),
        20_000,
        4_000,
        {
            "sac, history": ("sac", dict(history=4)),
            "sac, history, critic_only": ("sac", dict(history=4, critic_only="truth")),
        },
        episodes=50,
    ),
}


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
    env = functools.partial(tasks.NoisyPendulum, True) if "critic_only" in settings else task.env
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
    model.learn(task.steps, lambda *_: scorer.goes_on(model.num_timesteps, policy, make))


def _one(name: str, label: str, seed: int, data: str, launched: float) -> None:
    task = TASKS[name]
    if label == "the data" and task.data:
        print(json.dumps({"step": 0, "return": round(task.data(seed, data), 3), "wall_time": 0}))
    elif isinstance(entrant := task.entrants[label], Peer):
        _theirs(task, entrant, seed, Scorer(task, launched))
    else:
        _ours(task, *entrant, seed, data, Scorer(task, launched))


def _launch(out: Path | None, name: str, label: str, seed: int, data: str) -> None:
    order = json.dumps([name, label, seed, data, time.time()])
    command = [sys.executable, "-m", "benchmarks.robots", "--one", order]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    rows = [json.loads(line) for line in lines.splitlines() if line[:1] == "{"]
    if out:
        with out.open("a") as file:
            known = {"agent": label, "env": name, "seed": seed}
            if not any(isinstance(one, Peer) for one in TASKS[name].entrants.values()):
                known["wall_time"] = ""  # A time says something only beside a peer's.
            csv.DictWriter(file, COLUMNS, lineterminator="\n").writerows(x | known for x in rows)


def summarize(path: Path) -> None:
    last: dict[tuple[str, str], dict[str, dict]] = defaultdict(dict)
    with path.open() as file:
        for row in csv.DictReader(file):
            last[row["env"], row["agent"]][row["seed"]] = row
    print("| Task | Entrant | Last score | Steps | Seconds |\n" + "| --- " * 5 + "|")
    for (name, label), rows in sorted(last.items(), key=lambda x: list(TASKS).index(x[0][0])):
        cells = []
        for column in ("return", "step", "wall_time"):
            if not (values := [float(row[column]) for row in rows.values() if row[column]]):
                cells.append("")
                continue
            form = ".2f" if column == "return" and max(map(abs, values)) <= 1 else ",.0f"
            cells.append(f"{median(values):{form}} ({'; '.join(format(x, form) for x in values)})")
        print(f"| {' | '.join([name, label, *cells])} |")


def main() -> None:
    if sys.argv[1:2] == ["--one"]:
        return _one(*json.loads(sys.argv[2]))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the CSV file; runs already in it are skipped")
    parser.add_argument("--tasks", nargs="*", choices=list(TASKS), default=list(TASKS))
    parser.add_argument("--entrants", nargs="+", help="(default: all of each task's)")
    parser.add_argument("--seeds", nargs="+", type=int, default=[203, 204, 205])
    args = parser.parse_args()
    for name, seed in ((name, seed) for name in args.tasks for seed in args.seeds):
        labels = [one for one in TASKS[name].entrants if one in (args.entrants or [one])]
        runs = still_to_run(args.out, COLUMNS, ((label, name, seed) for label in labels))
        with tempfile.TemporaryDirectory() as data:
            if runs and TASKS[name].data:
                is_new = still_to_run(args.out, COLUMNS, [("the data", name, seed)])
                _launch(args.out if is_new else None, name, "the data", seed, data)
            for label, _, _ in runs:
                _launch(args.out, name, label, seed, data)
    return summarize(args.out)


if __name__ == "__main__":
    main()
