"""What training spends around the update: in the loop, in collecting, at start-up and in `act`.

Whatever is compared takes turns in short windows, so that a machine's drift treats both alike.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable

import gymnasium as gym
import numpy as np

import trimtab
from benchmarks.updates import timer_of
from trimtab.agents.policy import PolicySpec
from trimtab.envs.opening import open_envs
from trimtab.envs.source import resolve
from trimtab.kernels import library
from trimtab.limits import available_cores
from trimtab.training.collector import Collector
from trimtab.training.engine import Engine
from trimtab.training.loop import advance

ENV = "HalfCheetah-v5"
WINDOW = 800  # Steps of collecting: one chunk of `sprint`'s.


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def quartiles(values: object, form: str) -> str:
    low, middle, high = (format(x, form) for x in np.percentile(values, [25, 50, 75]))
    return f"{middle} ({low} to {high})"


def loop_share(agent: str, updates: int, rounds: int) -> None:
    """`train` against the update alone, on the same weights and the same replay."""
    config = trimtab.preset(agent)
    one_core, windows, timer, start = bool(config.chunk_updates), [], None, 0.0

    def compare(event: trimtab.Event) -> None:
        nonlocal timer, start
        whole = (time.perf_counter() - start) / updates
        timer = timer or timer_of(event._controls._engine)
        library.use_cores(spared=available_cores() - 1 if one_core else 0)
        if event.step > 2 * period:
            windows.append((whole, timer(min(updates, 400))))
        library.use_cores()
        if len(windows) == rounds:
            event.stop()
        start = time.perf_counter()

    period = round(updates / config.updates_per_step)
    settings = dict(random_steps=400, learning_starts=200, diagnostics_every=0)
    settings |= dict(eval_every=0, log_every=period, progress=False)
    trimtab.train(config, ENV, 10**8, callback=compare, **settings)
    whole, alone = np.array(windows).T
    rates = 1 / np.median(windows, axis=0)
    print(
        f"{agent}: {rates[0]:,.0f} updates/s in the loop, and {rates[1]:,.0f}"
        f" alone{' on one core' * one_core}. The loop keeps {quartiles(alone / whole, '.0%')}."
    )


def shares(rounds: int) -> None:
    loop_share("td3", 200, rounds)
    loop_share("sac", 200, rounds)
    loop_share("sprint", 2_000, rounds // 3)


def collecting(rounds: int) -> None:
    """With no updates. The bare environments get the same uniformly random actions."""
    for agent in ("sprint", "td3"):
        config = trimtab.preset(agent).replace(learning_starts=10**9, random_steps=10**9)
        with contextlib.closing(open_envs(resolve(ENV), config, config.num_envs, 0)) as envs:
            windows = np.array([*_collect(config, envs, 2 * rounds)])[2:] * 1e6
        bare, stepping, whole = windows.T
        print(f"{config.num_envs} copies: a bare step takes {np.median(bare):.0f} µs.")
        for what, taken in (
            ("Stepping and checking", stepping),
            ("With acting and storing", whole),
        ):
            more = np.median(taken - bare)
            print(f"  {what}: {more:.0f} µs more, or {quartiles(taken / bare - 1, '.0%')}.")


def _collect(config: trimtab.OffPolicyConfig, envs: object, rounds: int) -> object:
    collector, size = Collector(envs, 0, replayable=True), config.num_envs
    engine = Engine(PolicySpec(config, envs.traits.spaces, None, {}), 10**6, None)
    engine.start(0, None)
    rows = np.random.default_rng(0).uniform(-1, 1, (WINDOW // size, size, 6)).astype(np.float32)

    def bare() -> None:
        for actions in rows:
            for env, action in zip(envs.envs, actions, strict=True):
                env.step(action)

    def stepping() -> None:
        for actions in rows:
            collector.advance(actions)

    def whole() -> None:
        end = engine.step + WINDOW
        while engine.step < end:
            advance(engine, collector, end)

    for _ in range(rounds):
        window = []
        for work in (bare, stepping, whole):
            collector.reset()
            window.append(seconds(work) / WINDOW)
            engine.training()  # Nothing runs on into the next window.
        yield window


def start_up(rounds: int) -> None:
    """A whole command of a few updates and one evaluation, from a new process to its exit."""
    for agent, steps in (("td3", 300), ("sprint", 4_000), ("ppo", 2_048)):
        with tempfile.TemporaryDirectory() as folder:
            cold = _command(folder, f"{agent} --steps {steps}")
            pairs = [
                (
                    _command(folder, f"{agent} --steps {steps}"),
                    _command(
                        folder, f"{agent} --steps {steps + 16 * i} --gamma 0.9{i} --actor-lr {i}e-4"
                    ),
                )
                for i in range(1, 1 + rounds // 6)
            ]
        same, other = np.array(pairs).T
        print(
            f"{agent}: {cold:.1f} s with an empty cache, {np.median(same):.1f} s repeated, and "
            f"{quartiles(other / same, '.2f')} times that with other steps, rates and γ."
        )


def _command(folder: str, words: str) -> float:
    agent, *flags = f"{words} --eval-episodes 1 --eval-every 1M --quiet --overwrite".split()
    command = [
        sys.executable,
        "-m",
        "trimtab",
        "train",
        agent,
        ENV,
        *flags,
        "--out",
        f"{folder}/run",
    ]
    variables = os.environ | {"XDG_CACHE_HOME": folder}
    return seconds(lambda: subprocess.run(command, env=variables, check=True, capture_output=True))


def latency(rounds: int, hertz: int = 200) -> None:
    """`sac` at a fixed control rate, with more updates due than one core can do, and with none."""
    warnings.filterwarnings("ignore", "Updates are slower than steps")
    env = gym.make(ENV)
    spaces = env.observation_space, env.action_space
    settings = dict(chunk_updates=40, updates_per_step=2, random_steps=0, realtime=True)
    learners = [trimtab.Learner("sac", *spaces, learning_starts=n, **settings) for n in (10**9, 0)]
    acting, observing = [[], []], [[], []]
    for _ in range(rounds // 3):
        for i, learner in enumerate(learners):
            (observation, _), tick = env.reset(), time.perf_counter()
            for _ in range(400):
                time.sleep(max(0, (tick := tick + 1 / hertz) - time.perf_counter()))
                asked = time.perf_counter()
                action = learner.act(observation)
                acting[i].append(time.perf_counter() - asked)
                following, reward, *_ = env.step(action)
                asked = time.perf_counter()
                learner.observe(observation, action, reward, following, False, False)
                observing[i].append(time.perf_counter() - asked)
                observation = following
            learner._engine.settle()
    idle, busy = (np.percentile(times, [50, 99]) * 1e6 for times in acting)
    print(
        f"act at {hertz} Hz, median and 99th percentile: {idle[0]:.0f} and {idle[1]:.0f} µs idle; "
        f"{busy[0]:.0f} and {busy[1]:.0f} µs beside updates, or {busy[1] / idle[0]:.2f} times the "
        f"idle median. observe: {np.percentile(observing[1], 99) * 1e6:.0f} µs at the 99th."
    )


PARTS = {"shares": shares, "collecting": collecting, "start-up": start_up, "latency": latency}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=30)
    args = parser.parse_args()
    for name in args.only:
        PARTS[name](args.rounds)


if __name__ == "__main__":
    main()
