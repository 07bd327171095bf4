"""Checks both families on the device that JAX picks: `make gpu-check`.

Each check has a process of its own, so one that fails leaves the others to run. Then 16 seeds are
timed, with nothing else running. On a CPU there are fewer checks, and the timing is shorter.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from safetensors.numpy import load_file

import trimtab
from benchmarks.seeds import throughput
from benchmarks.windows import Contender
from trimtab.gpus import find_gpus
from trimtab.limits import available_cores

QUIET = dict(progress=False, eval_episodes=5)
EARLY = dict(learning_starts=200, random_steps=200)
PICTURES = "benchmarks.gpu_check:pictures"


def pictures() -> gym.Env:
    """Pendulum's three numbers as the colour of an image, which needs no renderer."""
    space = gym.spaces.Box(0, 255, (16, 16, 3), np.uint8)
    return gym.wrappers.TransformObservation(
        gym.make("Pendulum-v1"),
        lambda x: np.full(space.shape, 128 + 15 * x).astype(np.uint8),
        space,
    )


def _difference(first: Path, second: Path) -> float:
    """The largest between any two weights of two runs."""
    one, other = (load_file(run / "policy.safetensors") for run in (first, second))
    return max(float(np.abs(one[name] - other[name]).max(initial=0)) for name in one)


def learns(agent: str, env: str, steps: int, mark: float, out: Path) -> str:
    run = trimtab.train(agent, env, steps, seed=100, out=out, **QUIET)
    best = max(evaluation.mean for evaluation in run.evaluations)
    assert best > mark, f"its best return is {best:,.0f}, and the mark is {mark:,.0f}"
    return f"return {best:,.0f} on {env} within {steps:,} steps"


def resumes(agent: str, env: str, steps: int, settings: dict, out: Path) -> str:
    """The second run repeats the first, but for a stop half way and a new process."""
    train = partial(trimtab.train, agent, env, steps, eval_every=0, **QUIET, **settings)
    train(out=out / "whole")
    train(out=out / "halves", callback=lambda event: event.step >= steps / 2 and event.stop())
    _command(f"resume {out}/halves", XDG_CACHE_HOME=str(out / "cache"))
    difference = _difference(out / "whole", out / "halves")
    assert difference == 0, f"the weights differ by up to {difference:.1e}"
    return "the same bits as an unbroken run"


def agrees(agent: str, flags: str, out: Path) -> str:
    """A few updates on this device and on the CPU, and then a resume on the other one."""
    words = f"train {agent} Pendulum-v1 --eval-every 0 {flags} --out {out}"
    _command(f"{words}/device")
    _command(f"{words}/cpu", JAX_PLATFORMS="cpu")
    difference = _difference(out / "device", out / "cpu")
    assert difference < 1e-3, f"the weights differ by up to {difference:.1e}"
    _command(f"resume {out}/device --steps 400", JAX_PLATFORMS="cpu")
    _command(f"resume {out}/cpu --steps 400")
    return f"weights within {difference:.0e} of the CPU's"


def groups(agent: str, seeds: int, flags: str, out: Path) -> str:
    words = f"train {agent} Pendulum-v1 --seeds {seeds} --vmap {seeds} {flags} --out {out} --steps"
    _command(f"{words} 400")
    _command(f"{words} 800")
    records = [json.loads(path.read_text()) for path in out.glob("*/run.json")]
    done = [one["step"] >= 800 and one["seed_group"] == list(range(seeds)) for one in records]
    assert done == [True] * seeds, f"{sum(done)} of {seeds} seeds finished in their group"
    return f"{seeds} seeds trained and were extended, on {records[0]['device']}"


def device_alone(out: Path) -> str:
    """JAX_PLATFORMS may leave the CPU out, although policies act on it."""
    import jax

    platform = {"gpu": "cuda"}.get(jax.default_backend(), jax.default_backend())
    _command(f"train sprint Pendulum-v1 --steps 2k --out {out}", JAX_PLATFORMS=platform)
    _command(f"eval {out} --episodes 1", JAX_PLATFORMS=platform)
    return f"trained and evaluated with JAX_PLATFORMS={platform}"


