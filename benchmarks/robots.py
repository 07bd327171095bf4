"""Hindsight, demonstrations, memory and privileged critics, beside Stable-Baselines3's."""

import functools

import gymnasium as gym

from benchmarks import robot_tasks as tasks
from benchmarks.contests import Peer, Task, main

# RL Baselines3 Zoo's discount and rate for hindsight on parking-v0, for both libraries.
GOALS = dict(gamma=0.95, batch_size=256, learning_starts=500)
OUR_GOALS = GOALS | dict(hindsight=True, actor_lr=1e-3, critic_lr=1e-3, random_steps=500)
MEMORY = dict(num_envs=16, rollout_length=64, batch_size=256, actor_lr=1e-3, gamma=0.9)


def _scripted(seed: int, out: str) -> float:
    import trimtab

    played = trimtab.record(tasks.scripted(seed), tasks.Dock, 50, seed, out=out)
    return played.metrics["is_success"]


def _half_trained(seed: int, out: str) -> float:
    """Its logs have its exploration noise. Its score, like every other, has none."""
    import trimtab

    run = trimtab.train("sprint", "HalfCheetah-v5", "100k", seed=seed, eval_every=0, progress=False)
    trimtab.record(run, episodes=200, seed=seed, out=out, sample=True)
    return trimtab.evaluate(run, episodes=20, seed=1_000).mean


WITH_GOALS = {
    "sac, hindsight": ("sac", OUR_GOALS | dict(alpha_lr=1e-3)),
    "frugal, hindsight": ("frugal", OUR_GOALS | dict(batch_size=128)),
    "sb3-sac, hindsight": Peer(
        "stable_baselines3", "SAC", "MultiInputPolicy", GOALS | dict(learning_rate=1e-3), True
    ),
}
ON_PARKING = {
    # This simulator is as slow as the updates, so chunks let it run beside them.
    "frugal, hindsight": ("frugal", OUR_GOALS | dict(batch_size=128, chunk_updates=16)),
    "sb3-sac, hindsight": WITH_GOALS["sb3-sac, hindsight"]._replace(steps=30_000),
}
TASKS = {
    "positioner": Task(tasks.Positioner, 30_000, 500, WITH_GOALS, 0.9, True, 50),
    "parking": Task(tasks.parking, 100_000, 2_000, ON_PARKING, 0.9, True, 30, 100),
    "dock": Task(
        tasks.Dock,
        20_000,
        1_000,
        {
            "sac": ("sac", {}),
            "sac, demonstrations": ("sac", dict(demonstrations=True, layer_norm=True)),
            "sac, cloning": ("sac", dict(demonstrations=True, layer_norm=True, cloning=0.4)),
        },
        target=0.9,
        success=True,
        episodes=50,
        data=_scripted,
    ),
    "offline": Task(
        functools.partial(gym.make, "HalfCheetah-v5"),
        100_000,
        20_000,
        {"td3-bc": ("td3-bc", dict(demonstrations=True))},
        data=_half_trained,
    ),
    "blind-pendulum": Task(
        tasks.blind_pendulum,
        15_000,
        3_000,
        {
            "sac": ("sac", dict(random_steps=100, learning_starts=100)),
            "sac, history": ("sac", dict(random_steps=100, learning_starts=100, history=4)),
            "frugal": ("frugal", {}),
            "frugal, history": ("frugal", dict(history=4)),
            "sb3-sac, stacked": Peer("stable_baselines3", "SAC", "MlpPolicy", {}, frames=4),
        },
    ),
    "repeat-first": Task(
        tasks.repeat_first,
        500_000,
        10_240,
        {
            "ppo": ("ppo", MEMORY),
            "ppo, recurrent": ("ppo", MEMORY | dict(recurrent=True)),
            "sb3-recurrent-ppo": Peer(
                "sb3_contrib",
                "RecurrentPPO",
                "MlpLstmPolicy",
                dict(n_steps=64, batch_size=256, learning_rate=1e-3, gamma=0.9)
                | dict(policy_kwargs=dict(lstm_hidden_size=64)),
                copies=16,
            ),
        },
        target=0.95,
    ),
    "noisy-pendulum": Task(
        functools.partial(tasks.NoisyPendulum, False),
        20_000,
        4_000,
        {
            "sac, history": ("sac", dict(history=4)),
            "sac, history, critic_only": ("sac", dict(history=4, critic_only="truth")),
        },
        episodes=50,
        revealing=functools.partial(tasks.NoisyPendulum, True),
    ),
}


if __name__ == "__main__":
    main("benchmarks.robots", __doc__, TASKS)
