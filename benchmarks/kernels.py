"""The update alone on the native kernels, as a ratio to XLA, and the dense path's throughput.

The paths take turns in short windows, each from the same checkpoint, so that a machine whose speed
drifts treats them alike. A ratio is the median over rounds, with the quartiles in brackets.
"""

import argparse
import multiprocessing
import os
import platform
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import trimtab
from trimtab.config.presets import PRESETS
from trimtab.kernels import library
from trimtab.limits import allowed_cores
from trimtab.text import as_file_name

CHEETAH = "HalfCheetah-v5"
# XLA's other way to do the products. Which one is faster depends on the processor.
FUSED = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_DOT"}
WINDOW = 0.05  # Seconds.


class Case(NamedTuple):
    agent: str
    env: str = CHEETAH
    updates: int = 0

    def __str__(self) -> str:
        return f"{self.agent} on {self.env} after {self.updates:,} updates"


def _setting(agent: str, name: str) -> Any:
    return getattr(trimtab.preset(agent), name, None)


def _untrained(agent: str) -> Case:
    """The preset on a task of the kind that it is for."""
    if agent.endswith(("-nips", "-nature")):
        return Case(agent, "ALE/Pong-v5")
    return Case(agent, "LunarLander-v3" if _setting(agent, "policy") == "greedy" else CHEETAH)


_MAIN = [Case(name) for name in ("sprint", "td3", "sac", "td3-paper")]
SUITES = {
    "trained": [case._replace(updates=20_000) for case in _MAIN],
    # An offline preset cannot start without a dataset.
    "untrained": [_untrained(agent) for agent in PRESETS if not _setting(agent, "offline")],
    "humanoid": [case._replace(env="Humanoid-v5") for case in (*_MAIN, Case("ppo"))],
}


def _in_turns(timers: list[Callable[[int], float]], rounds: int) -> np.ndarray:
    """Seconds [rounds, timers]. Windows are even, so that a delayed update gets its share."""
    sizes = [2 * max(1, round(WINDOW / 2 / timer(2))) for timer in timers]
    seconds = np.zeros((rounds, len(timers)))
    for row, column in np.ndindex(seconds.shape):
        time.sleep(0.005)  # Lets the previous path's threads stop spinning.
        seconds[row, column] = timers[column](sizes[column])
    return seconds


def _train(case: Case, run: Path) -> None:
    from benchmarks import updates

    config = trimtab.preset(case.agent)
    updates.train(config, case.env, case.updates, run)


def _compare(run: Path, rounds: int, fused: bool) -> str:
    from benchmarks import updates

    timers = [updates.timer(run, "native"), updates.timer(run, "xla")]
    timers += [updates.timer(run, "xla", **FUSED)] if fused else []
    native, *xla = _in_turns(timers, rounds).T
    low, middle, high = np.percentile(min(xla, key=np.median) / native, [25, 50, 75])
    return f"{middle:.2f}× ({low:.2f} to {high:.2f}), {1e3 * np.median(native):.2f} ms"


def _throughput(rounds: int) -> str:
    """A 256×256 layer at batch 256, with no zeros, against large products in NumPy and XLA."""
    import jax

    from trimtab.kernels import calls, dense

    assert calls.is_native("native")
    rng, stack = np.random.default_rng(0), dense.Stack((dense.Layer(False, "relu"),), "float32", 0)
    large = rng.random((1024, 1024), np.float32)
    # Each column adds up to one, so the outputs stay positive however often they go round.
    params = [[np.float32(rng.dirichlet(np.ones(256), 256).T), np.zeros(256, np.float32)]]

    @jax.jit
    def layers(x: Any, params: Any, number: int) -> Any:
        def two(_: int, x: Any) -> Any:  # With one, XLA would copy each result back to x.
            for _ in range(2):
                (x,) = dense.apply(stack, [dense.Operands([x], params)])
            return x

        return jax.lax.fori_loop(0, number // 2, two, x)

    def timer(work: Callable[[int], Any]) -> Callable[[int], float]:
        def seconds(number: int) -> float:
            start = time.perf_counter()
            jax.block_until_ready(work(number))
            return (time.perf_counter() - start) / number

        seconds(2)
        return seconds

    x, params, there = jax.device_put((large[:256, :256], params, large))
    timers = [
        timer(lambda number: layers(x, params, number)),
        timer(lambda number: [large @ large for _ in range(number)]),
        timer(lambda number: [there @ there for _ in range(number)]),
    ]
    rates = 2e-9 * np.array([[256, 1024, 1024]]) ** 3 / _in_turns(timers, rounds)
    (ours, *others), (usual, *usual_others) = rates.max(0), np.median(rates, 0)
    return (
        f"{ours:.0f} GFLOP/s in its best window, {ours / max(others):.0%} of the best of NumPy "
        f"({others[0]:.0f}) and XLA ({others[1]:.0f}); by medians {usual / max(usual_others):.0%}"
    )


def _on(cores: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """In a new process, which inherits its cores before any library counts them."""
    allowed = allowed_cores()
    os.sched_setaffinity(0, allowed[:cores])
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(function, *arguments).result()
    finally:
        os.sched_setaffinity(0, allowed)


def _processor() -> str:
    facts = dict(re.findall(r"^(.+?)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    known = [f"{key} {facts[key]}" for key in ("cpu family", "model") if key in facts]
    return ", ".join([facts.get("model name", platform.machine()), *known])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", nargs="*", choices=SUITES, default=["trained"])
    parser.add_argument("--agents", nargs="+", choices=PRESETS, default=PRESETS, metavar="NAME")
    parser.add_argument("--cores", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=61)
    parser.add_argument("--fused", action="store_true", help="take the better of XLA's two ways")
    parser.add_argument("--runs", type=Path, default=Path("runs/kernels"), help="keeps the weights")
    args = parser.parse_args()
    print(f"{_processor()}; {library.instruction_sets()[0]}\n")
    print(f"The dense path on one core: {_on(1, _throughput, args.rounds)}.\n")
    print("| Update |" + "".join(f" {cores} core(s) |" for cores in args.cores))
    print("| --- |" + " --- |" * len(args.cores))
    for case in (one for suite in args.suites for one in SUITES[suite] if one.agent in args.agents):
        run = args.runs / as_file_name(str(case))
        _on(max(args.cores), _train, case, run)
        cells = [_on(cores, _compare, run, args.rounds, args.fused) for cores in args.cores]
        print(f"| {case} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
