"""Environments whose true values and best actions are known.

Worker processes import this, so it imports nothing slow.
"""

import copy
import os
import sys
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def box(*shape, low=-1.0, high=1.0, dtype=np.float32):
    return gym.spaces.Box(low, high, shape, dtype)


class Constant(gym.Env):
    """One state and reward 1. Episodes end after `length` steps, with the given flags."""

    observation_space, action_space = box(1), box(1)

    def __init__(self, length=5, terminated=False, truncated=True, reward=1.0):
        self.length, self.flags, self.reward = length, (terminated, truncated), reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        flags = self.flags if self.t == self.length else (False, False)
        return np.zeros(1, np.float32), self.reward, *flags, {}


class Match(gym.Env):
    """See s = ±0.5 and earn 1 − (a − s)², twice. So a* = s, and V = 1 + γ first and 1 second."""

    observation_space, action_space = box(2), box(1)

    def _observe(self):
        self.sign = self.np_random.choice([-0.5, 0.5])
        return np.array([self.sign, self.t], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._observe(), {}

    def step(self, action):
        reward = 1 - (action[0] - self.sign) ** 2
        self.t = 1 - self.t
        return self._observe(), reward, self.t == 0, False, {}


class Counter(gym.Env):
    """Observes (the episode's tag, its step). Episodes last 2 to 5 steps, by their seed."""

    observation_space, action_space = box(2, low=0, high=1e6), box(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tag, self.t = int(self.np_random.integers(10**6)), 0
        return np.array([self.tag, 0], np.float32), {"from_reset": 1}

    def step(self, action):
        self.t += 1
        last = self.t == 2 + self.tag % 4
        info = {"t": self.t, "label": "text", "vector": np.ones(3)}
        if last:
            info["is_success"] = np.bool_(self.tag % 2)
        observation = np.array([self.tag, self.t], np.float32)
        return (
            observation,
            float(self.t),
            last and self.tag % 2 == 1,
            last and self.tag % 2 == 0,
            info,
        )


class Sampled(gym.Env):
    """Observations drawn from any space. It insists on actions inside its own."""

    def __init__(self, observation_space, action_space=None):
        self.observation_space = observation_space
        self.action_space = box(1) if action_space is None else action_space
        self.actions = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert isinstance(action, np.ndarray | np.integer | dict | tuple), action
        assert self.action_space.contains(action), action
        self.actions.append(copy.deepcopy(action))
        self.t += 1
        return self.observation_space.sample(), float(np.sum(_flat(action))), False, self.t == 7, {}


def _flat(action):
    if isinstance(action, dict | tuple):
        parts = action.values() if isinstance(action, dict) else action
        return np.concatenate([_flat(part) for part in parts])
    return np.ravel(action)


def structured():
    return spaces.Dict(
        arm=spaces.Dict(
            joints=box(2, 2, low=-5, high=50, dtype=np.float64), grip=spaces.Discrete(3, start=-1)
        ),
        camera=box(3, 17, 20, low=0, high=255, dtype=np.uint8),
        rest=spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3], start=[5, 0])]),
        action=box(4, low=0, high=200, dtype=np.uint8),
    )


class Light(gym.Env):
    """Only its picture shows which half is lit. Left wants −0.5 and right 0.5."""

    observation_space, action_space = box(1), box(1)

    def __init__(self, render_mode=None):
        self.metadata, self.render_mode = {"render_modes": ["rgb_array"]}, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 1 - (action[0] + 0.5 - self.side) ** 2, True, False, {}

    def render(self):
        frame = np.zeros((32, 48, 3), np.uint8)
        frame[:, 24 * self.side : 24 * (self.side + 1)] = 255
        return frame


class Picky(Constant):
    """Pays only if its arguments have the types that they were first given."""

    def __init__(self, goal=None, bonus=None):
        super().__init__(reward=float(goal == (1, 2)) + (bonus or {}).get(1, 0))


class Gambler(Constant):
    def step(self, action):
        np.random.random()
        return super().step(action)


class Faulty(Constant):
    """Misbehaves on its `at`-th step."""

    def __init__(self, fault, at=3):
        super().__init__()
        self.fault, self.at, self.steps = fault, at, 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps += 1
        match self.fault if self.steps == self.at else None:
            case "nan observation":
                observation[0] = np.nan
            case "infinite reward":
                reward = np.inf
            case "two rewards":
                reward = np.ones(2)
            case "shape":
                observation = np.zeros(2)
            case "old step":
                return observation, reward, False, {}
            case "raise":
                raise ZeroDivisionError("the gripper jammed")
            case "exit":
                sys.exit(0)
            case "die":
                os._exit(7)
            case "hang":
                print("hanging", flush=True)
                time.sleep(600)
        return observation, reward, *rest


