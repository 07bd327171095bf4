"""A search from a deliberately poor start, and what starting a trial costs."""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path
from statistics import median

import trimtab
from trimtab.limits import allowed_cores

POOR = {"actor_lr": 1e-6, "critic_lr": 1e-6, "gamma": 0.5}


def start_up(agent: str, steps: int, trials: int = 10) -> None:
    """From one trial's end to the next one's, less the same training in a warm process."""
    os.sched_setaffinity(0, allowed_cores()[:1])
    with tempfile.TemporaryDirectory() as out:
        given = dict(agent=agent, env="Pendulum-v1", steps=steps, progress=False)
        trimtab.tune(out=out, trials=trials, finalists=1, seeds=2, stop_early=False, **given)
        records = [Path(out, f"trials/trial-{number}/run.json") for number in range(trials)]
        ends, costs = [record.stat().st_mtime for record in records], []
        for number, record in enumerate(records):
            run, begun = json.loads(record.read_text()), time.perf_counter()
            trimtab.train(**given, seed=run["seed"], **run["settings"])
            costs.append(ends[number] - ends[number - 1] - (time.perf_counter() - begun))
    later = costs[1:]  # The first of each had to compile.
    print(f"A trial takes {median(later):.2f} s beyond its training, at most {max(later):.2f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", nargs="?", help="the search's folder; without it, time the start-up")
    parser.add_argument("--agent", default="sprint")
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=210)
    args = parser.parse_args()
    if args.out is None:
        return start_up(args.agent, args.steps)
    given = dict(agent=args.agent, env="Pendulum-v1", steps=args.steps, seed=args.seed)
    print(trimtab.tune({"settings": POOR}, args.out, trials=40, **given))


if __name__ == "__main__":
    main()
