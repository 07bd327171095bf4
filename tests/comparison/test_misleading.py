"""A verdict never misleads."""

import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trimtab
from tests.curves import flat, write_csv, write_run
from tests.helpers import train
from tests.probes import Constant
from trimtab import UsageError
from trimtab.cli.main import main
from trimtab.comparison import scores
from trimtab.comparison.curve import Curve
from trimtab.config.budget import UNLIMITED
from trimtab.config.editions import edition
from trimtab.display.bands import Line
from trimtab.outputs.report import figures
from trimtab.types import Evaluation

SEEDED = settings(derandomize=True, max_examples=100, deadline=None, database=None)


def overtaking():
    """a leads at first, and b ends twice as good."""
    ends = {"a": (100, 500), "b": (10, 1000)}
    return {
        (agent, "E", seed): {20_000: early + seed, 1_000_000: late + seed}
        for agent, (early, late) in ends.items()
        for seed in range(10)
    }


def test_one_short_seed_does_not_pull_the_comparison_back(tmp_path):
    curves = overtaking()
    del curves["b", "E", 3][1_000_000]
    result = trimtab.compare(write_csv(tmp_path / "c.csv", curves))
    found = dict(result)
    (verdict,), (flagged,) = found["verdicts"], found["flagged"]
    assert verdict.startswith("E: b is better") and verdict.endswith("at step 1,000,000.")
    assert (flagged["seed"], flagged["status"], flagged["counted"]) == ("3", "unfinished", False)
    early = dict(trimtab.compare(tmp_path / "c.csv", at="20k"))
    assert [one["seeds"] for one in early["scores"]] == [10, 10]
    assert early["verdicts"][0].endswith("Compared at step 20,000.")
    (tmp_path / "again.csv").write_text(result.to_curves())
    assert dict(trimtab.compare(tmp_path / "again.csv", at="20k"))["scores"] == early["scores"]


def test_an_empty_cell_for_nan_is_a_diverged_seed(tmp_path):
    def found(nan):
        curves = overtaking()
        curves["b", "E", 3][1_000_000] = nan
        return dict(trimtab.compare(write_csv(tmp_path / "c.csv", curves)))

    assert found("")["scores"] == found("nan")["scores"]
    assert [(one["status"], one["counted"]) for one in found("")["flagged"]] == [("diverged", True)]


def test_empty_cells_after_all_of_an_agents_seeds_are_padding(tmp_path):
    curves = overtaking()
    for seed in range(10):
        curves["b", "E", seed][1_000_000] = ""
    found = dict(trimtab.compare(write_csv(tmp_path / "c.csv", curves)))
    assert not found["flagged"] and found["verdicts"][0].endswith("at step 20,000.")
    assert any("differ in length" in warning for warning in found["warnings"])


def test_a_verdict_across_environments_names_its_steps_too(tmp_path):
    curves = overtaking() | flat({"a": [1, 2], "b": [3, 4]}, env="F")
    verdicts = dict(trimtab.compare(write_csv(tmp_path / "c.csv", curves)))["verdicts"]
    assert len(verdicts) == 3 and verdicts[0].endswith("from 100 to 1,000,000.")


def two_rewards(root, in_a_study, eval_env):
    for number, reward in enumerate(("dense", "sparse")):
        more = {"env": {"name": "E", "kwargs": {"reward": reward}}, "eval_env": eval_env}
        more |= {"study": {"agent": reward, "env": "E", "varied": []}} if in_a_study else {}
        for seed in range(3):
            write_run(
                root / f"{reward}/seed-{seed}", "td3", seed, {100: 50 * number + seed}, more=more
            )
    return dict(trimtab.compare(root))


def test_returns_on_different_tasks_are_not_compared_without_a_word(tmp_path):
    (warning,) = two_rewards(tmp_path / "study", True, None)["warnings"]
    assert "different tasks" in warning and 'E reward="sparse" for sparse' in warning
    assert not two_rewards(tmp_path / "apart", False, None)["tests"]


@pytest.mark.parametrize("in_a_study", [True, False])
def test_the_task_is_where_runs_are_evaluated(in_a_study, tmp_path):
    found = two_rewards(tmp_path, in_a_study, {"name": "E", "kwargs": {"reward": "sparse"}})
    (test,) = found["tests"]
    assert test["difference"] == -50 and "dense" in test["agent"] and not found["warnings"]


