"""Stable-Baselines3's TD3 with `td3-paper`'s settings, as a second opinion on a learning curve.

It prints CSV, which `trimtab compare` and `trimtab report` read.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
from stable_baselines3 import TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise

import trimtab

ENV, ACTIONS, EPISODES = "HalfCheetah-v5", 6, 10
RANDOM_STEPS = 10_000  # The authors' number for this task.


class WarmedUpTD3(TD3):
    """Keeps acting at random after updates start. SB3 has one setting for both."""

    def _sample_action(self, learning_starts: int, *args: Any, **kwargs: Any) -> Any:
        return super()._sample_action(RANDOM_STEPS, *args, **kwargs)


def paper_settings() -> dict[str, Any]:
    paper, zeros = trimtab.preset("td3-paper"), np.zeros(ACTIONS)
    return dict(
        learning_rate=paper.critic_lr,
        learning_starts=paper.learning_starts,
        buffer_size=paper.buffer_size,
        batch_size=paper.batch_size,
        tau=paper.tau,
        gamma=paper.gamma,
        action_noise=NormalActionNoise(zeros, zeros + paper.exploration_sigma),
        policy_delay=paper.delay,
        target_policy_noise=paper.smoothing_sigma,
        target_noise_clip=paper.smoothing_clip,
        policy_kwargs={"net_arch": list(paper.hidden)},
    )


def curve(seed: int, steps: int, eval_every: int) -> Iterator[tuple[int, float]]:
    eval_env = make_vec_env(ENV, EPISODES, seed=seed + 1_000)
    model = WarmedUpTD3("MlpPolicy", make_vec_env(ENV, seed=seed), seed=seed, **paper_settings())
    while model.num_timesteps < steps:
        model.learn(eval_every, reset_num_timesteps=False)
        mean, _ = evaluate_policy(model, eval_env, EPISODES)
        yield model.num_timesteps, float(mean)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(100, 105)))
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--eval-every", type=int, default=25_000)
    args = parser.parse_args()
    print("agent,env,seed,step,return")
    for seed in args.seeds:
        for step, mean in curve(seed, args.steps, args.eval_every):
            print(f"sb3-td3,{ENV},{seed},{step},{mean:.1f}", flush=True)


if __name__ == "__main__":
    main()
