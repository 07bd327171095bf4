import csv
import dataclasses
import json
import shutil
import tomllib
from pathlib import Path

import pytest

import trimtab
from tests.curves import write_run
from tests.studies.running import record, start, wait_until
from tests.studies.test_cluster import cluster, is_isolated, kill, run_isolated
from trimtab.cli.main import main
from trimtab.config.presets import PRESETS
from trimtab.studies.jobs import Job
from trimtab.tuning import api
from trimtab.tuning.proposals import propose
from trimtab.tuning.search import Search
from trimtab.tuning.space import Choices, read_space
from trimtab.tuning.trials import RUNGS, Trial, read_trial, thresholds

FILE = """
agents = ["td3"]
envs = ["tests.probes:Match"]
steps = 600
seeds = 3

[settings]
hidden = [16, 16]
batch_size = 32
actor_lr = 1e-9
critic_lr = 3e-3
diagnostics_every = 0

[search]
actor_lr = { low = 1e-5, high = 1e-2, log = true }
critic_lr = [3e-3, 1e30]
"""


def rows(folder):
    with (folder / "trials.csv").open() as file:
        return list(csv.DictReader(file))


def test_a_killed_search_goes_on_and_fresh_seeds_confirm_it(tmp_path, capsys):
    (file := tmp_path / "search.toml").write_text(FILE)
    out = tmp_path / "out"
    words = f"tune {file} --trials 14 --finalists 1 --jobs 1 --out {out}"
    process = start(words)
    try:
        wait_until(lambda: record(out / "trials/trial-4"), process)
    finally:
        kill(process)
    ended = {path: path.stat().st_mtime_ns for path in out.glob("trials/trial-[0-3]/run.json")}
    assert main(words.split()) == 0
    assert len(ended) == 4 and ended == {path: path.stat().st_mtime_ns for path in ended}
    trials, said = rows(out), capsys.readouterr().out
    assert len(trials) == 14 and "The fresh seeds confirm that trial" in said
    assert {row["status"] for row in trials} == {"finished", "stopped", "diverged"}
    assert all((row["status"] == "diverged") == (row["critic_lr"] == "1e+30") for row in trials)
    assert all(int(row["step"]) < 600 for row in trials if row["status"] == "stopped")
    seeds = {json.loads(path.read_text())["seed"] for path in out.glob("fresh/*/*/run.json")}
    assert seeds == {0, 1, 2} and record(out / "trials/trial-0")["seed"] not in seeds

    best = tomllib.loads((out / "best.toml").read_text())
    again = trimtab.tune(file, out, trials=14, finalists=1, progress=False)
    assert again.confirmed and json.loads(json.dumps(again.settings)) == best
    assert best["actor_lr"] > 1e-4 and best["hidden"] == [16, 16] and "eval_every" not in best
    words = f"train td3 tests.probes:Match --config {out}/best.toml --out {tmp_path}/run"
    assert main(words.split()) == 0
    assert record(tmp_path / "run")["settings"]["actor_lr"] == best["actor_lr"]
    with pytest.raises(trimtab.UsageError, match="began with steps 600, and this asks for 700"):
        trimtab.tune(file, out, steps=700)


@pytest.mark.parametrize(
    ("search", "cause"),
    [
        ({"learning_rate": [1e-3]}, "Did you mean 'actor_lr' or 'critic_lr'"),
        ({"gamma": {"low": 0.9, "high": 1.5}}, "gamma must be at most 1"),
        ({"gamma": {"low": 0.9, "high": 0.8}}, "low must be below high"),
        ({"gamma": {"min": 0.9, "high": 1}}, "no 'min'"),
        ({"critic_l2": {"low": 0, "high": 1, "log": True}}, "with log above 0"),
        ({"hidden": {"low": 8, "high": 16}}, "give a list"),
        ({"tau": 0.1}, r"under \[settings\]"),
        ({"metric": ["a", "b"]}, "same in all"),
    ],
)
def test_a_bad_space_is_refused_before_anything_is_written(search, cause, tmp_path):
    with pytest.raises(trimtab.UsageError, match=cause):
        trimtab.tune({"search": search}, tmp_path / "out", agent="td3", env="Pendulum-v1")
    assert not list(tmp_path.iterdir())


def test_a_search_is_for_one_agent_and_overwrites_no_file_of_the_users(tmp_path):
    with pytest.raises(trimtab.UsageError, match="one agent on one environment"):
        trimtab.tune({"agents": ["td3", "sac"], "envs": ["Pendulum-v1"]}, tmp_path)
    with pytest.raises(trimtab.UsageError, match="vmap needs steps"):
        trimtab.tune(out=tmp_path, agent="td3", env="Pendulum-v1", time="1m", vmap=2)
    (tmp_path / "best.toml").write_text("mine")
    with pytest.raises(trimtab.UsageError, match=r"best\.toml is in the way"):
        trimtab.tune(out=tmp_path, agent="td3", env="Pendulum-v1")


