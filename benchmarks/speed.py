"""Trimtab, Stable-Baselines3 and SBX on HalfCheetah-v5, one after another on the same cores.

Contenders take turns in short windows, so that a machine whose speed drifts treats all alike.
"""

import argparse
import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from statistics import median

import trimtab

NAMES = {"trimtab": "Trimtab", "sb3": "Stable-Baselines3", "sbx": "SBX"}


class Contender:
    def __init__(
        self, kind: str, agent: str, updates: int, option: int, environment: dict[str, str]
    ):
        self.kind, self.option, self.rates = kind, option, []
        command = [
            sys.executable,
            "-m",
            "benchmarks.contenders",
            kind,
            agent,
            str(updates),
            str(option),
        ]
        start = time.perf_counter()
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | environment,
        )
        self._read()
        self.start_up = time.perf_counter() - start

    def _read(self) -> float:
        for line in self._process.stdout:
            if line.startswith("{"):
                result = json.loads(line)
                self.peak_bytes = result["peak_bytes"]
                return result["rate"]
        raise RuntimeError(f"{self.kind} ended early")

    def work(self) -> None:
        time.sleep(0.2)  # Lets the previous contender's threads stop spinning.
        print(file=self._process.stdin, flush=True)
        self.rates.append(self._read())

    def close(self) -> None:
        self._process.communicate()


def product_flops(
    config: trimtab.OffPolicyConfig, observations: int = 17, actions: int = 6
) -> float:
    """Floating-point operations in the matrix products of a mean update."""

    def passes(*widths: int) -> tuple[int, int]:
        """A forward pass, and one with gradients for the weights."""
        forward = 2 * config.batch_size * sum(a * b for a, b in itertools.pairwise(widths))
        return forward, 3 * forward - 2 * config.batch_size * widths[0] * widths[1]

    outputs = actions * (2 if config.policy == "gaussian" else 1)
    actor, actor_trained = passes(observations, *(config.actor_hidden or config.hidden), outputs)
    critic, critic_trained = passes(observations + actions, *config.hidden, 1)
    ascended = config.critics if config.actor_ascends == "min" else 1
    delayed = actor_trained + 2 * critic * ascended
    return actor + config.critics * (critic + critic_trained) + delayed / config.delay


def measure(agent: str, args: argparse.Namespace) -> None:
    with contextlib.ExitStack() as stack:
        cache = {"XDG_CACHE_HOME": stack.enter_context(tempfile.TemporaryDirectory())}

        def start(kind: str, updates: int, option: int, **environment: str) -> Contender:
            contender = Contender(kind, agent, updates, option, cache | environment)
            return stack.enter_context(contextlib.closing(contender))

        cold = Contender("trimtab", agent, args.updates, args.workers, cache)
        cold.close()
        ours, alone = start("trimtab", args.updates, args.workers), start("update", args.updates, 0)
        # PJRT_NPROC sizes the thread pool of JAX's CPU backend.
        peers = [
            start(peer, args.peer_updates, threads, PJRT_NPROC=str(threads))
            for peer in args.peers
            for threads in args.threads
        ]
        ceilings = [start(library, 0, 0) for library in ("numpy", "jax")]
        for _ in range(args.rounds):
            for contender in (ours, alone, *peers, *ceilings):
                contender.work()

    config, rate = trimtab.preset(agent), median(ours.rates)
    print(f"\n{agent}: medians of {args.rounds} windows, with the range in brackets\n")
    print("| Library | Threads | Updates/s | Trimtab's ratio | Start-up | Peak memory |")
    print("| --- | --- | --- | --- | --- | --- |")
    for kind in ("trimtab", *args.peers):
        tried = [contender for contender in (ours, *peers) if contender.kind == kind]
        best = max(tried, key=lambda contender: median(contender.rates))
        print(
            f"| {NAMES[kind]} | {'all' if best is ours else best.option} "
            f"| {median(best.rates):,.0f} ({min(best.rates):,.0f} to {max(best.rates):,.0f}) "
            f"| {rate / median(best.rates):.2f}× | {min(one.start_up for one in tried):.1f} s "
            f"| {best.peak_bytes / 1e6:,.0f} MB |"
        )
    flops, ceiling = rate * product_flops(config), max(max(one.rates) for one in ceilings)
    print(f"\nSteps per second: {rate / config.updates_per_step:,.0f}.")
    print(f"Compilation, with an empty cache: {cold.start_up - ours.start_up:.1f} s more start-up.")
    print(
        f"The update alone: {median(alone.rates):,.0f}/s. The loop keeps "
        f"{rate / median(alone.rates):.0%} of it."
    )
    print(
        f"Matrix products: {flops / 1e9:,.0f} GFLOP/s, {flops / ceiling:.0%} of the best seen, "
        f"{ceiling / 1e9:,.0f}."
    )


def main() -> None:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--agents",
        nargs="+",
        choices=("td3", "sac", "sprint"),
        default=["td3", "sac"],
        help="sprint is set against the peers' SAC",
    )
    parser.add_argument("--peers", nargs="*", choices=("sb3", "sbx"), default=["sb3", "sbx"])
    parser.add_argument(
        "--threads",
        nargs="+",
        type=int,
        default=sorted({1, min(4, cores), cores}),
        help="to try for each peer",
    )
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--updates", type=int, default=500, help="in one of Trimtab's windows")
    parser.add_argument("--peer-updates", type=int, default=150, help="in one of a peer's windows")
    parser.add_argument("--workers", type=int, default=0, help="Trimtab's num_workers")
    args = parser.parse_args()
    for agent in args.agents:
        measure(agent, args)


if __name__ == "__main__":
    main()
