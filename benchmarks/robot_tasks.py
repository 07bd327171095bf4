"""Small tasks with what real robots have: sparse goals, missing sensors and noisy ones."""

import importlib

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict


class Positioner(gym.Env):
    """Four joints follow velocity commands for 50 steps. A step costs 1 unless it ends within 0.08
    of the goal, which a random state does once in 80,000 times."""

    action_space = Box(-1, 1, (4,))
    observation_space = Dict(
        {name: Box(-1, 1, (4,)) for name in ("observation", "achieved_goal", "desired_goal")}
    )

    def _observe(self) -> dict:
        joints = self.joints.astype(np.float32)
        return {"observation": joints, "achieved_goal": joints, "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.joints, self.goal = self.np_random.uniform(-0.8, 0.8, (2, 4)).astype(np.float32)
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        self.joints, self.steps = np.clip(self.joints + 0.1 * action, -1, 1), self.steps + 1
        reward = float(self.compute_reward(self.joints, self.goal, {}))
        return self._observe(), reward, False, self.steps == 50, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.08) - 1.0


class Dock(Positioner):
    """The positioner with one fixed goal, from anywhere."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = np.float32([0.6, -0.4, 0.2, -0.7])
        return self._observe(), {}


def scripted(seed: int):
    """A proportional controller for the positioner, with a shaky hand."""
    rng = np.random.default_rng(seed)
    return lambda seen: 5 * (seen["desired_goal"] - seen["achieved_goal"]) + rng.normal(0, 0.2, 4)


def parking() -> gym.Env:
    return gym.make("highway_env:parking-v0")


def blind_pendulum() -> gym.Env:
    """Without its velocity."""
    return gym.wrappers.TransformObservation(
        gym.make("Pendulum-v1"), lambda x: x[:2], Box(-1, 1, (2,))
    )


class NoisyPendulum(gym.ObservationWrapper):
    """Each sensor's noise is a quarter of its range. With `truth`, the clean state is there too."""

    def __init__(self, truth: bool):
        super().__init__(gym.make("Pendulum-v1"))
        self.names = ["sensors", "truth"][: 1 + truth]
        self.observation_space = Dict({name: Box(-np.inf, np.inf, (3,)) for name in self.names})

    def observation(self, observation):
        noisy = observation + self.np_random.normal(0, 0.5 * self.env.observation_space.high)
        return dict(zip(self.names, np.float32([noisy, observation]), strict=False))


def repeat_first() -> gym.Env:
    """POPGym's: name the first card's suit at each of 51 steps. The best return is 1."""
    return importlib.import_module("popgym.envs.repeat_first").RepeatFirstEasy()
