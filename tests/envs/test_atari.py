import json
import subprocess
import sys

import gymnasium as gym
import jax
import numpy as np
import pytest
from PIL import Image

import trimtab
from tests.envs.test_libraries import collecting
from tests.helpers import assert_same, train
from trimtab import UsageError
from trimtab.config.atari import preset_for
from trimtab.config.editions import in_edition_of
from trimtab.replay import ring
from trimtab.studies import design
from trimtab.training import first_weights

GAME = dict(size=1, agent="paac-nips", num_workers=0)


def test_frames_and_scores_are_those_of_the_plain_emulator():
    """Space Invaders pays 5 to 30 a hit, flickers, and has three lives."""
    with collecting("ALE/SpaceInvaders-v5", **GAME) as collector:
        rows = []
        while not collector.finished:
            rows.append(collector.advance(np.ones((1, 1), np.float32)))
        assert collector.envs.traits.time_limit == 27_000
        collector._episodes[0] = 0
        waited = np.random.default_rng(collector.episode_seed(0)).integers(31) + 2

    settings = dict(frameskip=1, repeat_action_probability=0, obs_type="grayscale")
    env = gym.make("ALE/SpaceInvaders-v5", **settings)
    env.reset(seed=0)
    steps = [env.step(0) for _ in range(waited)]
    while not steps[-1][2]:
        steps.append(env.step(1))
    assert steps[-1][4]["lives"] == 0 and len(rows) == -((waited - len(steps)) // 4)
    assert collector.finished[0].total_reward == sum(step[1] for step in steps)
    assert max(row.rewards[0] for row in rows) >= 5 and rows[-1].terminated[0]

    def frame(step):
        last = waited - 1 + 4 * step
        pooled = np.maximum(steps[last][0], steps[last - 1][0])
        return np.array(Image.fromarray(pooled).resize((84, 84), Image.Resampling.NEAREST))

    for step in (0, 2, 100):
        expected = [frame(max(0, step - back)) for back in (3, 2, 1, 0)]
        differs = rows[step].observations["observation"][0] != expected
        # These columns fall exactly between two pixels.
        assert set(differs.nonzero()[2]) <= {10, 31, 52, 73}


def test_a_script_without_a_main_guard_starts_workers_quietly(tmp_path):
    (tmp_path / "script.py").write_text(
        "from tests.envs.test_libraries import collect, collecting\n"
        "with collecting('ALE/Pong-v5', 1, agent='paac-nips') as c: print(len(collect(c, 3)))"
    )
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("3\n", "")


def test_the_preprocessing_can_be_turned_off_but_not_contradicted():
    kwargs = {"obs_type": "ram"}
    with collecting("ALE/Pong-v5", kwargs=kwargs, atari_preprocessing=False, **GAME) as collector:
        assert collector.observations["observation"].shape == (1, 128)
    with pytest.raises(UsageError, match=r"sets obs_type itself.*atari_preprocessing=False"):
        train("ppo", "ALE/Pong-v5", 16, env_kwargs=kwargs)
    with pytest.raises(UsageError, match="Did you mean 'ALE/Pong-v5'"):
        trimtab.train("paac-nips", "ALE/pong-v5")


def test_the_emulator_gives_the_same_steps_with_and_without_a_wrapper_around_it():
    def played(kwargs):
        with collecting("ALE/Breakout-v5", kwargs=kwargs, **GAME) as collector:
            return [collector.advance(np.float32([[t % 2]])) for t in range(300)]

    direct = played({})
    assert any(row.terminated[0] for row in direct)
    assert_same(direct, played({"max_episode_steps": 10**5}))


def test_replay_keeps_each_frame_once_and_gives_back_the_stacks():
    with collecting("ALE/Breakout-v5", 1, agent="dqn") as collector:
        spaces = collector.envs.traits.spaces
        rows = [collector.advance(np.ones((1, 1), np.float32)) for _ in range(150)]
    steps = jax.tree.map(lambda *x: np.stack(x), *rows)
    replay = ring.store(spaces, ring.init(spaces, 1, 150, 4), steps)
    assert (
        replay.steps.observations["observation"].shape == (154, 1, 1, 84, 84) and steps.ended.any()
    )
    batch = ring.gather(
        spaces, replay, np.arange(150), np.zeros(150, int), np.ones((150, 1), bool), 1
    )
    expected = jax.tree.map(lambda x: x[:, 0], (steps.observations, steps.next_observations))
    assert_same((batch.observations, batch.next_observations), expected)


def test_a_lost_life_ends_an_episode_for_learning_only():
    with collecting("ALE/Breakout-v5", 1, agent="dqn-nature") as collector:
        collector._ends_with_lives, rows = True, []
        while not collector.finished:
            rows.append(collector.advance(np.ones((1, 1), np.float32)))
    assert sum(row.terminated[0] and row.ended[0] for row in rows) == 5
    assert collector.finished[0].length == len(rows)


@pytest.mark.parametrize(
    ("env", "settings", "shared"),
    [
        ("ALE/Pong-v5", {}, True),
        ("ale_py:PongNoFrameskip-v4", dict(hidden=(64, 64)), True),
        ("CartPole-v1", {}, False),
        ("ALE/Pong-v5", dict(atari_preprocessing=False), False),
        ("ALE/Pong-v5", dict(critic_lr=1e-3), False),
    ],
)
def test_a_preset_takes_its_values_for_atari_unless_they_are_contradicted(env, settings, shared):
    study = {"agents": ["ppo"], "envs": [env], "seeds": 1, "settings": settings}
    (job,) = design.read_jobs(study, {}, {})
    assert job.config == first_weights.prepare("ppo", settings, None, None, env)[0]
    assert job.config.shared_network == shared and job.config == job.config.replace(**settings)


@pytest.mark.parametrize(("agent", "steps"), [("ppo", 10_000_000), ("paac-nips", 1_000_000)])
def test_only_a_preset_that_adapts_to_atari_has_a_longer_default_budget(agent, steps, tmp_path):
    small = dict(num_envs=1, num_workers=0, eval_every=0, log_every=1, progress=False)
    trimtab.train(agent, "ALE/Pong-v5", out=tmp_path, callback=lambda event: event.stop(), **small)
    assert json.loads((tmp_path / "run.json").read_text())["steps"] == steps


def test_a_study_that_began_without_those_values_goes_on_without_them():
    plain, for_atari = trimtab.preset("ppo"), preset_for("ppo", "ALE/Pong-v5", {})
    record = {"agent": "ppo", "family": "on-policy", "settings": plain.to_dict()}
    assert in_edition_of(record, for_atari) == plain
    assert in_edition_of(record | {"settings": for_atari.to_dict()}, for_atari) == for_atari
