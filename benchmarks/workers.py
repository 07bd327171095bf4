"""The steps per second of a slow environment in workers on Ray, against one copy without.

It starts the tests' cluster of two nodes, in a network namespace that has nothing but loopback.
"""

import argparse
import os
import subprocess
import sys
import time

import gymnasium as gym

import trimtab
from tests.studies.test_cluster import ISOLATED, cluster, is_isolated

ROUNDS = 250  # Steps of each copy. The first fifth, which compiles, is not timed.


def sleepy() -> gym.Env:
    """Pendulum, whose episodes last 200 steps, with a sleep of 20 ms in each."""
    return gym.wrappers.TransformReward(gym.make("Pendulum-v1"), lambda x: time.sleep(0.02) or x)


def rate(copies: int, **placement: object) -> float:
    marks, steps = [], ROUNDS * copies
    trimtab.train(
        "ppo",
        sleepy,
        steps,
        num_envs=copies,
        rollout_length=ROUNDS // 10,
        eval_every=0,
        log_every=steps // 5,
        progress=False,
        callback=lambda event: marks.append((event.step, time.perf_counter())),
        **placement,
    )
    (first, begun), *_, (last, ended) = marks
    return (last - first) / (ended - begun)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=16)
    args = parser.parse_args()
    if not is_isolated():
        sys.exit(subprocess.call([*ISOLATED, sys.executable, "-m", __spec__.name, *sys.argv[1:]]))
    with cluster() as (address, _, variables):
        os.environ |= variables
        one = rate(1)
        many = rate(args.workers, num_workers=args.workers, ray=address)
    print(f"One copy: {one:.1f} steps/s. {args.workers} workers: {many:.0f}, or {many / one:.1f}×.")


if __name__ == "__main__":
    main()
