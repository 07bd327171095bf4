import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import trimtab
from trimtab.cli.parser import parse_arguments
from trimtab.studies import design

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize("family", [trimtab.OffPolicyConfig, trimtab.OnPolicyConfig])
def test_the_settings_reference_matches_the_code(family):
    page = read(ROOT / "docs/settings.md")
    for field in family._settings():
        default = json.dumps("auto" if field.default is None else field.default)
        assert f"| `{field.name}` | `{default}` | {field.metadata['help']}" in page


def test_the_deployment_examples_run(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trimtab.export(shutil.copytree(finished.path, "runs/pendulum"), "policy.onnx")
    names = {}
    for code in re.findall(r"```python\n(.*?)```", read(ROOT / "docs/deployment.md"), re.DOTALL):
        exec(code, names)
    assert names["actions"][0] == pytest.approx(finished.policy([1, 0, 0]), abs=1e-5)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    for line in re.findall(r"^trimtab (.*)", read(page).replace("\\\n", ""), re.MULTILINE):
        parse_arguments(shlex.split(line, comments=True))
    for target in re.findall(r"\]\(([^)#]+)", read(page)):
        assert (page.parent / target).exists(), target


def test_the_example_study_and_the_table_of_built_in_ones_match_the_code(tmp_path):
    page = read(ROOT / "docs/studies.md")
    (tmp_path / "my.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    assert len(trimtab.study(tmp_path / "my.toml", tmp_path / "out", dry_run=True).runs) == 60
    for name, path in design.BUILT_IN.items():
        assert re.search(rf"\| `{name}` \|.*\| {len(design.read_jobs(path, {}, {}))} \|", page)
