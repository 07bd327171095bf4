import base64
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
import scipy.stats
from PIL import Image

import trimtab
from tests.curves import HOSTILE, write_run
from trimtab.cli.main import main
from trimtab.display.bands import Line, averaged, band

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    for index, agent in enumerate(["td3", "sac"]):
        for seed in range(3):
            curve = {step: step * (1 + index + seed / 5) for step in range(100, 1001, 100)}
            run = write_run(folder / f"runs/{agent}/{seed}", agent, seed, curve, env=HOSTILE)
    run.write_diagnostics([{"step": 500, "policy_sigma": 0.5}, {"step": 1000, "policy_sigma": 0.2}])
    write_run(folder / "runs/bad", "td3", 9, {}, "failed", "EnvError: <b>jammed</b>", HOSTILE)
    words = ["report", folder / "runs", "--out", folder / "r.html", "--figures", folder / "figures"]
    assert main(list(map(str, words))) == 0
    return folder


def test_the_band_is_a_t_interval_and_a_diverged_seed_is_carried_on():
    x = np.array([1.0, 2.0, 3.0])
    lines = [Line(x, x), Line(x[:1], x[:1] * 5, "diverged"), Line(x, 9 * x, "unfinished")]
    assert (band(lines).mean.tolist(), band(lines).margin) == ([3, 3.5, 4], None)
    mean = band([*lines, Line(x, 2 * x)])
    interval = scipy.stats.ttest_1samp([3, 5, 6], 0).confidence_interval()
    assert mean.mean[-1] + mean.margin[-1] == pytest.approx(interval.high)


def test_the_page_has_every_part_and_each_figure_comes_in_three_formats(folder):
    page = (folder / "r.html").read_text(encoding="utf-8")
    for part in ("sac is better than td3", "Wall time", "Policy σ", "gaussian for sac", "jammed"):
        assert part in page
    starts = sorted((p.suffix, p.read_bytes()[:4]) for p in (folder / "figures").iterdir())
    assert starts == sorted([(".pdf", b"%PDF"), (".png", b"\x89PNG"), (".svg", b"<?xm")] * 2)


def test_averaging_keeps_the_mean_and_the_last_step():
    line = averaged(Line(np.arange(1.0, 9), np.arange(8.0)), 2)
    assert (line.x.tolist(), line.y.tolist()) == ([4, 8], [1.5, 5.5])


def test_a_single_runs_page_has_its_diagnostics_and_a_video(finished, tmp_path):
    page = trimtab.report(finished, out=tmp_path / "r.html", video=True).read_text(encoding="utf-8")
    titles = re.findall(r"<figcaption>(\w+ ?\w*)", page)
    for title in ("Training return", "Training episodes", "Q or", "Critic loss", "Entropy"):
        assert title in titles
    assert "Steps per" in titles and "<td>normalize_observations</td>" in page
    assert base64.b64decode(re.search(r'base64,(.*?)"', page)[1])[4:8] == b"ftyp"


def test_success_and_the_environments_arguments_show_unasked(tmp_path):
    for agent, success in ("dense", 0.25), ("sparse", 1):
        more = {"env": {"name": "Arm", "kwargs": {"reward": agent}}}
        more["study"] = {"agent": agent, "env": "Arm"}
        curve = {100: (1, {"is_success": success, "wear": 2})}
        write_run(tmp_path / agent, "sac", 0, curve, more=more)
    page = trimtab.report(tmp_path, out=tmp_path / "r.html").read_text(encoding="utf-8")
    assert "<td>env_kwargs.reward</td><td>dense for dense; sparse for sparse</td>" in page
    assert all(x in page for x in ("<figcaption>is_success<", "<figcaption>wear<", ">25%</td>"))


def test_a_report_overwrites_no_other_kind_of_file(folder):
    with pytest.raises(trimtab.UsageError, match=r"\.html"):
        trimtab.report(folder / "runs", out=folder / "runs/bad/run.json")


@pytest.mark.skipif(not CHROMIUM, reason="no Chromium")
def test_chromium_draws_the_curves_offline_and_names_stay_text(folder):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom "
    flags += "--disable-background-networking --disable-component-update --window-size=1100,1000"
    command = [CHROMIUM, *flags.split(), "--host-resolver-rules=MAP * ~NOTFOUND"]
    command += [f"--user-data-dir={folder / 'profile'}", f"--screenshot={folder / 'page.png'}"]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    opened = subprocess.run(
        [*command, (folder / "r.html").as_uri()], capture_output=True, timeout=90
    )
    dom = opened.stdout.decode()
    assert '&lt;img src=x onerror="alert(1)"&gt; $\\input{a}$' in dom
    assert not any(tag in dom for tag in ("<img", "<b>", "<script", "<link"))
    with Image.open(folder / "page.png") as image:
        pixels = np.array(image.convert("RGB"))
    for color in ((0x00, 0x72, 0xB2), (0xD5, 0x5E, 0x00)):
        assert (pixels == color).all(-1).sum() > 200


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="no Chromium")
@pytest.mark.parametrize("width", [1100, 360])
def test_values_show_on_hover_and_agents_hide(folder, width):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.goto((folder / "r.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        last, shown = (
            page.locator(".hover").first.locator("> div").last,
            page.locator(".hover p:visible"),
        )
        assert shown.count() == 0
        last.hover()
        assert shown.inner_text().split("\n") == ["Steps: 1,000", "sac: 2,200.0", "td3: 1,200.0"]
        page.get_by_label("td3").uncheck()
        last.hover()
        assert shown.inner_text().split("\n") == ["Steps: 1,000", "sac: 2,200.0"]
        assert page.locator("figure").first.locator("path.mean:visible").count() == 1
