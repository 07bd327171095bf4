"""The time and the size of a report on many runs with simulated curves."""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import trimtab
from trimtab.runs.folder import RunFolder
from trimtab.runs.tensorboard import EventFile
from trimtab.types import Evaluation

AGENTS = ("td3", "sac", "ddpg", "svg0", "sprint")
INFOS = ("is_success", "speed", "torque", "crashed")
LEARNED = ("critic_loss", "actor_loss", "q", "entropy", "alpha", "updates")
LOGGED = ["train/length", "train/info/is_success", "time/steps_per_second"]
LOGGED += [f"learner/{name}" for name in LEARNED]
EVALUATED = ["eval/value", "eval/discounted_return", "eval/at_bounds"]
LOGS_PER_EVALUATION = 5
STEPS = np.arange(1, 201) * 5_000


def evaluation(
    step: int, seconds: float, score: float, generator: np.random.Generator
) -> Evaluation:
    usual = dict(zip(INFOS, generator.random(len(INFOS)).tolist(), strict=True))
    others = {f"{key}:{how}": usual[key] for key in INFOS[1:] for how in ("last", "sum", "max")}
    return Evaluation(step, seconds, (score,), (1000,), usual, others)


def write_log(folder: RunFolder, returns: np.ndarray, generator: np.random.Generator) -> None:
    events, noise = EventFile(folder.tensorboard, 0), generator.random((len(returns), 12)).tolist()
    for row, (score, values) in enumerate(zip(returns.tolist(), noise, strict=True), 1):
        tags = LOGGED + EVALUATED * (row % LOGS_PER_EVALUATION == 0)
        logged = {"train/return": score} | dict(zip(tags, values, strict=False))
        events.scalars(row * int(STEPS[0]) // LOGS_PER_EVALUATION, logged)
    events.close()


def write_runs(root: Path, envs: int, seeds: int) -> None:
    generator = np.random.default_rng(0)
    for (rank, agent), env, seed in itertools.product(enumerate(AGENTS), range(envs), range(seeds)):
        folder = RunFolder(root / f"{agent}/{env}/seed-{seed}")
        record = dict(
            agent=agent, seed=seed, steps=10**6, step=10**6, status="finished", resumes=[]
        )
        record |= dict(env={"name": f"Task{env}-v0", "kwargs": {}}, eval_env=None)
        folder.write_record(record | {"settings": trimtab.preset(agent).to_dict()})
        top, pace = generator.normal(3000 + 200 * rank, 300), generator.uniform(150, 250)
        returns = top * (1 - np.exp(-STEPS / 2e5)) + generator.normal(0, 150, len(STEPS))
        points = zip(STEPS.tolist(), returns.tolist(), strict=True)
        folder.write_evaluations([evaluation(s, s / pace, r, generator) for s, r in points])
        write_log(folder, np.repeat(returns, LOGS_PER_EVALUATION), generator)
        noise = generator.random((len(STEPS[1::2]), 2)).tolist()
        folder.write_diagnostics(
            [
                {"step": step, "policy_sigma": sigma, "smoothing_gap": -gap}
                for step, (sigma, gap) in zip(STEPS[1::2].tolist(), noise, strict=True)
            ]
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", type=int, default=10)
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_runs(Path(folder), args.envs, args.seeds)
        page, start = Path(folder, "report.html"), time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "trimtab", "report", folder, "--out", page], check=True
        )
        seconds, runs = time.perf_counter() - start, len(AGENTS) * args.envs * args.seeds
        print(f"{runs} runs: {seconds:.1f} s, {page.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