def test_every_run_is_counted_or_named(tmp_path, monkeypatch):
    write_run(tmp_path, "sac", 0, {100: 1})
    for seed in range(4):
        write_run(tmp_path / f"seed-{seed}", "td3", seed, {100: seed})
    (tmp_path / "seed-2/run.json").unlink()
    (tmp_path / "sacred").mkdir()
    (tmp_path / "sacred/run.json").write_text('{"status": "COMPLETED"}')
    (tmp_path / "sacred/failure.json").write_text("[]")
    real = os.scandir

    def scandir(path):
        if str(path).endswith("seed-3"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    found = dict(trimtab.compare(tmp_path))
    assert {one["agent"]: one["seeds"] for one in found["scores"]} == {"sac": 1, "td3": 2}
    assert [warning.replace(f"{tmp_path}/", "") for warning in found["warnings"]] == [
        "sacred/run.json is no record of a Trimtab run, and is skipped.",
        "seed-2 has no run.json, and is left out.",
        "Cannot read seed-3: Permission denied. It is left out.",
    ]


def test_an_unreadable_curve_is_named(tmp_path):
    folder = write_run(tmp_path, "sac", 0, {100: 1})
    folder.evaluations.unlink()
    folder.evaluations.mkdir()
    with pytest.raises(UsageError, match=r"Cannot read .*evaluations.csv: Is a directory"):
        trimtab.compare(tmp_path)


@pytest.mark.parametrize(("second", "means"), [([5, 6], []), ([1, 6], [[1, 2]])])
def test_a_thick_line_is_a_mean_where_all_seeds_have_data(second, means):
    lines = [Line(np.array(x, float), np.ones(2)) for x in ([0, 2], second)]
    (axes,) = figures._curves("E", [figures.Panel("x", "y", {"a": lines})], ["a"]).axes
    assert [line.get_xdata().tolist() for line in axes.lines] == means
    assert list(axes.collections[0].get_linewidths()) == [0.5]


@pytest.mark.parametrize("name", ["-lr", "=1+1", "@a", "'-lr", "''+", "'quoted'"])
def test_a_name_comes_back_from_curves_as_it_was(name, tmp_path):
    write_run(tmp_path / "run", "td3", 0, {100: 1}, more={"study": {"agent": name, "env": name}})
    (tmp_path / "c.csv").write_text(text := trimtab.compare(tmp_path / "run").to_curves())
    (score,) = dict(trimtab.compare(tmp_path / "c.csv"))["scores"]
    assert (score["agent"], score["env"], text.splitlines()[1][0]) == (name, name, "'")


def test_a_run_that_would_learn_nothing_says_so_before_it_starts():
    with pytest.raises(UserWarning, match=r"will learn nothing.*Lower learning_starts"):
        train("td3", Constant, 600, learning_starts=10_000, callback=pytest.fail)


POINTS = st.dictionaries(st.integers(0, 30), st.integers(-3, 3), min_size=1, max_size=6)


@SEEDED
@given(st.lists(POINTS, min_size=1, max_size=4), st.integers(1, 30))
def test_the_best_point_is_that_of_the_mean_curve_read_at_every_step(seeds, end):
    curves = [Curve("a", "E", "0", "", *np.array(sorted(one.items()), float).T) for one in seeds]
    steps = np.arange(min(end, max(min(one) for one in seeds)), end + 1)
    values = np.array([np.interp(steps, curve.steps, curve.returns) for curve in curves])
    expected = values[:, values.mean(0).round(9).argmax()]
    assert scores.score(curves, "best", 0, end) == pytest.approx(expected)


def test_runs_with_a_time_are_compared_at_equal_time(tmp_path, capsys):
    """The quick agent is behind at equal steps, and ahead when the time is up."""
    for seed in range(3):
        curves = {"td3": {500: 10 + seed, 980: 20 + seed}, "ppo": {500: 1, 9_000 + seed: 50 + seed}}
        for agent, curve in curves.items():
            more = dict(steps=UNLIMITED, time=100, cores=1 + (agent == "ppo"), device="cpu")
            folder = write_run(tmp_path / f"{agent}{seed}", agent, seed, {}, more=more)
            rows = zip(curve.items(), (40, 99), strict=True)
            folder.write_evaluations([Evaluation(s, t, (r,), (1,)) for (s, r), t in rows])
    found = dict(trimtab.compare(tmp_path))
    rows = {one["agent"]: (one["mean"], one["step"], one["time"]) for one in found["scores"]}
    assert rows == {"td3": (21, 980, 100), "ppo": (51, 9_001, 100)}
    assert found["verdicts"][0].endswith("Compared after 1m40s.")
    (warning,) = found["warnings"]
    assert "different hardware: cpu with 2 core(s) for ppo" in warning
    assert [one["mean"] for one in dict(trimtab.compare(tmp_path, at=500))["scores"]] == [1, 11]
    main(["compare", str(tmp_path), "--curves"])
    (tmp_path / "curves.csv").write_text(capsys.readouterr().out)
    assert dict(trimtab.compare(tmp_path / "curves.csv"))["scores"] == found["scores"]


def test_two_editions_of_sprint_are_not_seeds_of_one_agent(tmp_path):
    old = dict(edition=1, settings=edition("sprint", 1)._fit_to_run(100_000).to_dict())
    for seed in range(2):
        write_run(tmp_path / f"old/{seed}", "sprint", seed, {100: seed}, more=old)
        write_run(tmp_path / f"sac/{seed}", "sac", seed, {100: seed})
        write_run(tmp_path / f"new/{seed}", "sprint", 5 + seed, {100: seed})
    assert not dict(trimtab.compare(tmp_path / "old", tmp_path / "sac"))["warnings"]
    agents = {one["agent"] for one in dict(trimtab.compare(tmp_path))["scores"]}
    assert agents == {"sac", "sprint edition=1", "sprint edition=2"}
