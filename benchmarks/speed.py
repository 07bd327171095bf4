"""Trimtab, Stable-Baselines3 and SBX, one after another on the same cores with the same settings.

Contenders take turns in short windows, so that a machine whose speed drifts treats all alike.
"""

import argparse
import contextlib
import itertools
import tempfile
from statistics import median

import trimtab
from benchmarks.windows import Contender
from trimtab.limits import available_cores

NAMES = {
    "trimtab": "Trimtab",
    "sb3": "Stable-Baselines3",
    "sb3-processes": "Stable-Baselines3, a process per game",
    "sbx": "SBX",
}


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


def print_table(agent: str, unit: str, ours: Contender, peers: list[Contender]) -> None:
    print(f"\n{agent}: medians of {len(ours.rates)} windows, with the range in brackets\n")
    print(f"| Library | Threads | {unit}/s | Trimtab's ratio | Start-up | Peak memory |")
    print("| --- | --- | --- | --- | --- | --- |")
    for kind, group in itertools.groupby((ours, *peers), lambda contender: contender.kind):
        tried = list(group)
        best = max(tried, key=lambda contender: median(contender.rates))
        print(
            f"| {NAMES[kind]} | {'all' if best is ours else best.option} "
            f"| {median(best.rates):,.0f} ({min(best.rates):,.0f} to {max(best.rates):,.0f}) "
            f"| {median(ours.rates) / median(best.rates):.2f}× "
            f"| {min(one.start_up for one in tried):.1f} s | {best.peak_bytes / 1e6:,.0f} MB |"
        )


def measure(agent: str, args: argparse.Namespace) -> None:
    config, kinds = trimtab.preset(agent), args.peers
    off_policy = config.family == "off-policy"
    size, peer_size = (args.updates, args.peer_updates) if off_policy else (args.steps,) * 2
    if agent in ("paac-nips", "ga3c"):  # SBX has no A2C.
        kinds = ["sb3", "sb3-processes"] if "sb3" in kinds else []
    with contextlib.ExitStack() as stack:
        cache = {"XDG_CACHE_HOME": stack.enter_context(tempfile.TemporaryDirectory())}

        def start(kind: str, size: int, option: int, **variables: str) -> Contender:
            module = config.family.replace("-", "_")
            contender = Contender(module, kind, agent, size, option, cache | variables)
            return stack.enter_context(contextlib.closing(contender))

        cold = start("trimtab", size, args.workers)
        ours = start("trimtab", size, args.workers)
        # PJRT_NPROC sizes the thread pool of JAX's CPU backend.
        peers = [
            start(kind, peer_size, threads, PJRT_NPROC=str(threads))
            for kind in kinds
            for threads in args.threads
        ]
        limits = [start(kind, size, 0) for kind in ("numpy", "jax") if off_policy]
        for _ in range(args.rounds):
            for contender in (ours, *peers, *limits):
                contender.work()

    print_table(agent, "Updates" if off_policy else "Steps", ours, peers)
    print(
        f"\nCompilation, with an empty cache: {cold.start_up - ours.start_up:.1f} s more start-up."
    )
    if off_policy:
        print_shares(config, median(ours.rates), *limits)


def print_shares(config: trimtab.OffPolicyConfig, rate: float, *ceilings: Contender) -> None:
    flops, ceiling = rate * product_flops(config), max(max(one.rates) for one in ceilings)
    print(f"Steps per second: {rate / config.updates_per_step:,.0f}.")
    print(
        f"Matrix products: {flops / 1e9:,.0f} GFLOP/s, {flops / ceiling:.0%} of the best seen, "
        f"{ceiling / 1e9:,.0f}."
    )


def main() -> None:
    cores = available_cores()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--agents",
        nargs="+",
        choices=("td3", "sac", "sprint", "ppo", "paac-nips", "ga3c"),
        default=["td3", "sac", "ppo", "paac-nips"],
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
    parser.add_argument("--steps", type=int, default=4096, help="in an on-policy window")
    parser.add_argument("--workers", type=int, default=0, help="off-policy: Trimtab's num_workers")
    args = parser.parse_args()
    for agent in args.agents:
        measure(agent, args)


if __name__ == "__main__":
    main()
