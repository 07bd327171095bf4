import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import trimtab
from tests.helpers import table, train
from tests.probes import Constant
from trimtab.cli.main import main
from trimtab.errors import TrimtabWarning


class Crashing(Constant):
    """It crashes on the last of 4 steps. Its height is 1, 3, 2, 0, and it scrapes once."""

    def __init__(self):
        super().__init__(length=4, terminated=True, truncated=False)

    def step(self, action):
        *result, _ = super().step(action)
        info = {"crashed": self.t == 4, "body": {"height": [1, 3, 2, 0][self.t - 1], "name": "a"}}
        return *result, info | ({"body": info["body"] | {"scrape": 5}} if self.t == 2 else {})


class Scripted(Constant):
    """Its episodes follow a script, whatever the policy does."""

    def __init__(self, script):
        super().__init__(length=1)
        self.script = iter(script)

    def step(self, action):
        reward, info = next(self.script)
        return np.zeros(1, np.float32), reward, True, False, info


def vector(mode):
    return lambda: SyncVectorEnv([Crashing] * 2, autoreset_mode=mode)


@pytest.fixture(scope="module")
def crashing(tmp_path_factory):
    out = tmp_path_factory.mktemp("crashing")
    return train("td3", "tests.test_metrics:Crashing", 40, out=out, eval_every=40, eval_episodes=4)


@pytest.mark.parametrize(
    "env",
    [
        Crashing,
        lambda: gym.wrappers.RecordEpisodeStatistics(Crashing()),
        vector(AutoresetMode.NEXT_STEP),
        vector(AutoresetMode.SAME_STEP),
    ],
)
def test_each_info_value_is_reduced_in_four_ways_and_nested_ones_count(crashing, env):
    played = trimtab.evaluate(crashing.policy, env, 4)
    assert played.metrics == {"crashed": 0.25, "body/height": 1.5, "body/scrape": 5}
    expected = {"crashed": (1, 1, 1), "body/height": (0, 6, 3), "body/scrape": (5, 5, 5)}
    assert played.reductions == {
        f"{key}:{how}": value
        for key, values in expected.items()
        for how, value in zip(("last", "sum", "max"), values, strict=True)
    }


def test_an_episode_that_is_silent_on_a_value_adds_nothing_to_its_sum():
    played = trimtab.evaluate(lambda _: 0, Scripted([(0, {"hit": 6}), (0, {}), (0, {})]), 3)
    assert (played.metrics["hit"], played.reductions["hit:sum"]) == (6, 2)


def test_the_command_and_the_folder_show_that_every_episode_crashed(crashing, capsys):
    assert table(crashing.path / "evaluations.csv")[0]["info/crashed:max"] == "1.0"
    assert main(["eval", str(crashing.path), "--episodes", "4"]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert lines[1][-4:] == ["last", "sum", "max", "mean"]
    assert ["crashed", "1", "1", "1", "0.25"] in lines
    found = dict(trimtab.compare(crashing, metric="crashed", lower_is_better=True))
    assert "crashed:max" in found["warnings"][0]


SCRIPT = [
    (9, {"is_success": False, "wear": 3}),
    (1, {"is_success": True, "wear": 4}),
    (2, {"is_success": True, "wear": 5}),
    (0, {"wear": 1}),
    (5, {}),
]


@pytest.mark.parametrize(
    ("settings", "step"),
    [
        ({}, 10),
        ({"metric": "is_success"}, 30),
        ({"metric": "wear:max", "lower_is_better": True}, 40),
    ],
)
def test_the_metric_chooses_the_best_policy_and_the_return_settles_ties(settings, step, tmp_path):
    evaluation = dict(eval_env=lambda: Scripted(SCRIPT), eval_every=10, eval_episodes=1)
    train("td3", Constant, 50, out=tmp_path, **evaluation, **settings)
    assert trimtab.load(tmp_path, "best").step == step


def test_the_bar_shows_success_and_the_metric_and_a_misspelt_one_is_named(capsys):
    evaluation = dict(eval_env=lambda: Scripted(SCRIPT[1:]), eval_every=20, eval_episodes=1)
    train("td3", Constant, 20, **evaluation, metric="wear", progress=True)
    assert "return 1  success 100%  wear 4" in capsys.readouterr().err
    with pytest.warns(TrimtabWarning, match="no 'waer'.*Did you mean 'wear'"):
        train("td3", Constant, 20, **evaluation, metric="waer")
    with pytest.raises(trimtab.UsageError, match="one return"):
        train("td3", Constant, 20, metric="return:max")
