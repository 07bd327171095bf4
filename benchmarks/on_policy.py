"""The speed benchmark's on-policy contenders: PPO on Hopper, and PAAC, GA3C or A2C on Pong."""

import functools
import importlib
import sys
import time
from typing import Any

from benchmarks.windows import report, serve

ENVS = {"ppo": "Hopper-v5", "paac-nips": "ALE/Pong-v5", "ga3c": "ALE/Pong-v5"}
ROLLOUT = {"ppo": 2048, "paac-nips": 160, "ga3c": 160}  # Steps, over all environments.


def trimtab_loop(agent: str, steps: int, _: int) -> None:
    """`trimtab.train` itself, paused from its callback. Windows are whole rollouts."""
    import trimtab

    start, counted = None, 0

    def pause(event: trimtab.Event) -> None:
        nonlocal start, counted
        if start is None or event.step - counted >= steps:
            report((event.step - counted) / (time.perf_counter() - start) if start else 0)
            start, counted = time.perf_counter(), event.step

    # A callback waits for the update, which `ga3c` would overlap. So its start-up holds a window.
    period = steps if agent == "ga3c" else ROLLOUT[agent]
    settings = dict(eval_every=0, log_every=period, progress=False)
    trimtab.train(agent, ENVS[agent], 10**8, callback=pause, **settings)


def _ppo(library: str) -> Any:
    """The defaults of both peers are `ppo`'s settings, once the environment is normalised."""
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    env = VecNormalize(make_vec_env(ENVS["ppo"], 1, seed=0))
    return importlib.import_module(library).PPO("MlpPolicy", env, seed=0)


def _a2c(processes: bool) -> Any:
    import ale_py  # noqa: F401
    from stable_baselines3 import A2C
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
    from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack
    from torch import nn

    class Nips(BaseFeaturesExtractor):
        def __init__(self, space: Any):
            super().__init__(space, 256)
            convolutions = nn.Conv2d(4, 16, 8, 4), nn.ReLU(), nn.Conv2d(16, 32, 4, 2), nn.ReLU()
            self.layers = nn.Sequential(
                *convolutions, nn.Flatten(), nn.Linear(2592, 256), nn.ReLU()
            )

        def forward(self, observations: Any) -> Any:
            return self.layers(observations)

    env = make_atari_env(
        ENVS["paac-nips"],
        32,
        seed=0,
        env_kwargs={"frameskip": 1, "repeat_action_probability": 0},
        wrapper_kwargs={"terminal_on_life_loss": False},
        vec_env_cls=SubprocVecEnv if processes else None,
        vec_env_kwargs={"start_method": "fork"} if processes else None,
    )
    network = dict(
        features_extractor_class=Nips, optimizer_class=RMSpropTFLike, optimizer_kwargs={"eps": 0.1}
    )
    settings = dict(learning_rate=0.0224, ent_coef=0.01, vf_coef=1, max_grad_norm=40)
    return A2C("CnnPolicy", VecFrameStack(env, 4), policy_kwargs=network, seed=0, **settings)


def peer(library: str, processes: bool, agent: str, steps: int, threads: int) -> None:
    import torch

    torch.set_num_threads(threads)
    model = _ppo(library) if agent == "ppo" else _a2c(processes)
    model.learn(ROLLOUT[agent])

    def work() -> int:
        before = model.num_timesteps
        return model.learn(steps, reset_num_timesteps=False).num_timesteps - before

    serve(work)


CONTENDERS = {
    "trimtab": trimtab_loop,
    "sb3": functools.partial(peer, "stable_baselines3", False),
    "sb3-processes": functools.partial(peer, "stable_baselines3", True),
    "sbx": functools.partial(peer, "sbx", False),
}

if __name__ == "__main__":
    CONTENDERS[sys.argv[1]](sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
