import shutil
import signal
import subprocess
import sys

import psutil
import pytest

import trimtab
from tests.helpers import assert_same_run
from tests.studies.running import SMALL, checkpointed, record, start, wait_until
from trimtab.cli.main import main
from trimtab.studies import design, local
from trimtab.studies.local import LocalRunner

STUDY = """
agents = ["td3"]
envs = ["broken", "fine"]
seeds = 1
steps = 40
settings = { hidden = [16, 16], batch_size = 32, eval_episodes = 1, diagnostics_every = 0 }
env.broken = { env = "robot:make", env_kwargs.mass = 0 }
env.fine = { env = "robot:make", env_kwargs.mass = 2 }
"""
ROBOT = """
import os, psutil

def make(mass):
    from tests.probes import Constant
    leader = psutil.Process().parent()
    print("cores", len(os.sched_getaffinity(0)), "ports", len(leader.net_connections()))
    return Constant(reward=4 / mass)
"""
SCRIPT = """
import sys, trimtab
done = trimtab.study("my.toml", "out")
print([run.status for run in done.runs], done.failed[0].error, "jax" in sys.modules)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="pins processes")
def test_a_failed_run_is_shown_and_stops_no_other(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, text in {"my.toml": STUDY, "robot.py": ROBOT, "script.py": SCRIPT}.items():
        (tmp_path / name).write_text(text)
    ran = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert ran.stdout == "['failed', 'finished'] ZeroDivisionError: division by zero False\n"
    assert "Failed: td3 on broken, seed 0: ZeroDivisionError" in ran.stderr
    assert "4 / mass" in (tmp_path / "out/td3/broken/seed-0/output.log").read_text()
    assert "cores 1 ports 0" in (tmp_path / "out/td3/fine/seed-0/output.log").read_text()
    found = dict(trimtab.compare("out"))
    assert [(one["env"], one["mean"]) for one in found["scores"]] == [("fine", 10)]
    assert [(one["env"], one["status"]) for one in found["flagged"]] == [("broken", "failed")]

    again = ["study", "my.toml", "--out", "out", "--envs", "fine"]
    assert main(again) == 0
    assert record(tmp_path / "out/td3/fine/seed-0")["resumes"] == []
    assert main([*again, "--tau", "0.5"]) == 2
    assert "was started with tau 0.005, and this asks for 0.5" in capsys.readouterr().err
    planned = trimtab.study("my.toml", "out", envs=["fine"], seeds=2, steps=80, dry_run=True)
    assert [run.status for run in planned.runs] == ["unfinished", "new"]


@pytest.mark.parametrize(
    ("options", "gpus", "cores"),
    [
        ({}, [], [(2,), (3,), (5,), (7,)]),
        ({"cpus": 2}, [], [(2, 3), (5, 7)]),
        ({}, ["0", "1"], [(2, 3), (5, 7)]),
        ({"gpus": 0.25}, ["0"], [(2,), (3,), (5,), (7,)]),
    ],
)
def test_processes_get_cores_of_their_own_within_the_quota(options, gpus, cores, monkeypatch):
    monkeypatch.setattr(local, "allowed_cores", lambda: [0, 2, 3, 5, 7])
    monkeypatch.setattr(local, "available_cores", lambda: 4)
    monkeypatch.setattr(local, "find_gpus", lambda: gpus)
    monkeypatch.setattr(psutil, "cpu_percent", lambda *_, **__: [100, 0, 0, 0, 0, 0, 0, 0])
    runner = LocalRunner(None, **{"jobs": None, "cpus": None, "gpus": None} | options)
    assert (runner.open(grouped=False), runner._cores) == (len(cores), cores)


@pytest.mark.slow
@pytest.mark.parametrize("vmap", [1, 2])
def test_a_study_that_was_stopped_and_killed_gives_the_same_numbers(tmp_path, vmap):
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    words = f"train sprint Pendulum-v1 --seeds 2 --steps 30k {SMALL} --actor-hidden 16 "
    words += f"--checkpoint-every 2k --vmap {vmap} --out "
    assert start(words + str(whole)).wait() == 0
    leader = start(words + str(cut))
    wait_until(checkpointed(cut, [0, 1]), leader)
    leader.terminate()
    assert leader.wait() == 128 + signal.SIGTERM
    assert record(cut / "seed-0")["status"] == "interrupted"

    reached = record(cut / "seed-0")["checkpoint_step"]
    leader = start(words + str(cut))
    wait_until(checkpointed(cut, [0], after=reached), leader)
    children = psutil.Process(leader.pid).children(recursive=True)
    leader.kill()
    leader.wait()
    _, alive = psutil.wait_procs(children, timeout=10)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    assert record(cut / "seed-0")["status"] == "running"

    shutil.rmtree(cut / "seed-1")  # So that the seeds of a group are far apart.
    assert start(words + str(cut)).wait() == 0
    for seed in ("seed-0", "seed-1"):
        assert_same_run(whole / seed, cut / seed)


@pytest.mark.slow
@pytest.mark.parametrize("name", design.BUILT_IN)
def test_a_shrunk_built_in_study_runs_and_gives_a_report(name, tmp_path):
    first = design.read_jobs(design.BUILT_IN[name], {"seeds": 1}, {})[0].env_label
    settings = dict(eval_episodes=1, eval_max_steps=20)
    if name == "td3-value-bias":
        settings |= dict(value_bias_samples=2, diagnostics_every=200)
    steps = 800  # A multiple of every agent's number of environments, so that all runs end alike.
    done = trimtab.study(name, tmp_path, envs=[first], seeds=1, steps=steps, **settings)
    assert {run.status for run in done.runs} == {"finished"}
    page = trimtab.report(done, out=tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(f"<td>{run.agent}</td>" in page for run in done.runs)
