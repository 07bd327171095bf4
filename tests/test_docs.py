import importlib
import itertools
import json
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import trimtab
from tests.helpers import needs_opengl, train
from tests.probes import Constant
from trimtab.cli.main import main
from trimtab.cli.parser import parse_arguments
from trimtab.comparison.table_file import read_curves
from trimtab.studies import design

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RESULTS = sorted(ROOT.glob("benchmarks/results/*.csv"))
# In an order in which each page's examples find the files that earlier ones made.
EXAMPLES = ["README", "tutorial", "environments", "agents", "from-stable-baselines3", "own-loop"]
EXAMPLES += ["runs", "studies", "comparing", "metrics", "reports", "tuning"]
EXAMPLES += ["deployment", "on-policy", "architecture"]
EXAMPLES += ["goals", "demonstrations", "partial-observations", "discrete", "atari"]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")  # For want of an author.
SHRUNK = "--steps 160 --hidden 8 8 --eval-every 160 --eval-episodes 1 --eval-max-steps 20"


def read(name):
    path = name if isinstance(name, Path) else next(p for p in PAGES if p.stem == name)
    return path.read_text(encoding="utf-8")


def blocks(name):
    return re.findall(r"^```(\w+)\n(.*?)^```", read(name), re.DOTALL | re.MULTILINE)


def commands(text):
    lines = re.findall(r"^trimtab (.*)", text.replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.fixture
def run_examples(tmp_path, monkeypatch):
    """Runs the pages in one folder, with short runs and small networks."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    sys.modules.pop("my_robot", None)  # Other tests write one too.
    real, names = trimtab.train, {}
    for seed in range(3):
        (folder := Path(f"logs/{seed}")).mkdir(parents=True)
        np.savez(folder / "evaluations.npz", timesteps=[80, 160], results=[[-9, -7], [-seed, -5]])

    def short(agent, env, steps=None, **settings):
        small = dict(hidden=(8, 8), eval_episodes=1, diagnostics_every=0)
        return real(agent, env, 160, **settings | small)

    def run(command):
        for language, code in (block for page in EXAMPLES for block in blocks(page)):
            if file := re.match(r"# (\w+\.\w+)\n", code):
                Path(file[1]).write_text(code, encoding="utf-8")
                importlib.invalidate_caches()
            elif language == "python":
                with monkeypatch.context() as patch:
                    patch.setattr(trimtab, "train", short)
                    exec(code, names)
            elif language == "sh":
                for words in commands(code):
                    command(words)
        return names

    yield run
    sys.modules.pop("my_robot", None)


def test_the_python_examples_run(run_examples):
    def export_only(words):
        if words[:2] == ["export", "runs/pendulum"]:
            assert main(words) == 0

    names = run_examples(export_only)
    assert names["actions"][0] == pytest.approx(names["action"], abs=1e-5)
    for page in PAGES:
        assert page.stem in EXAMPLES or "python" not in dict(blocks(page))


@needs_opengl
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Evaluation episodes")
def test_the_commands_run(run_examples):
    ends = itertools.count(320, 160)  # A resume with new settings needs steps that are left.

    def shrunk(words):
        more = {"train": SHRUNK, "study": f"{SHRUNK} --seeds 1 --agents td3"}
        more["resume"] = f"--steps {next(ends)}" if words[0] == "resume" else ""
        more["eval"] = "--episodes 1 --max-steps 5"
        more["tune"] = f"{SHRUNK} --trials 2 --finalists 1 --seeds 2"
        if "--recurrent" in words:
            more["train"] += " --steps 1024"  # One rollout of that example.
        if "--render" in words:
            return
        fewer = ["--seeds", "2"] if words[0] == "train" and "--seeds" in words else []
        assert main([*words, *more.get(words[0], "").split(), *fewer]) == 0, words

    run_examples(shrunk)
    assert all(Path(name).exists() for name in ("run.mp4", "report.html", "figures"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    for words in commands(read(page)):
        parse_arguments(words[: words.index(">")] if ">" in words else words)
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", read(page)):
        path = page.parent / target if target else page
        assert path.exists() or target.startswith("https://"), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", read(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_the_settings_reference_matches_the_code():
    rows = set(
        re.findall(r"^\| `(\w+)` \| `(.*?)` \| (.*?)(?: One of .*)? \|$", read("settings"), re.M)
    )
    fields = [*trimtab.OffPolicyConfig._settings(), *trimtab.OnPolicyConfig._settings()]
    assert rows == {
        (one.name, json.dumps("auto" if one.default is None else one.default), one.metadata["help"])
        for one in fields
    }


def test_every_logged_metric_is_explained(tmp_path):
    logged = set()
    trimtab.record(lambda _: 0, Constant, 1, out=tmp_path)
    for agent, settings in (("sac", dict(demonstrations=tmp_path)), ("ppo", {})):
        settings |= dict(eval_every=20, callback=lambda event: logged.update(event.metrics))
        train(agent, Constant, 40, **settings)
    explained = set(re.findall(r"`(\w+/\w+)`", read("settings").partition("## Logged metrics")[2]))
    assert logged == explained - {"time/save_seconds"}


@pytest.mark.parametrize("family", ["off-policy", "on-policy"])
def test_each_equation_names_a_function_that_exists(family):
    package = f"trimtab.agents.{family.replace('-', '_')}"
    elsewhere = {"noise": "trimtab.distributions"}
    found = re.findall(r"\| `(\w+)\.(\w+)` \|$", read(family), re.MULTILINE)
    assert len(found) >= 6
    for module, function in found:
        home = elsewhere.get(module, package) if family == "off-policy" else package
        assert callable(getattr(importlib.import_module(f"{home}.{module}"), function))


def test_the_example_study_and_the_table_of_built_in_ones_match_the_code(tmp_path):
    (tmp_path / "my.toml").write_text(dict(blocks("studies"))["toml"])
    assert len(trimtab.study(tmp_path / "my.toml", tmp_path / "out", dry_run=True).runs) == 60
    for name, path in design.BUILT_IN.items():
        runs = len(design.read_jobs(path, {}, {}))
        assert re.search(rf"\| `{name}` \|.*\| {runs} \|", read("studies"))


@pytest.mark.parametrize("path", RESULTS, ids=lambda path: path.name)
def test_each_file_of_results_is_well_formed_and_has_a_page(path):
    warnings = []
    assert read_curves(path, warnings) and not warnings
    assert any(f"results/{path.name}" in read(page) for page in PAGES)
