"""Every agent, as changes to another one. No learning code looks at an agent's name."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from trimtab.config.common import Config
from trimtab.config.fields import Balanced, Default
from trimtab.config.off_policy import OffPolicyConfig
from trimtab.config.on_policy import OnPolicyConfig
from trimtab.errors import UsageError, suggest

FAMILIES: dict[str, type[Config]] = {
    kind.family: kind for kind in (OffPolicyConfig, OnPolicyConfig)
}


class Preset(NamedTuple):
    summary: str
    base: str | type[Config]  # Another preset, or a family with its defaults.
    changes: dict[str, Any]


def _like(base: str | type[Config], summary: str, **changes: Any) -> Preset:
    return Preset(summary, base, changes)


PRESETS = {
    "sprint": _like(
        "sac",
        "A good controller in the least wall-clock time",
        gamma=0.995,
        horizon_growth=Default(2),
        num_envs=Default(16),
        updates_per_step=Balanced(0.125),
        chunk_updates=100,
        batch_size=128,
        hidden=(128, 128),
        actor_hidden=(128, 128),
        layer_norm=True,
        bins=Default(51),
        action_scale=3,
        n_step=3,
        n_step_age=400_000,
        random_steps=Default(5_000),
        random_correlation=0.92,
        actor_lr=1e-3,
        critic_lr=1e-3,
        alpha_lr=1e-3,
        cooldown=0.85,
        average_actor=6_000,
        alpha=0.01,
        target_entropy=-0.75,
        extra_entropy=0.45,
        delay=2,
        tau=0.12,
        normalize_observations=True,
        normalize_tails=True,
        normalize_rewards=True,
        eval_every=Default(50_000),
        log_every=Default(4_000),
        diagnostics_every=Default(100_000),
        checkpoint_every=200_000,
    ),
    "frugal": _like(
        "sprint",
        "A good controller in the fewest steps, for real hardware or a slow simulator",
        gamma=0.99,
        horizon_growth=1,
        num_envs=1,
        updates_per_step=2,
        chunk_updates=0,
        batch_size=256,
        weight_norm=True,
        n_step_age=5_000,
        random_steps=Default(2_500),
        actor_lr=7e-4,
        critic_lr=7e-4,
        cooldown=0.5,
        average_actor=2_000,
        target_entropy=-0.5,
        extra_entropy=0.4,
        tau=0.03,
        eval_every=Default(5_000),
        log_every=Default(1_000),
        diagnostics_every=Default(10_000),
        checkpoint_every=5_000,
    ),
    "td3": _like(OffPolicyConfig, "Twin delayed DDPG, at today's usual settings"),
    "sac": _like(
        "td3",
        "Soft actor-critic with a learned temperature",
        policy="gaussian",
        entropy="learned",
        exploration="policy",
        actor_ascends="min",
        target_actor=False,
        target_smoothing=False,
        delay=1,
    ),
    "ddpg": _like("td3", "DDPG at td3's settings", critics=1, delay=1, target_smoothing=False),
    "svg0": _like("sac", "Stochastic value gradients: SAC without entropy", entropy="none"),
    "mepg": _like("sac", "SAC with entropy in the actor's loss only", entropy_in_target=False),
    "sac-v": _like(
        "sac",
        "The first SAC, with a V network",
        value_network=True,
        entropy="fixed",
        reward_scale=5,
    ),
    "td3-bc": _like(
        "td3",
        "TD3+BC, which learns from logged data alone",
        offline=True,
        cloning=0.4,
        normalize_observations=True,
    ),
    "td3-offcon": _like("td3", "TD3 as in OffCon³", hidden=(256, 256, 256), actor_ascends="min"),
    "sac-offcon": _like("sac", "SAC as in OffCon³", hidden=(256, 256, 256)),
    "td3-paper": _like(
        "td3",
        "TD3 as published",
        hidden=(400, 300),
        actor_lr=1e-3,
        critic_lr=1e-3,
        batch_size=100,
        random_steps=Default(1_000),
    ),
    "td3-no-dp": _like("td3-paper", "TD3 without delayed updates", delay=1),
    "td3-no-tps": _like("td3-paper", "TD3 without target smoothing", target_smoothing=False),
    "td3-no-cdq": _like("td3-paper", "TD3 without clipped double Q", critics=1),
    "ahe": _like(
        "td3-paper", "The TD3 paper's own DDPG", critics=1, delay=1, target_smoothing=False
    ),
    "ahe-dp": _like("ahe", "ahe with delayed updates", delay=2),
    "ahe-tps": _like("ahe", "ahe with target smoothing", target_smoothing=True),
    "ahe-cdq": _like("ahe", "ahe with clipped double Q", critics=2),
    "ddqn-ac": _like("td3-paper", "Double DQN as an actor-critic", critics=1, target_actor=False),
    "dq-ac": _like(
        "td3-paper",
        "Double Q-learning as an actor-critic",
        critic_target="crossed",
        target_actor=False,
    ),
    "ddpg-paper": _like(
        "ddpg",
        "DDPG as published",
        hidden=(400, 300),
        actor_lr=1e-4,
        critic_lr=1e-3,
        critic_l2=1e-2,
        tau=0.001,
        batch_size=64,
        exploration="ou",
        exploration_sigma=0.2,
        random_steps=Default(0),
        action_layer=1,
        batch_norm=True,
        last_layer_init=3e-3,
    ),
    "ddpg-baseline": _like(
        "ddpg-paper",
        "The DDPG of the TD3 paper's tables",
        batch_norm=False,
        normalize_observations=True,
    ),
    "dpg": _like(
        "ddpg-paper", "DDPG without target networks", target_actor=False, target_critic=False
    ),
    "ddpg-pixels": _like(
        "ddpg-paper",
        "DDPG from rendered frames, as published",
        pixels=True,
        action_repeat=3,
        stack_repeats=True,
        hidden=(200, 200),
        batch_size=16,
        last_layer_init=3e-4,
    ),
    "dqn": _like(
        "ddpg",
        "Double DQN with 3-step returns, for Discrete actions",
        policy="greedy",
        exploration="epsilon",
        n_step=3,
        batch_size=128,
        critic_lr=1e-3,
        tau=0.01,
        updates_per_step=0.5,
        layer_norm=True,
        average_actor=1_000,
        random_steps=Default(1_000),
        atari_preprocessing=True,
    ),
    "dqn-nature": _like(
        "dqn",
        "DQN as published for Atari",
        double_q=False,
        n_step=1,
        huber=True,
        layer_norm=False,
        average_actor=0,
        conv_filters=(32, 64, 64),
        conv_kernels=(8, 4, 3),
        conv_strides=(4, 2, 1),
        conv_padding=False,
        hidden=(512,),
        batch_size=32,
        updates_per_step=0.25,
        random_steps=Default(50_000),
        learning_starts=Default(50_000),
        tau=1,
        delay=2_500,
        optimizer="rmsprop",
        optimizer_epsilon=0.01 / 32**2,  # The paper sums over the batch, and we average.
        critic_lr=2.5e-4,
        epsilon=0.1,
        epsilon_steps=Default(1_000_000),
        clip_rewards=True,
        terminal_on_life_loss=True,
        eval_sample=True,
        eval_every=Default(250_000),
        log_every=Default(10_000),
        checkpoint_every=100_000,
    ),
    "gorila": _like(
        "dqn",
        "DQN with stale gradients and stale actors, as in Gorila",
        num_envs=Default(16),
        chunk_updates=32,
        gradient_lag=16,
        critic_lr=3e-4,
    ),
    "ppo": _like(
        OnPolicyConfig,
        "Proximal policy optimisation",
        hidden=(64, 64),
        normalize_observations=True,
        normalize_rewards=True,
        atari_preprocessing=True,
        eval_every=Default(50_000),
        log_every=Default(10_000),
        checkpoint_every=100_000,
    ),
    "trpo": _like(
        "ppo",
        "Trust-region policy optimisation",
        policy_step="trust_region",
        rollout_length=Default(1024),
        gae_lambda=0.98,
        hidden=(32, 32),
        critic_lr=1e-3,
        epochs=5,
        max_gradient_norm=0,
    ),
    "acktr": _like(
        "ppo",
        "Actor-critic with a Kronecker-factored trust region",
        policy_step="kfac",
        rollout_length=Default(2500),
        gae_lambda=0.97,
        max_kl=0.002,
        damping=0.01,
    ),
    "paac": _like(
        "ppo",
        "Parallel advantage actor-critic, for vector observations",
        policy_step="gradient",
        num_envs=Default(16),
        rollout_length=Default(5),
        gae_lambda=1,
        normalize_advantages=False,
        entropy_weight=0.001,
        actor_lr=1e-3,
        eval_every=Default(20_000),
    ),
    "ga3c": _like("paac", "PAAC that acts on a stale policy, as GA3C does", acting_lag=1),
    "a3c": _like(
        "paac",
        "PAAC with a stale gradient for each environment, as in A3C",
        gradient_lag=15,
        actor_lr=1e-4,
    ),
    "paac-nips": _like(
        "paac",
        "PAAC as published for Atari, with the small network",
        num_envs=Default(32),
        num_workers=Default(8),
        normalize_observations=False,
        normalize_rewards=False,
        clip_rewards=True,
        shared_network=True,
        conv_filters=(16, 32),
        conv_kernels=(8, 4),
        conv_strides=(4, 2),
        conv_padding=False,
        hidden=(256,),
        activation="relu",
        last_layer_init=None,
        entropy_weight=0.01,
        value_weight=1,
        optimizer="rmsprop",
        optimizer_epsilon=0.1,
        actor_lr=0.0224,
        anneal=True,
        max_gradient_norm=40,
        eval_sample=True,
        eval_every=Default(250_000),
    ),
    "paac-nature": _like(
        "paac-nips",
        "The same with the larger network",
        conv_filters=(32, 64, 64),
        conv_kernels=(8, 4, 3),
        conv_strides=(4, 2, 1),
        hidden=(512,),
    ),
}


def preset(name: str) -> Any:
    """Return the `OffPolicyConfig` or `OnPolicyConfig` of a named agent.

    Case does not matter in the name, and `_` is the same as `-`.
    """
    key = str(name).strip().lower().replace("_", "-")
    if key not in PRESETS:
        raise UsageError(f"Unknown agent {name!r}.{suggest(key, PRESETS)} See `trimtab agents`.")
    _, base, changes = PRESETS[key]
    start = preset(base) if isinstance(base, str) else base()
    return start.from_dict(start.to_dict() | changes, key)


def recorded_config(record: Mapping[str, Any]) -> Config:
    """The settings in run.json or in a policy file."""
    if (family := FAMILIES.get(str(record.get("family")))) is None:
        raise UsageError(f"Unknown family of agents {record.get('family')!r:.80}.")
    return family.from_dict(record["settings"], str(record["agent"]))
