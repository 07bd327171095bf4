import csv
import io
import itertools
import json
import shutil
import subprocess

import pytest
import scipy.stats

import trimtab
from tests.curves import HOSTILE, flat, write_csv, write_run
from trimtab.cli.main import main

DIVERGED = dict(status="failed", error="DivergedError: Training diverged by step 50.")


@pytest.fixture
def compare(tmp_path):
    def of(curves, **options):
        result = trimtab.compare(write_csv(tmp_path / "curves.csv", curves), **options)
        assert "nan" not in str(result).lower()
        return json.loads(json.dumps(dict(result), allow_nan=False))

    return of


def means(found):
    return {score["agent"]: score["mean"] for score in found["scores"]}


@pytest.mark.parametrize(
    ("score", "seeds"),
    [("final", [3, 7]), ("last", [4, 6]), ("best", [10, 2]), ("auc", [4.99, 1.23])],
)
def test_each_rule_scores_a_seed(compare, score, seeds):
    steps = (0, 95, 98, 100)
    curves = {
        ("a", "E", 0): dict(zip(steps, (0, 10, 2, 4), strict=True)),
        ("a", "E", 1): dict(zip(steps, (0, 2, 8, 6), strict=True)),
    }
    found = compare(curves, score=score)
    assert list(found["scores"][0]["by_seed"].values()) == pytest.approx(seeds, abs=0.011)


def test_tests_match_scipy_and_are_corrected_together(compare):
    scores = {"a": [10, 11, 12, 13], "b": [1, 2, 4], "c": [9, 13, 11, 10, 12]}
    tests = compare(flat(scores))["tests"]
    expected = scipy.stats.ttest_ind(scores["a"], scores["b"], equal_var=False)
    assert (tests[0]["t"], tests[0]["p"]) == pytest.approx(tuple(expected))
    assert (tests[0]["low"], tests[0]["high"]) == pytest.approx(expected.confidence_interval())
    smallest = min(tests, key=lambda test: test["p"])
    assert smallest["p_holm"] == pytest.approx(3 * smallest["p"])
    assert [test["significant"] for test in tests] == [True, False, True]
    assert tests[2]["verdict"].startswith("c is better than b, by 8.67")
    assert "does not make them equal" in tests[1]["verdict"]
    against = compare(flat(scores), baseline="b", difference=0.5)["tests"]
    assert [(test["agent"], test["other"]) for test in against] == [("a", "b"), ("c", "b")]
    assert against[0]["seeds_needed"] > 100


@pytest.mark.parametrize(
    ("scores", "verdict"),
    [
        ({"a": [1], "b": [2, 3]}, "b leads a by 1.50, but a test needs at least two seeds"),
        ({"a": [5, 5], "b": [5, 5]}, "score the same in every seed"),
        ({"a": [5, 5], "b": [3, 3]}, "a leads b by 2.00 in every seed"),
        ({"a": [5, 5, 5], "b": [1, 1.1, 1.2]}, "a is better than b"),
        ({"a": [1, 3], "b": [0, 4]}, "No significant difference"),
    ],
)
def test_degenerate_seeds_get_plain_words(compare, scores, verdict):
    found = compare(flat(scores) | flat(scores, "F"))
    assert verdict in found["verdicts"][-1]


def line(*steps):
    return {step: step for step in steps}


@pytest.mark.parametrize(
    ("other", "step", "warning"),
    [
        (line(5000, 10_000, 15_000, 20_000), 10_000, "differ in length"),
        (line(5008, 10_016), 10_000, None),
        (line(3000, 6000, 9000), 9000, "interpolated"),
        (line(2500, 5000, 7500, 10_000), 10_000, "different steps"),
    ],
)
def test_runs_are_compared_at_one_step(compare, other, step, warning):
    found = compare({("a", "E", 0): line(5000, 10_000), ("b", "E", 0): other})
    assert means(found) == pytest.approx({"a": step, "b": step})
    assert any(warning in said for said in found["warnings"]) if warning else not found["warnings"]


def test_runs_with_no_step_in_common_are_refused(compare):
    with pytest.raises(trimtab.UsageError, match=r"seed 0 of b .* from step 500"):
        compare({("a", "E", 0): line(100), ("b", "E", 0): line(500)})


def test_across_environments_scores_are_normalised(compare):
    curves = flat({"a": [10, 10], "b": [0, 5]}) | flat({"a": [-100, -100], "b": [-300, -100]}, "F")
    found = compare(curves)
    assert [one["value"] for one in found["iqm"]] == pytest.approx([1, 0.25])
    assert found["improvement"][0]["value"] == pytest.approx(0.875)
    assert "too few" in found["verdicts"][0]
    found = compare(curves, ranges={"E": (0, 20), "F": (-200, 0)})
    assert (found["ranges_from"], found["iqm"][0]["value"]) == ("user", pytest.approx(0.5))
    with pytest.raises(trimtab.UsageError, match="F has none"):
        compare(curves, ranges={"E": (0, 20)})


