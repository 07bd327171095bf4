"""The agents for discrete actions, and those with stale weights, beside Stable-Baselines3's DQN."""

import functools
import importlib

import gymnasium as gym

from benchmarks.contests import Peer, Task, main

# RL Baselines3 Zoo's for LunarLander. Its ε falls over 12% of 100,000 steps, and ours are 200,000.
ZOO = dict(learning_rate=6.3e-4, batch_size=128, buffer_size=50_000, learning_starts=0)
ZOO |= dict(target_update_interval=250, train_freq=4, gradient_steps=-1)
ZOO |= dict(exploration_fraction=0.06, exploration_final_eps=0.1)
ZOO |= dict(policy_kwargs=dict(net_arch=[256, 256]))


def minatar_breakout() -> gym.Env:
    env = importlib.import_module("minatar.gym").BaseEnv("breakout", use_minimal_action_set=True)
    return gym.wrappers.TimeLimit(env, 2_500)


def _presets(*names: str) -> dict:
    return {name: (name, {}) for name in names}


CARTPOLE, LANDER = (functools.partial(gym.make, name) for name in ("CartPole-v1", "LunarLander-v3"))
SYSTEMS = _presets("paac", "ga3c", "a3c", "gorila")
TASKS = {
    "cartpole": Task(CARTPOLE, 60_000, 2_000, _presets("dqn", "sac", "sprint"), 475),
    "lander": Task(LANDER, 200_000, 5_000, _presets("dqn", "sac"), 200),
    "lander-race": Task(
        LANDER,
        200_000,
        5_000,
        _presets("dqn", "sprint") | {"sb3-dqn": Peer("stable_baselines3", "DQN", "MlpPolicy", ZOO)},
        200,
    ),
    "cartpole-systems": Task(CARTPOLE, 500_000, 10_000, SYSTEMS, 475),
    "minatar-systems": Task(minatar_breakout, 200_000, 100_000, SYSTEMS, episodes=50),
}

if __name__ == "__main__":
    main("benchmarks.discrete", __doc__, TASKS)
