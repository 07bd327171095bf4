"""Kills one run again and again with SIGKILL, resumes it, and compares it with an untouched one."""

import argparse
import csv
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

FLAGS = "sprint Hopper-v5 --steps 60k --hidden 32 32 --checkpoint-every 1k --eval-every 6k"
FLAGS += " --actor-hidden auto --batch-size 256 --updates-per-step 0.25"
TRIMTAB = [sys.executable, "-m", "trimtab"]


class Result(NamedTuple):
    kills: int
    during_writes: int


def _resumes(folder: Path) -> int:
    record = folder / "run.json"
    return len(json.loads(record.read_text())["resumes"]) if record.exists() else -1


def _is_writing(folder: Path) -> bool:
    return any((folder / "checkpoint").glob(".*partial*"))


def run(root: Path, flags: list[str], kills: int, seed: int = 0) -> Result:
    """Train into root/whole and root/killed. Every other kill waits for a checkpoint's write."""
    whole, killed, rng = root / "whole", root / "killed", random.Random(seed)
    subprocess.run([*TRIMTAB, "train", *flags, "--quiet", "--out", whole], check=True)
    with (whole / "evaluations.csv").open() as file:
        times = [float(row["wall_time"]) for row in csv.DictReader(file)]
    done = during_writes = 0
    while True:
        before = _resumes(killed)
        command = ["train", *flags, "--out", killed] if before < 0 else ["resume", killed]
        with subprocess.Popen(
            [*TRIMTAB, *command, "--quiet"], stderr=subprocess.DEVNULL
        ) as process:
            if done < kills:
                step = json.loads((killed / "run.json").read_text())["step"] if before >= 0 else 0
                while process.poll() is None and (
                    _resumes(killed) == before
                    or json.loads((killed / "run.json").read_text())["step"] <= step
                ):
                    time.sleep(0.005)
                time.sleep(rng.uniform(0, 0.5 * (times[-1] - times[0]) / kills))
                while done % 2 and process.poll() is None and not _is_writing(killed):
                    time.sleep(0.0002)
                process.kill()
        if process.returncode == 0:
            return Result(done, during_writes)
        if process.returncode != -9:
            raise RuntimeError(f"{command} exited with {process.returncode}")
        done, during_writes = done + 1, during_writes + _is_writing(killed)


def outcome(folder: Path) -> tuple:
    with (folder / "evaluations.csv").open() as file:
        curve = [{**row, "wall_time": None} for row in csv.DictReader(file)]
    return (
        curve,
        (folder / "policy.safetensors").read_bytes(),
        (folder / "best.safetensors").read_bytes(),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--flags", default=FLAGS, help="what follows `trimtab train`")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        result = run(root, args.flags.split(), args.kills)
        same = outcome(root / "whole") == outcome(root / "killed")
    print(
        f"{result.kills} kills, {result.during_writes} of them inside the write of a checkpoint "
        "file."
    )
    print(f"The curve and both policy files are {'identical' if same else 'DIFFERENT'}.")
    sys.exit(not same)


if __name__ == "__main__":
    main()
