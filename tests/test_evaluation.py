import gymnasium as gym
import numpy as np
import pytest

import trimtab
from tests.helpers import table, train
from tests.probes import Constant, Counter, Match, Sampled, box
from trimtab import UsageError
from trimtab.seeding import Stream, derive_seed


def test_it_equals_a_plain_loop(finished):
    env, expected = gym.make("Pendulum-v1"), []
    for episode in range(3):
        observation, _ = env.reset(seed=derive_seed(5, Stream.EVALUATION, episode))
        expected.append(0)
        for _ in range(200):
            observation, reward, *_ = env.step(finished.policy(observation))
            expected[-1] += reward
    evaluation = trimtab.evaluate(finished.policy, "Pendulum-v1", episodes=3, seed=5, num_envs=1)
    assert evaluation.returns == pytest.approx(expected) and evaluation.lengths == (200,) * 3


def test_a_controller_plays_the_same_episodes_as_a_policy(finished):
    scores = (
        trimtab.evaluate(one, "Pendulum-v1", 3, 5) for one in (finished, finished.policy.__call__)
    )
    assert next(scores).returns == pytest.approx(next(scores).returns, rel=1e-4)


def test_a_controller_is_reset_for_each_episode_and_its_actions_are_clipped():
    class Integrator:
        def reset(self):
            self.total = -1.5

        def __call__(self, observation):
            self.total += 1.5
            return self.total

    env = Sampled(box(1), box(1, low=-2, high=4))
    assert trimtab.evaluate(Integrator(), env, 2).returns == pytest.approx([4.5 + 4 * 4] * 2)
    with pytest.raises(UsageError, match=r"controller.*has shape \(2,\)"):
        trimtab.evaluate(lambda _: [0, 0], env)
    with pytest.raises(UsageError, match="needs env"):
        trimtab.evaluate(lambda _: 0)


def test_batching_does_not_favour_short_episodes_and_infos_are_averaged(tmp_path):
    metrics = {}
    settings = dict(eval_every=60, callback=lambda event: metrics.update(event.metrics))
    run = train("td3", Counter, 60, out=tmp_path, normalize_observations=True, **settings)
    alone, together = (trimtab.evaluate(run.policy, Counter, 50, num_envs=n) for n in (1, 16))
    assert alone.lengths == together.lengths and set(alone.lengths) == {2, 3, 4, 5}
    lengths = np.array(alone.lengths)
    assert together.metrics == pytest.approx(
        {"is_success": np.mean(lengths % 2), "t": np.mean(lengths + 1) / 2}
    )
    assert float(table(tmp_path / "evaluations.csv")[0]["info/is_success"]) == np.mean(
        lengths[:10] % 2
    )
    assert metrics["train/info/t"] == pytest.approx((metrics["train/length"] + 1) / 2)
    assert metrics["eval/info/is_success"] == np.mean(lengths[:10] % 2)


def test_an_endless_environment_is_cut_off_with_a_warning_and_rewards_stay_raw():
    settings = dict(eval_every=60, eval_max_steps=30, reward_scale=7, normalize_rewards=True)
    with pytest.warns(UserWarning, match="after 30 steps"):
        run = train("td3", Constant, 60, eval_env_kwargs={"length": -1, "reward": 2}, **settings)
    assert run.evaluations[-1].returns == (60,) * 10


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Constant, r"observations are \[observation \(1,\)"),
        (
            lambda: gym.wrappers.RescaleAction(
                gym.make("Pendulum-v1"), np.float32(0), np.float32(1)
            ),
            "actions lie between",
        ),
    ],
)
def test_another_kind_of_environment_is_refused(finished, env, message):
    with pytest.raises(UsageError, match=message):
        trimtab.evaluate(finished.policy, env)


def test_sampled_evaluations_repeat_and_differ_from_deterministic_ones():
    run = train("ppo", Match, 32, eval_every=32, eval_sample=True)
    sampled = trimtab.evaluate(run.policy, Match)
    assert sampled.returns == run.evaluations[-1].returns and len(set(sampled.returns)) > 4
    # The first policy's mode is about 0, which earns 0.75 a step.
    assert trimtab.evaluate(run.policy, Match, sample=False).mean == pytest.approx(1.5, abs=0.05)
