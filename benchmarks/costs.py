"""How the time and the memory of large comparisons and studies grow with their input.

Each is a whole command in a new process, with its start-up.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np


def _curves(path: Path, seeds: int, points: int, aligned: bool = True) -> str:
    """Of two agents on two environments."""
    generator = np.random.default_rng(0)
    with path.open("w") as file:
        file.write("agent,env,seed,step,return\n")
        for agent, env, seed in np.ndindex(2, 2, seeds):
            steps = 5000 * np.arange(1, points + 1)
            steps[:-1] += 0 if aligned else generator.integers(5000, size=points - 1)
            rows = zip(steps.tolist(), generator.normal(1000, 300, points).tolist(), strict=True)
            file.writelines(f"{'ab'[agent]},{'EF'[env]},{seed},{s},{r:.4f}\n" for s, r in rows)
    return str(path)


def _sweep(path: Path, points: int) -> str:
    rates = (1e-6 * np.arange(1, points // 10 + 1)).tolist()
    lines = ['agents = ["td3"]', 'envs = ["Pendulum-v1"]', "seeds = 1", "[sweep]"]
    path.write_text("\n".join([*lines, f"actor_lr = {rates}", f"n_step = {[*range(1, 11)]}"]))
    return str(path)


JOBS: dict[str, tuple[tuple[int, int], Callable[[Path, int], list[str]]]] = {
    "`compare`, seeds": ((100, 1_000), lambda path, n: ["compare", _curves(path, n, 10)]),
    "`--score best`, seeds with unaligned steps": (
        (100, 300),
        lambda path, n: ["compare", _curves(path, n, 500, aligned=False), "--score", "best"],
    ),
    "`--dry-run`, sweep points": (
        (1_000, 10_000),
        lambda path, n: ["study", _sweep(path, n), "--dry-run", "--out", f"{path}.out"],
    ),
    "`compare`, CSV rows": (
        (200_000, 2_000_000),
        lambda path, n: ["compare", _curves(path, 10, n // 40)],
    ),
}


def _measure(words: list[str]) -> tuple[float, float]:
    """Seconds, and the peak in MB."""
    begun = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "trimtab", *words], stdout=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0, words
    return time.perf_counter() - begun, usage.ru_maxrss / 1000


def main() -> None:
    print("| Job | Smaller | Larger | Growth of input, time and memory |\n" + "| --- " * 4 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for name, (sizes, command) in JOBS.items():
            small, large = (_measure(command(Path(folder, "input"), size)) for size in sizes)
            both = zip(sizes, (small, large), strict=True)
            cells = [f"{size:,}: {seconds:.1f} s, {peak:,.0f} MB" for size, (seconds, peak) in both]
            ratios = (sizes[1] / sizes[0], large[0] / small[0], large[1] / small[1])
            cells.append(", ".join(f"{ratio:.1f}×" for ratio in ratios))
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
