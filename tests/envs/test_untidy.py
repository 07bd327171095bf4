import json

import gymnasium as gym
import numpy as np
import pytest

import trimtab
from tests.helpers import FAMILIES, assert_same, train
from tests.probes import Constant, Faulty, Match
from trimtab import DivergedError, EnvError, UsageError


class Untidy(gym.Wrapper):
    def __init__(self, kind):
        super().__init__(Match())
        self.kind, self.shared = kind, np.zeros(2, np.float32)

    def _mess(self, observation):
        self.shared[:] = observation
        return {"in place": self.shared, "lists": observation.tolist()}.get(
            self.kind, np.float64(observation)
        )

    def reset(self, **options):
        return self._mess(self.env.reset(**options)[0]), {}

    def step(self, action):
        observation, reward, terminated, truncated, _ = self.env.step(action)
        action[:] = 99
        reward = round(10 * reward)
        reward = {"in place": np.array([reward]), "lists": reward}.get(
            self.kind, np.float32(reward)
        )
        return self._mess(observation), reward, np.bool_(terminated), int(truncated), None


@pytest.mark.parametrize("kind", ["in place", "lists", "float64"])
@FAMILIES
def test_an_untidy_environment_gives_the_same_result(agent, kind):
    def tidy():
        return gym.wrappers.TransformReward(Match(), lambda reward: float(round(10 * reward)))

    settings = dict(chunk_updates=10) if agent == "td3" else {}
    runs = [train(agent, env, 100, **settings) for env in (tidy, lambda: Untidy(kind))]
    assert_same(*(run.policy._weights for run in runs))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("nan observation", "the observation holds NaN"),
        ("infinite reward", "the reward is inf"),
        ("two rewards", "the reward must be one number"),
        ("shape", r"the observation has shape \(2,\)"),
        ("old step", "step must return.*old four values"),
    ],
)
@FAMILIES
@pytest.mark.filterwarnings("ignore:.*replay still holds the old rewards")
def test_a_bad_step_is_named_and_the_checkpoint_stays_good(agent, fault, message, tmp_path):
    with pytest.raises(EnvError, match=f"Faulty, at step 50: {message}"):
        train(
            agent,
            Faulty,
            60,
            env_kwargs=dict(fault=fault, at=50),
            out=tmp_path,
            checkpoint_every=20,
        )
    assert json.loads((tmp_path / "run.json").read_text())["status"] == "failed"
    assert trimtab.load(tmp_path).step == 40
    assert trimtab.resume(tmp_path, env=Constant).step == 60


@FAMILIES
def test_divergence_stops_and_keeps_the_good_policy(agent, tmp_path):
    class Explodes(Constant):
        steps = 0

        def step(self, action):
            self.steps += 1
            self.reward = 1e37 if self.steps > 25 else 1
            return super().step(action)

    with pytest.raises(DivergedError, match="not finite"):
        train(agent, Explodes, 60, out=tmp_path, checkpoint_every=20)
    policy = trimtab.load(tmp_path)
    assert policy.step == 20 and np.isfinite(policy([0])).all()


@FAMILIES
def test_an_instance_works_alone_and_stays_open(agent):
    env = Constant()
    env.close = pytest.fail
    with pytest.raises(UsageError, match=r"Pass a function.*eval_every=0"):
        trimtab.train(agent, env, 60)
    assert train(agent, env, 60).evaluations == []


@pytest.mark.parametrize(
    ("settings", "copies"), [(dict(eval_every=30, eval_num_envs=3), 4), ({}, 1)]
)
@pytest.mark.parametrize("fault", [None, "raise"])
def test_every_environment_that_we_make_is_closed(settings, copies, fault):
    made, closed = [], []

    def make():
        made.append(env := Faulty(fault))
        env.close = lambda: closed.append(env)
        return env

    try:
        train("td3", make, 60, **settings)
    except ZeroDivisionError:
        assert fault
    assert len(made) == copies and set(closed) == set(made)


def test_a_factory_must_make_new_environments():
    env = Constant()
    with pytest.raises(UsageError, match="a new environment on every call"):
        train("td3", lambda: env, 60, num_envs=2)
