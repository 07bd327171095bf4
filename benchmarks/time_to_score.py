"""Wall-clock time from the start of a process until its evaluation first reaches a set return."""

import argparse
import csv
import json
import subprocess
import sys
import threading
import time
from pathlib import Path

from benchmarks.racers import ENV, RACERS

COLUMNS = ("agent", "env", "seed", "step", "return", "wall_time", "cap")  # As `report` reads them.


def race(racer: str, seed: int, score: float, cap: int) -> list[dict]:
    """Run one entrant until it reaches the score or the cap, and return its evaluations."""
    rows = []
    start = time.perf_counter()
    command = [sys.executable, "-m", "benchmarks.racers", racer, str(seed)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        timer = threading.Timer(cap, process.kill)
        timer.start()
        for line in process.stdout:
            if line.startswith("{"):
                seconds = round(time.perf_counter() - start, 1)
                row = dict(agent=racer, env=ENV, seed=seed, cap=cap, wall_time=seconds)
                rows.append(row | json.loads(line))
                if rows[-1]["return"] >= score:
                    process.kill()
                    break
        else:
            if time.perf_counter() - start < cap:
                print(f"{racer}, seed {seed}, ended before the cap", file=sys.stderr)
                rows = []
        timer.cancel()
    return rows


def read(path: Path) -> dict[tuple[str, int], list[dict]]:
    runs: dict[tuple[str, int], list[dict]] = {}
    with path.open() as file:
        for row in csv.DictReader(file):
            runs.setdefault((row["agent"], int(row["seed"])), []).append(row)
    return runs


def summarize(path: Path, score: float) -> None:
    print("| Racer | Seed | Seconds | Steps | Best return |\n| --- | --- | --- | --- | --- |")
    for (racer, seed), rows in sorted(read(path).items()):
        hit = next((row for row in rows if float(row["return"]) >= score), None)
        seconds = (
            f"{float(hit['wall_time']):,.0f}" if hit else f"more than {int(rows[-1]['cap']):,}"
        )
        steps = f"{int(hit['step']):,}" if hit else f"more than {int(rows[-1]['step']):,}"
        best = max(float(row["return"]) for row in rows)
        print(f"| {racer} | {seed} | {seconds} | {steps} | {best:,.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--racers", nargs="*", choices=list(RACERS), default=list(RACERS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101])
    parser.add_argument("--score", type=float, default=6_000)
    parser.add_argument("--cap", type=int, default=1_500, help="seconds per run")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("runs/time_to_score.csv"),
        help="runs already in it are kept",
    )
    args = parser.parse_args()
    if not args.out.exists():
        args.out.parent.mkdir(parents=True, exist_ok=True)
        args.out.write_text(",".join(COLUMNS) + "\n")
    for seed in args.seeds:
        for racer in args.racers:
            if (racer, seed) not in read(args.out):
                rows = race(racer, seed, args.score, args.cap)
                with args.out.open("a") as file:
                    csv.DictWriter(file, COLUMNS, lineterminator="\n").writerows(rows)
    summarize(args.out, args.score)


if __name__ == "__main__":
    main()
