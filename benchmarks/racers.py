"""One entrant of the time-to-score race. It prints a JSON line per evaluation until it is ended."""

import json
import sys
from typing import Any

ENV = "HalfCheetah-v5"
STEPS = 1_000_000
EVAL_EPISODES = 5
UPDATES_PER_EVALUATION = 2_500  # The same for all, so that evaluating costs each about the same.


def _report(step: int, mean: float) -> None:
    print(json.dumps({"step": step, "return": mean}), flush=True)


def _trimtab(agent: str, seed: int) -> None:
    import trimtab

    def report(event: trimtab.Event) -> None:
        if event.evaluation and event.evaluation.step == event.step:
            _report(event.step, event.evaluation.mean)

    period = round(UPDATES_PER_EVALUATION / trimtab.preset(agent).updates_per_step)
    settings = {"eval_every": period, "eval_episodes": EVAL_EPISODES}
    trimtab.train(agent, ENV, steps=STEPS, seed=seed, callback=report, progress=False, **settings)


def _peer(
    algorithm: Any, seed: int, copies: int = 1, normalize: bool = False, **settings: Any
) -> None:
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

    env = make_vec_env(ENV, copies, seed=seed)
    eval_env = make_vec_env(ENV, EVAL_EPISODES, seed=seed + 1_000)
    if normalize:
        env = VecNormalize(env)
        eval_env = VecNormalize(eval_env, training=False, norm_reward=False)
    steps_per_update = copies * settings.get("train_freq", 1) // settings.get("gradient_steps", 1)
    period = UPDATES_PER_EVALUATION * steps_per_update

    class Evaluate(BaseCallback):
        def _on_step(self) -> bool:
            if self.num_timesteps % period == 0:
                if normalize:
                    sync_envs_normalization(env, eval_env)
                mean, _ = evaluate_policy(self.model, eval_env, EVAL_EPISODES)
                _report(self.num_timesteps, float(mean))
            return True

    algorithm("MlpPolicy", env, seed=seed, **settings).learn(STEPS, callback=Evaluate())


def _sb3(seed: int) -> None:
    from stable_baselines3 import SAC

    _peer(SAC, seed, learning_starts=10_000)  # RL Baselines3 Zoo's settings for MuJoCo.


def _sbx(seed: int) -> None:
    from sbx import SAC

    _peer(SAC, seed, learning_starts=10_000)


def _sbx_sprint(seed: int) -> None:
    """As much of `sprint` as SBX can express: all but the overlap and the reward scale's peak."""
    from sbx import SAC

    import trimtab

    sprint = trimtab.preset("sprint")
    _peer(
        SAC,
        seed,
        copies=sprint.num_envs,
        normalize=True,
        learning_starts=sprint.random_steps,
        learning_rate=sprint.critic_lr,
        batch_size=sprint.batch_size,
        train_freq=sprint._chunk_length,
        gradient_steps=sprint.chunk_updates,
        n_steps=sprint.n_step,
        policy_delay=sprint.delay,
        policy_kwargs={"net_arch": {"pi": list(sprint.actor_hidden), "qf": list(sprint.hidden)}},
        target_entropy=sprint.target_entropy * 6,
        tau=sprint.tau / sprint.delay,  # SBX moves its targets at every update.
        ent_coef=f"auto_{sprint.alpha}",
    )


RACERS = {
    "sprint": lambda seed: _trimtab("sprint", seed),
    "sac": lambda seed: _trimtab("sac", seed),
    "sbx-sprint": _sbx_sprint,
    "sbx": _sbx,
    "sb3": _sb3,
}

if __name__ == "__main__":
    RACERS[sys.argv[1]](int(sys.argv[2]))
