"""Resident memory of `td3` on HalfCheetah-v5 while a buffer of a million steps fills and wraps.

Environments run 16 at a time and updates are rare, so that this takes minutes. Evaluation,
diagnostics and checkpoints are on.
"""

import resource
import tempfile

import psutil

import trimtab


def report(event: trimtab.Event) -> None:
    print(f"| {event.step:,} | {psutil.Process().memory_info().rss / 1e6:,.0f} MB |", flush=True)


def main() -> None:
    print("| Step | Resident |\n| --- | --- |")
    periods = dict.fromkeys(("log_every", "eval_every", "diagnostics_every"), 200_000)
    with tempfile.TemporaryDirectory() as out:
        settings = dict(num_envs=16, updates_per_step=0.002, **periods)
        trimtab.train(
            "td3", "HalfCheetah-v5", "1.6M", out=out, callback=report, progress=False, **settings
        )
    print(f"Peak: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6:,.0f} MB")


if __name__ == "__main__":
    main()
