"""The contract that every preset keeps."""

import json

import gymnasium as gym
import numpy as np
import pytest

import trimtab
from tests.helpers import slow_among, table, train
from trimtab.config.presets import PRESETS

ABLATIONS = [name for name in PRESETS if name.startswith(("td3-no-", "ahe-"))]


@pytest.mark.parametrize("name", slow_among(PRESETS, *ABLATIONS))
def test_it_trains_saves_and_acts(name, tmp_path):
    config, policies = trimtab.preset(name), []
    if config.family == "off-policy":
        settings = dict(actor_hidden=None, chunk_updates=min(2, config.chunk_updates))
        if config.offline:
            trimtab.record(np.sum, "Pendulum-v1", 1, out=tmp_path / "shown")
            settings["demonstrations"] = tmp_path / "shown"
    else:
        settings = dict(num_envs=2, rollout_length=8)
    discrete = getattr(config, "policy", "") == "greedy"
    if discrete:
        settings |= dict(num_envs=2, delay=min(config.delay, 4), critic_lr=0.01)
    run = train(
        name,
        "CartPole-v1" if discrete else "Pendulum-v1",
        96,
        out=tmp_path,
        env_kwargs={"max_episode_steps": 12},
        hidden=(8,) * len(config.hidden),
        eval_every=48,
        eval_episodes=1,
        callback=lambda event: policies.append(event.policy),
        **settings | (dict(image_size=8, conv_filters=(4,)) if config.pixels else {}),
    )
    space = (
        gym.spaces.Box(0, 255, (8, 8, 9), np.uint8)
        if config.pixels
        else gym.spaces.Box(-1, 1, (3 + discrete,))
    )
    space.seed(0)
    observations = np.array([space.sample() for _ in range(5)])
    actions = run.policy(observations)
    if discrete:
        assert actions.shape == (5,) and set(actions) <= {0, 1}
        assert not np.array_equal(run.value(observations), policies[0]._value(observations))
    else:
        assert actions.shape == (5, 1) and actions.dtype == np.float32
        assert np.abs(actions).max() <= 2 and not np.array_equal(actions, policies[0](observations))
    np.testing.assert_array_equal(trimtab.load(tmp_path)(observations), actions)
    assert [int(row["step"]) for row in table(tmp_path / "evaluations.csv")] == [48, 96]
    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["agent"], record["status"], record["step"]) == (name, "finished", 96)
    assert config.from_dict(record["settings"], name) == run.config