def test_a_diverged_seed_stays_in_and_an_interrupted_one_is_listed(tmp_path):
    write_run(tmp_path / "0", "td3", 0, {40: 1, 100: 10})
    write_run(tmp_path / "1", "td3", 1, {40: 2}, **DIVERGED)
    write_run(tmp_path / "2", "td3", 2, {40: 900}, status="interrupted")
    found = dict(trimtab.compare(tmp_path))
    assert (found["scores"][0]["step"], found["scores"][0]["by_seed"]) == (100, {"0": 10, "1": 2})
    flagged = [(one["status"], one["counted"]) for one in found["flagged"]]
    assert flagged == [("diverged", True), ("unfinished", False)]
    with pytest.raises(trimtab.UsageError, match=r"nothing to compare.*unfinished"):
        trimtab.compare(tmp_path / "2")


def test_settings_besides_the_agent_are_warned_of(tmp_path):
    write_run(tmp_path / "td3", "td3", 0, {100: 1}, tau=0.1, log_every=7)
    write_run(tmp_path / "sac", "sac", 0, {100: 2}, tau=0.1)
    assert not dict(trimtab.compare(tmp_path))["warnings"]
    write_run(tmp_path / "sac", "sac", 0, {100: 2}, tau=0.1, hidden=(8, 8))
    (warning,) = dict(trimtab.compare(tmp_path))["warnings"]
    assert "hidden is 8x8 for sac, 256x256 for td3" in warning


def test_one_agents_different_runs_are_never_pooled_and_no_seed_counts_twice(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_run("old/0", "td3", 0, {100: 1})
    write_run("new/0", "td3", 0, {100: 2, 200: 3})
    write_run("wide/1", "td3", 1, {100: 4}, hidden=(512,))
    assert means(dict(trimtab.compare("old", "new"))) == {"td3 (old)": 1, "td3 (new)": 2}
    found = dict(trimtab.compare(".", "wide"))
    assert means(found) == {"td3 hidden=256x256": 2, "td3 hidden=512": 4}
    assert "is there twice" in found["warnings"][0]


def test_names_stay_text_in_every_format(tmp_path, capsys):
    path = write_csv(tmp_path / "curves.csv", flat({HOSTILE: [-1, -2], "b": [-30, -31]}))

    def printed(*flags):
        assert main(["compare", str(path), *flags]) == 0
        text = capsys.readouterr().out
        assert "\x1b" not in text
        return text

    assert "is better than b" in " ".join(printed().split())
    assert json.loads(printed("--json"))["scores"][0]["agent"] == HOSTILE
    rows = list(csv.DictReader(io.StringIO(printed("--csv"))))
    assert rows[0]["agent"].startswith("'=1+1") and float(rows[0]["value"]) == -1.5
    assert rows[2]["verdict"].startswith("'=1+1")
    assert r"\<img" in printed("--markdown") and r"50%\_\|\#" in printed("--markdown")
    assert r"\$\textbackslash{}input\{a\}\$ \& 50\%\_\textbar{}\#" in printed("--latex")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no LaTeX")
def test_the_latex_compiles_whatever_the_names(tmp_path):
    names = ["[a]*", r"$\input{a}$ & 50%_|#~^<>", "td3 tau=0.1 é…"]
    for rank, env, seed in itertools.product(range(3), ("ALE/Pong_v5", "E"), range(3)):
        labels = {"study": {"agent": names[rank], "env": env}}
        write_run(tmp_path / f"{rank}/{env}/{seed}", "td3", seed, {10: rank - seed}, more=labels)
    tables = trimtab.compare(tmp_path).to_latex()
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "a.tex").write_text(f"{start}\n{tables}\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "a.tex"]
    compiled = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert compiled.returncode == 0 and tables.count("\\toprule") >= 3, compiled.stdout


def test_exported_curves_give_the_same_comparison_and_diagnostics(tmp_path, capsys):
    for seed in range(3):
        write_run(tmp_path / f"runs/a{seed}", "td3", seed, {10: seed / 3, 20: -1.234 * seed})
        folder = write_run(tmp_path / f"runs/b{seed}", "sac", seed, {10: 1, 20: 7.1 + seed})
        folder.write_diagnostics([{"step": step, "policy_sigma": 1 / step} for step in (5, 10)])
    write_run(tmp_path / "runs/b3", "sac", 3, {10: 2}, "failed", "DivergedError: no")
    write_run(tmp_path / "runs/b4", "sac", 4, {10: 99}, "running")
    assert main(["compare", str(tmp_path / "runs"), "--curves"]) == 0
    out, err = capsys.readouterr()
    assert "1 run(s) are unfinished, and are left out" in err
    (path := tmp_path / "curves.csv").write_text(out)
    before, after = dict(trimtab.compare(tmp_path / "runs")), dict(trimtab.compare(path))
    assert (after["scores"], after["tests"]) == (before["scores"], before["tests"])
    assert after["warnings"] == ["1 run(s) diverged, and count with their last evaluation."]
    assert "sac,E,0,5,,,0.2\nsac,E,0,10,1.0,1.0,0.1\n" in out
    assert trimtab.compare(path).to_curves() == out


def test_a_name_in_exported_curves_is_no_formula(tmp_path):
    text = trimtab.compare(write_csv(tmp_path / "in.csv", flat({HOSTILE: [1]}))).to_curves()
    assert text.splitlines()[1].startswith("\"'=1+1") and "\x1b" not in text
