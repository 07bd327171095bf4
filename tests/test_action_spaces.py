import gymnasium as gym
import numpy as np
import pytest
from scipy import special, stats

import trimtab
from tests.helpers import learn, spaces_of, train
from tests.probes import Match, Sampled, box
from trimtab.distributions.head import head_for

MIXED = gym.spaces.Dict(speed=box(1, low=0, high=4), gear=gym.spaces.Discrete(3, start=5))


class Parts(gym.ActionWrapper):
    """`Match`, whose action is the sum of two parts that should be equal."""

    def __init__(self, discrete):
        super().__init__(Match())
        coarse = gym.spaces.Discrete(2, start=-1) if discrete else box(low=-1, high=0)
        self.action_space = gym.spaces.Dict(z=gym.spaces.Tuple([coarse]), a=box(1, low=3, high=5))

    def step(self, action):
        assert self.action_space.contains(action)
        observation, reward, *rest = self.env.step([action["z"][0] + 0.5])
        return observation, reward - (action["a"][0] - 4.5) ** 2, *rest


@pytest.mark.parametrize("agent", ["td3", "ppo"])
def test_each_part_of_an_action_is_learned(agent, tmp_path):
    steps = 2_500 if agent == "td3" else 8_000
    learn(agent, lambda: Parts(discrete=agent == "ppo"), steps, out=tmp_path)
    action = trimtab.load(tmp_path)([[-0.5, 0], [0.5, 0]])
    np.testing.assert_allclose(action["z"][0], [-1, 0], atol=0.15)
    np.testing.assert_allclose(action["a"], [[4.5], [4.5]], atol=0.2)


def test_the_parts_are_independent_distributions():
    config = trimtab.preset("ppo").replace(distribution="gaussian")
    head = head_for(config, spaces_of(box(1), MIXED, "ppo").action)
    ours, other = (head.distribution(np.float32([p])) for p in ([0, 1, 2, 0.3, -1], [0] * 5))
    gears, speed = special.softmax([0, 1, 2]), stats.norm(0.3, np.exp(-1))
    expected = np.log(gears[1]) + speed.logpdf(0.5)
    assert ours.log_prob(np.float32([[1, 0.5]]))[0] == pytest.approx(expected, abs=1e-5)
    kl = stats.entropy(gears, [1 / 3] * 3) + 1 + (np.exp(-2) + 0.09 - 1) / 2
    assert ours.kl(other)[0] == pytest.approx(kl, abs=1e-5)


def test_a_vector_environment_and_a_natural_step_take_them():
    envs = gym.vector.SyncVectorEnv([lambda: Sampled(box(1), MIXED)] * 2)
    train("acktr", envs, 64)
    assert {int(action["gear"]) for action in envs.envs[1].actions} == {5, 6, 7}


def test_a_learner_names_a_missing_part():
    learner = trimtab.Learner("ppo", box(1), MIXED)
    with pytest.raises(trimtab.UsageError, match=r"must have the parts \('gear', 'speed'\)"):
        learner.observe([0], {"speed": [1]}, 0, [0], False, False)