def speed(out: Path) -> str:
    """`td3` on HalfCheetah, with `benchmarks.speed`'s Stable-Baselines3, which takes a GPU too."""
    steps, flags = 4_000 if find_gpus() else 600, ["--vmap", "16"]
    rates = {"step by step": throughput(16, steps, flags)}
    rates["in chunks of 50"] = throughput(16, steps, [*flags, "--chunk-updates", "50"])
    said = ", ".join(f"{rate:,.0f} steps/s {how}" for how, rate in rates.items())
    if not importlib.util.find_spec("stable_baselines3"):
        return f"16 seeds make {said}. Stable-Baselines3 is not installed"
    with contextlib.closing(Contender("off_policy", "sb3", "td3", 300, 1, {})) as peer:
        for _ in range(3):
            peer.work()
    theirs = float(np.median(peer.rates))
    ratios = " and ".join(f"{rate / theirs:.1f}" for rate in rates.values())
    return f"16 seeds make {said}: {ratios} times the {theirs:,.0f} of one Stable-Baselines3"


def _command(words: str, **variables: str) -> None:
    command = [sys.executable, "-m", "trimtab", *words.split()]
    ran = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert ran.returncode == 0, f"trimtab {words}: {ran.stderr[-1500:]}"


CHECKS = {
    "td3 learns": partial(learns, "td3", "Pendulum-v1", 8_000, -400),
    "sac learns": partial(learns, "sac", "Pendulum-v1", 6_000, -400),
    "sprint learns": partial(learns, "sprint", "HalfCheetah-v5", 100_000, 1_500),
    "ppo learns": partial(learns, "ppo", "CartPole-v1", 25_000, 200),
    "trpo learns": partial(learns, "trpo", "CartPole-v1", 25_000, 200),
    "acktr learns": partial(learns, "acktr", "CartPole-v1", 40_000, 100),
    "paac learns": partial(learns, "paac", "CartPole-v1", 100_000, 200),
    "sac resumes": partial(resumes, "sac", "Pendulum-v1", 1_000, EARLY),
    "sprint resumes": partial(resumes, "sprint", "HalfCheetah-v5", 8_000, {}),
    "ppo resumes": partial(resumes, "ppo", "CartPole-v1", 5_000, {}),
    "convolutions resume": partial(resumes, "ddpg-paper", PICTURES, 600, EARLY),
    "td3 agrees": partial(agrees, "td3", "--steps 210 --learning-starts 200"),
    "ppo agrees": partial(agrees, "ppo", "--steps 128 --rollout-length 128 --epochs 2"),
    "no CPU platform": device_alone,
    "td3 groups": partial(groups, "td3", 16, "--eval-every 0"),
    "ppo groups": partial(groups, "ppo", 4, "--eval-episodes 2"),
    "speed": speed,
}
ON_A_CPU = ["td3 learns", "sprint learns", "ppo learns", "sac resumes", "ppo resumes"]
ON_A_CPU += ["td3 groups", "ppo groups", "speed"]


def _run(name: str) -> bool:
    start = time.perf_counter()
    command = [sys.executable, "-m", "benchmarks.gpu_check", "--here", name]
    ran = subprocess.run(command, capture_output=True, text=True)
    said = f"FAILED\n{ran.stderr[-2000:]}" if ran.returncode else ran.stdout.strip()
    print(f"{name} ({time.perf_counter() - start:.0f} s): {said}", flush=True)
    return ran.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CHECKS, metavar="NAME")
    parser.add_argument("--here", choices=CHECKS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.here:
        with tempfile.TemporaryDirectory() as out:
            print(CHECKS[args.here](Path(out, "run")))
        return
    names = args.only or (list(CHECKS) if find_gpus() else ON_A_CPU)
    print("JAX finds a GPU." if find_gpus() else "JAX finds no GPU, so this is the CPU's check.")
    with ThreadPoolExecutor(max(1, available_cores() // 2)) as pool:
        passed = list(pool.map(_run, [name for name in names if name != "speed"]))
    passed += [_run("speed")] if "speed" in names else []
    print(f"{sum(passed)} passed, {len(passed) - sum(passed)} failed")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