def test_the_usual_space_is_valid_for_every_preset_and_compiles_once():
    for name in PRESETS:
        config = trimtab.preset(name)
        space = read_space(None, config)
        first, second = (config.replace(**propose(space, [], seed)) for seed in (0, 1))
        assert first != second and first._structure() == second._structure(), name


@pytest.mark.parametrize("name", ["sprint", "frugal", "td3", "sac", "dqn"])
def test_the_usual_space_contains_the_presets_own_values(name):
    config = trimtab.preset(name)
    for setting, tried in read_space(None, config).items():
        values = tried.values if isinstance(tried, Choices) else (tried.low, tried.high)
        assert min(values) <= getattr(config, setting) <= max(values), setting


def test_proposals_close_in_on_the_best_with_every_kind_of_dimension():
    table = {"tau": {"low": 1e-4, "high": 1, "log": True}, "n_step": {"low": 1, "high": 9}}
    table |= {"hidden": [[8], "16x16"], "gamma": [0.99, 0.5, 0.9]}
    space, trials = read_space(table, trimtab.preset("td3")), []
    for number in range(40):
        settings = json.loads(json.dumps(propose(space, trials, 0)))
        score = -abs(settings["n_step"] - 7) + 9 * (settings["hidden"] == [16, 16])
        trials.append(Trial(number, settings, "finished", score=score))
    assert sum(trial.score >= 8 for trial in trials[-10:]) >= 6  # By chance, one in six.


def test_a_trial_is_scored_by_the_metric_and_thresholds_are_upper_quartiles(tmp_path):
    config = trimtab.preset("td3").replace(metric="wear", lower_is_better=True)
    job, trials = Job("", config, "E", 0, 1000), []
    for number, wear in enumerate([5, 1, 3]):
        curve = {step: (0, {"wear": wear * 1000 / step}) for step in range(100, 1001, 100)}
        write_run(tmp_path / f"trials/trial-{number}", "td3", 0, curve)
        trials.append(read_trial(number, {}, job, tmp_path, "last"))
    assert [trial.score for trial in trials] == [-5, -1, -3]
    assert thresholds(trials) == tuple((r, pytest.approx(-2 / r)) for r in RUNGS)
    assert thresholds([*trials[:2], dataclasses.replace(trials[2], rungs={0.2: 0})]) == (
        (0.2, -2.5),
    )
    assert read_trial(3, {"frame_stack": 2}, job, tmp_path, "last").status == "refused"


@pytest.mark.slow
def test_a_search_gives_up_where_every_trial_fails(tmp_path):
    search = {"agents": "td3", "envs": "CartPole-v1", "steps": 100}
    with pytest.raises(trimtab.TrimtabError, match=r"No trial has a score.*Discrete"):
        trimtab.tune(search, tmp_path, jobs=1, progress=False)
    assert len(rows(tmp_path)) == 3


@pytest.mark.slow
def test_a_search_runs_on_ray(request, tmp_path):
    if not is_isolated():
        return run_isolated(request.node)
    (file := tmp_path / "search.toml").write_text(FILE.replace(", 1e30", ""))
    with cluster() as (address, _, variables):
        words = f"tune {file} --trials 10 --finalists 1 --out {tmp_path}/out --ray {address}"
        assert start(words, env=variables).wait(400) == 0
    assert {row["status"] for row in rows(tmp_path / "out")} == {"finished", "stopped"}
    assert tomllib.loads((tmp_path / "out/best.toml").read_text())["actor_lr"] > 1e-4


STORED = {"search": {"tau": [0.01, 0.1], "gamma": {"low": 0.9, "high": 1}}}
STORED |= {"agents": "td3", "envs": "Pendulum-v1", "steps": 40, "seeds": 2}
STORED |= {"settings": {"hidden": [4], "eval_episodes": 1, "checkpoint_every": 0}}


def test_a_stored_search_opens_with_its_trials(tmp_path):
    stored = Path(__file__).parent.parent / "runs/released/search-1"
    planned, space = api._read(STORED, {}, {})
    search = Search(
        shutil.copytree(stored, tmp_path / "s"), api._for_trials(planned[0]), space, "final"
    )
    assert len(search.trials) == 2
    assert [{k: str(v) for k, v in row.items()} for row in search.rows()] == rows(stored)