class Slider(gym.Env):
    """A goal environment: move along a line, and pay 1 for each step that ends away from the goal.

    It observes (the episode's tag, its step). Episodes last 3 to 9 steps, by their seed.
    """

    action_space = box(1)
    observation_space = spaces.Dict(
        observation=box(2, low=0, high=1e6),
        achieved_goal=box(1, low=-9, high=9),
        desired_goal=box(1, low=-9, high=9),
    )

    def __init__(self, batched=True, effort=0.0, crash=0.0):
        self.batched, self.effort, self.crash = batched, effort, crash

    def _observe(self):
        parts = [self.tag, self.t], [self.x], [self.goal]
        names = "observation", "achieved_goal", "desired_goal"
        return {name: np.float32(part) for name, part in zip(names, parts, strict=True)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tag, self.t, self.x = int(self.np_random.integers(10**6)), 0, 0.0
        self.goal = self.np_random.uniform(-2, 2)
        return self._observe(), {}

    def step(self, action):
        self.t, self.x = self.t + 1, self.x + float(action[0])
        seen, info = self._observe(), {"motor": {"torque": np.abs(action)}, "self": self}
        goals = seen["achieved_goal"], seen["desired_goal"], info
        last = self.t == 3 + self.tag % 7
        crashed = bool(last and self.crash and self.tag % 2)
        terminated = hasattr(self, "compute_terminated") and bool(self.compute_terminated(*goals))
        reward = self.compute_reward(*goals) - self.crash * crashed
        return seen, reward, terminated or crashed, last, info

    def compute_reward(self, achieved, desired, info):
        distance = np.linalg.norm(achieved - desired, axis=-1 if self.batched else None)
        return -1.0 * (distance > 0.3) - (self.effort and self.effort * info["motor"]["torque"][0])


class StoppingSlider(Slider):
    def compute_terminated(self, achieved, desired, info):
        return np.abs(achieved - desired)[..., 0] <= 0.3


class Recall(gym.Env):
    """Shows ±0.5, then nothing. Its last step pays 1 − (a − that)², so forgetting earns 0.75."""

    observation_space, action_space = box(2), box(1)

    def __init__(self, length=3, terminated=True):
        self.length, self.terminated = length, terminated

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = self.np_random.choice([-0.5, 0.5]), 0
        return np.float32([self.cue, 0]), {}

    def step(self, action):
        self.t += 1
        last = self.t == self.length
        reward, flags = last * (1 - (action[0] - self.cue) ** 2), (self.terminated, True)
        return np.float32([0, self.t / self.length]), reward, *(last and x for x in flags), {}


class Secret(gym.Env):
    """One step, which pays `truth` + 1 − (a − `sensor`)². Both are ±0.5, and independent."""

    action_space = box(1)

    def __init__(self, reveal=True):
        self.names = ["sensor", "hidden"][: 1 + reveal]
        parts = {"sensor": box(1), "hidden": spaces.Dict(truth=box(1))}
        self.observation_space = spaces.Dict({name: parts[name] for name in self.names})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sensor, self.truth = self.np_random.choice(np.float32([-0.5, 0.5]), (2, 1))
        parts = {"sensor": self.sensor, "hidden": {"truth": self.truth}}
        self.seen = {name: parts[name] for name in self.names}
        return self.seen, {}

    def step(self, action):
        return self.seen, self.truth + 1 - (action - self.sensor) ** 2, True, False, {}


class Doors(gym.Env):
    """Two steps. Door i of 4 pays i, and each state allows one to three, by `where` it says so.

    It shows the mask either way, and raises if a forbidden door is opened. Its actions start at 2.
    """

    def __init__(self, where="info", truncated=False, empty_at=None, elements=None):
        self.where, self.truncated, self.empty_at, self.steps = where, truncated, empty_at, 0
        self.action_space = spaces.Discrete(4, start=2)
        if elements:
            self.action_space = spaces.MultiDiscrete([4] * elements, start=[2] * elements)
        self.shape = (elements or 1, 4)
        self.observation_space = box(4 * self.shape[0] + 1)
        if where == "observation":
            mask = spaces.MultiBinary(4 * self.shape[0])
            self.observation_space = spaces.Dict(state=self.observation_space, action_mask=mask)
        if where == "method":
            self.action_masks = lambda: self.mask.ravel().astype(bool).tolist()

    def _observe(self, over=False):
        self.mask = np.int8(self.np_random.random(self.shape) < 0.5)
        for row in self.mask:
            row[self.np_random.permutation(4)[:2]] = 0, 1
        self.mask *= not (over or self.steps == self.empty_at)
        state, flat = np.float32([*self.mask.ravel(), self.t]), self.mask.ravel()
        if self.where == "observation":
            return {"state": state, "action_mask": flat}, {}
        given = tuple(self.mask) if self.action_space.shape else flat
        return state, {"action_mask": given} if self.where == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._observe()

    def step(self, action):
        doors = np.ravel(action) - 2
        if not self.mask[np.arange(len(doors)), doors].all() and self.mask.any():
            raise AssertionError(f"{doors} defies {self.mask}")
        self.t, self.steps = self.t + 1, self.steps + 1
        terminated, truncated = (self.t == 2 and self.truncated == cut for cut in (False, True))
        observation, info = self._observe(terminated)
        return observation, float(doors.mean()), terminated, truncated, info
