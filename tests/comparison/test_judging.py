import numpy as np
import pytest
import scipy.stats

import trimtab
from tests.curves import write_run
from trimtab.cli.main import main

SUCCESSES = {"td3": [0.2, 0.3, 0.1], "sac": [0.9, 0.8, 1.0]}


@pytest.fixture
def runs(tmp_path):
    """`td3` has the higher return and the more wear, which is lowest half way."""
    for agent, own in SUCCESSES.items():
        for env in ("A", "B"):
            for seed, success in enumerate(own):
                wear = 10 - 5 * success
                curve = {
                    100: (0, {"Wear": wear + 1}),
                    200: (0, {"Wear": wear - 1, "is_success": 0}),
                    300: (1 - success, {"Wear": wear, "is_success": success}),
                }
                write_run(tmp_path / f"runs/{agent}/{env}/{seed}", agent, seed, curve, env=env)
    return tmp_path / "runs"


def test_success_turns_the_verdict_around(runs):
    assert "td3 is better than sac" in str(trimtab.compare(runs))
    found = dict(trimtab.compare(runs, metric="is_success"))
    welch = scipy.stats.ttest_ind(SUCCESSES["sac"], SUCCESSES["td3"], equal_var=False)
    assert found["tests"][0]["p"] == pytest.approx(welch.pvalue) and found["metric"] == "is_success"
    assert "sac is better than td3" in found["tests"][0]["verdict"]
    assert "by is_success at step 300" in found["tests"][0]["verdict"]
    auc = dict(trimtab.compare(runs, metric="is_success:last", score="auc"))["scores"][0]
    assert auc["mean"] == pytest.approx(0.9 / 4)  # Silence at step 100 was a failure.


def test_where_lower_is_better_every_part_agrees(runs):
    result = trimtab.compare(runs, metric="Wear", lower_is_better=True, score="best")
    found = dict(result)
    assert [one["mean"] for one in found["scores"][:2]] == pytest.approx([4.5, 8])
    assert found["tests"][0]["difference"] == pytest.approx(-3.5)
    assert all("sac is better" in test["verdict"] for test in found["tests"])
    iqm = {one["agent"]: one["value"] for one in found["iqm"]}
    assert iqm["sac"] > 0.8 > 0.2 > iqm["td3"]
    assert "a run of sac beats one of td3 in 100%" in found["verdicts"][0]
    assert result.to_markdown().count("| sac |\n") == 2


def test_exported_curves_keep_the_metric(runs, tmp_path, capsys):
    assert main(["compare", str(runs), "--metric", "Wear", "--curves"]) == 0
    (tmp_path / "c.csv").write_text(capsys.readouterr().out)
    for metric in ("Wear", "is_success", "return"):
        first, second = (trimtab.compare(x, metric=metric) for x in (runs, tmp_path / "c.csv"))
        assert dict(first)["scores"] == dict(second)["scores"]


def test_a_users_own_column_is_a_metric(tmp_path):
    rows = "agent,env,seed,step,return,Is Success\na,E,0,1,5,TRUE\na,E,1,1,5,false\n"
    (tmp_path / "c.csv").write_text(rows)
    assert (
        dict(trimtab.compare(tmp_path / "c.csv", metric="is_success"))["scores"][0]["mean"] == 0.5
    )


def test_a_missing_metric_is_named(runs):
    with pytest.raises(trimtab.UsageError, match=r"'wear'.*Wear, is_success, length.*mean 'Wear'"):
        trimtab.compare(runs, metric="wear")
    with pytest.raises(trimtab.UsageError, match="Only 'Wear' itself was recorded"):
        trimtab.compare(runs, metric="Wear:max")
    write_run(runs / "ppo", "ppo", 0, {300: 1}, env="A")
    assert "no evaluation with Wear" in str(trimtab.compare(runs, metric="Wear"))
    silent = dict(trimtab.compare(runs, metric="is_success"))["scores"]
    assert [one["mean"] for one in silent if one["agent"] == "ppo"] == [0]


def test_two_reward_designs_are_one_task_by_success_and_two_by_return(tmp_path):
    for reward, own in zip(("sparse", "dense"), SUCCESSES.values(), strict=True):
        for seed, success in enumerate(own):
            env = {"env": {"name": "Arm", "kwargs": {"reward": reward}}}
            curve = {100: (seed, {"is_success": success})}
            write_run(tmp_path / f"{reward}/{seed}", "sac", seed, curve, more=env)
    assert not dict(trimtab.compare(tmp_path))["tests"]
    named = f"dense={tmp_path / 'dense'}", f"sparse={tmp_path / 'sparse'}"
    for paths, first in ((tmp_path,), 'sac env_kwargs=reward="dense"'), (named, "dense"):
        [test] = dict(trimtab.compare(*paths, metric="is_success"))["tests"]
        assert (test["env"], test["agent"]) == ("Arm", first) and np.isclose(
            test["difference"], 0.7
        )


def test_a_comparison_and_a_run_show_a_curve_and_a_table_in_a_notebook(runs, finished):
    for shown, cell in ((trimtab.compare(runs), "<td>sac</td>"), (finished, ">400</td>")):
        assert '<path class="mean' in shown._repr_html_() and cell in shown._repr_html_()


@pytest.mark.parametrize("metric", ["crashed:sum", "is_success:max"])
def test_what_is_reported_only_when_it_happens_is_otherwise_zero(metric, tmp_path):
    key = metric.partition(":")[0]
    for seed, infos in enumerate([{key: 1, metric: 1}, {}, {key: 1}]):  # The last is an older run.
        write_run(tmp_path / str(seed), "td3", seed, {100: (0, infos)})
    (score,) = dict(trimtab.compare(tmp_path, metric=metric))["scores"]
    assert score["by_seed"] == {"0": 1, "1": 0}
