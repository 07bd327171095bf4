"""Each finding on an environment that is built to cause it, and on none that is healthy."""

import html
import re

import numpy as np
import pytest

import trimtab
from tests.helpers import learn, stop_at
from tests.probes import Constant, Match, box
from trimtab.runs.folder import RunFolder
from trimtab.runs.ownership import event_files
from trimtab.runs.tensorboard import read_scalars
from trimtab.training.checkup import discounted_return

KINDS = ("never seen", "sit at their bounds", "runs away", "still improving")


class Needle(Match):
    """Only one exact action is ever rewarded."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(abs(action[0] - 0.123) < 1e-7), *rest


class Push(Match):
    """More force always pays."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(action[0]), *rest


class Escaping(Match):
    """Each episode is cut off in a state beyond all those that it is ever in. A critic can only
    extrapolate there, and bootstraps from that."""

    observation_space = box(2, low=-100, high=100)

    def step(self, action):
        _, reward, *_ = super().step(action)
        return np.float32([5 * self.sign, 0]), reward, False, True, {}


class Easing(Match):
    """It pays more with each episode."""

    episodes = 0

    def step(self, action):
        observation, reward, ended, *rest = super().step(action)
        self.episodes += ended
        return observation, reward + self.episodes, ended, *rest


def findings(agent, env, folder, steps=1500, **settings):
    periods = dict(eval_every=steps // 15, eval_episodes=4, log_every=steps // 15)
    learn(agent, env, steps, out=folder / "run", **periods | settings)
    page = trimtab.report(folder / "run", out=folder / "r.html").read_text(encoding="utf-8")
    section = re.search(r'<section class="findings">.*?</section>', page, re.DOTALL)
    return [kind for kind in KINDS if section and kind in html.unescape(section[0])]


@pytest.mark.parametrize(
    ("env", "kind"), [*zip((Needle, Push, Escaping, Easing), KINDS, strict=True)]
)
def test_each_finding_has_its_cause(env, kind, tmp_path):
    assert kind in findings("td3", env, tmp_path)


@pytest.mark.parametrize(("agent", "steps"), [("td3", 1500), ("sac", 3000), ("ppo", 12_000)])
def test_a_healthy_run_has_none(agent, steps, tmp_path):
    assert findings(agent, Match, tmp_path, steps) == []


def test_the_real_return_is_the_critics_fixed_point():
    assert discounted_return(np.array([1.0, 2.0]), True, 0.5) == 2
    assert discounted_return(np.ones(8), False, 0.9) == pytest.approx(10)
    logged = {}
    settings = dict(eval_every=1500, callback=lambda event: logged.update(event.metrics))
    run = learn("td3", Constant, 1500, **settings)
    assert logged["eval/discounted_return"] == pytest.approx(10)
    assert logged["eval/value"] == pytest.approx(run.value([0])) == pytest.approx(10, rel=0.1)


def test_steps_that_a_crash_undid_are_not_drawn(tmp_path):
    def crash(event):
        assert event.step < 70

    settings = dict(out=tmp_path, log_every=10, checkpoint_every=40)
    with pytest.raises(AssertionError):
        learn("td3", Constant, 100, callback=crash, **settings)
    trimtab.resume(tmp_path, env=Constant, callback=stop_at(60), progress=False)
    scalars, _ = read_scalars(event_files(RunFolder(tmp_path)))
    assert scalars["train/return"][0].tolist() == [10, 20, 30, 40, 50, 60]
