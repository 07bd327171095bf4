"""Runs stored in each released format. They are never regenerated: every release must open them."""

import shutil
from pathlib import Path

import pytest

import trimtab
from tests.helpers import assert_close
from tests.studies.running import record, start

RELEASED = Path(__file__).parent / "released"
STATE = [0, 1, 0]
# From the release that wrote them: the action as stored, and the action and value at step 80.
AS_RELEASED = {
    "td3": (-0.215550, -0.238841, 0.274754),
    "ppo": (0.005731, 0.006041, 1.164070),
    "sac-group/seed-0": (0.302398, 0.306831, 0.252094),
    "sac-group/seed-1": (-0.487975, -0.464373, -0.419855),
}


def test_format_1_loads_and_resumes(tmp_path):
    folder = shutil.copytree(RELEASED / "format-1", tmp_path / "run")
    assert trimtab.load(folder, "best").step == 48
    assert trimtab.load(folder)(STATE) == pytest.approx([0.195963], abs=1e-5)
    assert trimtab.resume(folder).value(STATE) == pytest.approx(9.28568, abs=1e-3)
    run = trimtab.resume(folder, steps=120)
    assert [one.step for one in run.evaluations] == [48, 80, 120]
    assert run.evaluations[0].mean == -110.78293204195475


@pytest.mark.parametrize("name", ["td3", "ppo", "sac-group/seed-1"])
def test_a_run_goes_on_as_under_its_release(name, tmp_path):
    folder = shutil.copytree(RELEASED / f"format-1-{name}", tmp_path / "run")
    stored = trimtab.load(folder)(STATE)
    run = trimtab.resume(folder, steps=80)
    found = (*stored, *run.policy(STATE), run.value(STATE))
    assert found == pytest.approx(AS_RELEASED[name], abs=2e-5)
    assert record(folder)["resumes"][0]["exact"]


@pytest.mark.parametrize(("name", "stored"), [("td3", -0.227414), ("ppo", 0.005854)])
def test_a_checkpoint_of_format_2_goes_on_to_the_same_end(name, stored, tmp_path):
    """These are the runs above, at step 60."""
    folder = shutil.copytree(RELEASED / f"format-2-{name}", tmp_path / "run")
    assert trimtab.load(folder)(STATE) == pytest.approx([stored], abs=2e-5)
    run = trimtab.resume(folder, steps=80)
    found = (*run.policy(STATE), run.value(STATE))
    assert found == pytest.approx(AS_RELEASED[name][1:], abs=2e-5)


@pytest.mark.slow
def test_a_group_goes_on_as_under_its_release(tmp_path):
    out = shutil.copytree(RELEASED / "format-1-sac-group", tmp_path / "runs")
    words = "train sac Pendulum-v1 --steps 80 --seeds 2 --vmap 2 --hidden 4 --batch-size 8"
    words += " --learning-starts 8 --random-steps 8 --diagnostics-every 0 --eval-every 40"
    words += ' --eval-episodes 1 --env-kwargs {"max_episode_steps":15}'
    assert start(f"{words} --out {out}").wait() == 0
    for seed in ("seed-0", "seed-1"):
        assert record(out / seed)["resumes"][0]["seed_group"] == [0, 1]
        action = AS_RELEASED[f"sac-group/{seed}"][1]
        assert trimtab.load(out / seed)(STATE) == pytest.approx([action], abs=2e-5)


def test_todays_sprint_starts_from_a_released_one_with_its_networks():
    settings = dict(eval_every=0, diagnostics_every=0, actor_lr=0, num_envs=2, progress=False)
    run = trimtab.train("sprint", "Pendulum-v1", 16, init_from=RELEASED / "format-1", **settings)
    assert (run.config.hidden, run.config.bins, run.config.layer_norm) == ((4,), 0, False)
    assert run.config.tau == trimtab.preset("sprint").tau
    assert_close(run.policy._actor.net, trimtab.load(RELEASED / "format-1")._actor.net)
    with pytest.raises(trimtab.UsageError, match=r"hidden=\(4,\), and this run has hidden=\(8,\)"):
        trimtab.train("sprint", "Pendulum-v1", 16, init_from=RELEASED / "format-1", hidden=8)
