"""Installs the last commit as a user would, into a new environment of this Python."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SMALL = "Pendulum-v1 --steps 320 --hidden 8 --eval-episodes 1"
EXTRAS = "ale_py dm_control envpool imageio_ffmpeg matplotlib onnx pygame ray shimmy torch"


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git", "no compiler"])
def test_the_core_alone_trains_evaluates_and_compares(source, tmp_path):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if source == "no compiler":
        variables["CXX"] = str(tmp_path / "missing")

    def run(program, *words, code=0):
        command = [tmp_path / "venv/bin" / program, *words]
        ran = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert ran.returncode == code, ran.stderr
        return ran.stderr if code else ran.stdout

    def trimtab(line, code=0):
        return run("trimtab", *line.split(), code=code)

    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("pip", "wheel", "--no-deps", package)
        (package,) = tmp_path.glob("trimtab-*.whl")
    run("pip", "install", "--no-compile", package)
    present = f"[name for name in {EXTRAS.split()} if importlib.util.find_spec(name)]"
    assert run("python", "-c", f"import importlib.util; print({present})") == "[]\n"

    trimtab(f"train sprint {SMALL} --out runs/sprint")
    trimtab(f"train ppo {SMALL} --seeds 1 --out runs/ppo")
    for run_folder in ("sprint", "ppo/seed-0"):
        record = json.loads((tmp_path / "runs" / run_folder / "run.json").read_text())
        assert record["kernels"] == ("xla" if source == "no compiler" else "native")
    assert len(json.loads(trimtab("eval runs/sprint --episodes 2 --json"))["returns"]) == 2
    assert len(json.loads(trimtab("compare runs --json"))["scores"]) == 2
    assert "50 run(s)" in trimtab("study td3-vs-sac --dry-run")

    assert 'pip install "trimtab[onnx]"' in trimtab("export runs/sprint policy.onnx", code=2)
    run("pip", "install", "--no-compile", "trimtab[onnx,plots]")
    assert "output action" in trimtab("export runs/sprint policy.onnx")
    assert "Wrote report.html" in trimtab("report runs")
