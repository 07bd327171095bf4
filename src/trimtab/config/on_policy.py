"""The on-policy family's switches. The defaults are PPO's."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

from trimtab.config.common import Config, cap_defaults
from trimtab.config.fields import Default, number, setting
from trimtab.errors import UsageError

_SHAPES = ("shared_network", "activation", "recurrent", "recurrent_size")


@dataclass(frozen=True, kw_only=True)
class OnPolicyConfig(Config):
    """This holds an on-policy agent's settings, which are frozen and validated.

    Start from `trimtab.preset(name)`, and change settings with `replace`.
    """

    family: ClassVar[str] = "on-policy"
    _whole_blocks: ClassVar[bool] = True
    _shapes: ClassVar[tuple[str, ...]] = (*Config._shapes, *_SHAPES)
    _fixed_by_weights: ClassVar[tuple[str, ...]] = (
        *Config._fixed_by_weights,
        *_SHAPES,
        "distribution",
        "sigma_from_state",
        "sigma_function",
        "initial_sigma",
        "mixture_components",
    )

    policy_step: Literal["gradient", "clipped", "trust_region", "kfac"] = setting(
        "clipped", "What learns from a rollout: the step of PAAC, PPO, TRPO or ACKTR."
    )
    rollout_length: int = setting(
        Default(2048), "Steps of each environment per update: PAAC's t_max.", least=1
    )
    gae_lambda: float = number(
        0.95, "λ of the advantages; 1 gives n-step returns.", least=0, most=1
    )
    normalize_advantages: bool = setting(True, "Standardise advantages within each batch.")
    entropy_weight: float = number(0.0, "The entropy bonus's weight β.", least=0, zero_is_off=True)
    value_weight: float = number(0.5, "The squared value error's weight.", least=0)
    clip_range: float = number(0.2, "clipped: bound on the change of a probability.", above=0)
    max_kl: float = number(0.01, "trust_region, kfac: bound on an update's mean KL.", above=0)
    damping: float = number(0.1, "trust_region, kfac: added to the Fisher matrix.", above=0)
    cg_iterations: int = setting(10, "trust_region: conjugate-gradient iterations.", least=1)
    kfac_momentum: float = number(
        0.9, "kfac: share of the last direction that the next one keeps.", least=0, most=0.999
    )
    acting_lag: int = setting(
        0, "Rollouts by which the acting policy is behind, as in GA3C.", least=0, most=256
    )
    gradient_lag: int = setting(
        0,
        "gradient: a step for each environment, from weights so many steps old, as in A3C.",
        least=0,
        most=256,
    )

    distribution: (
        Literal[
            "categorical",
            "logistic_mixture",
            "gaussian",
            "squashed_gaussian",
            "full_gaussian",
            "gaussian_mixture",
        ]
        | None
    ) = setting(None, "The policy's distribution; auto: by the action space.")
    sigma_from_state: bool = setting(False, "The network gives σ; otherwise it is a free weight.")
    sigma_function: Literal["exp", "softplus"] = setting("exp", "What keeps σ positive.")
    initial_sigma: float = setting(
        1.0, "The first σ, for actions in ±1. A mixture's components share it.", least=1e-6, most=7
    )
    mixture_components: int = setting(4, "Components of a mixture.", least=1, most=64)

    shared_network: bool = setting(False, "The policy and V are outputs of one network.")
    activation: Literal["tanh", "relu"] = setting("tanh", "Follows each dense hidden layer.")
    recurrent: bool = setting(False, "A GRU remembers the episode, for the policy and V.")
    recurrent_size: int = setting(64, "Width of its state.", least=1, most=4096)
    sequence_length: int = setting(
        32, "clipped: steps that the GRU's gradient reaches back over.", least=1
    )
    last_layer_init: float | None = setting(
        0.003, "The actor's last layer starts uniform within ± this; auto: 1/√fan-in.", least=0
    )

    optimizer: Literal["adam", "rmsprop"] = setting("adam", "Takes every first-order step.")
    optimizer_epsilon: float = number(1e-5, "Its ε; RMSProp's is inside the root.", above=0)
    rmsprop_decay: float = number(0.99, "Decay of RMSProp's mean square.", least=0, most=1)
    actor_lr: float = number(
        3e-4, "The learning rate for the actor, or the shared network.", least=0
    )
    critic_lr: float | None = number(None, "The learning rate for V; auto: actor_lr.", least=0)
    max_gradient_norm: float = number(
        0.5, "Gradients are clipped to this; 0 for never.", least=0, zero_is_off=True
    )
    epochs: int = setting(
        10, "Passes over a rollout: clipped's, or V's beside a natural step.", least=1, most=10**4
    )
    batch_size: int = setting(64, "Steps per minibatch of those passes; not for kfac.", least=1)

    def _rules(self) -> list[tuple[bool, str]]:
        return [
            *super()._rules(),
            (
                not self.gradient_lag or self.policy_step == "gradient",
                "gradient_lag needs policy_step='gradient', as paac has.",
            ),
            (
                not (self._natural and self.shared_network),
                f"policy_step={self.policy_step!r} needs shared_network=False.",
            ),
            (
                not (self._natural and self.recurrent),
                f"policy_step={self.policy_step!r} cannot be recurrent. Use ppo, or history.",
            ),
            (
                not (self.shared_network and self.critic_only),
                "critic_only needs shared_network=False.",
            ),
            (
                not self.shared_network or self.critic_lr is None,
                "A shared network has one rate, actor_lr. Leave critic_lr at auto, or set "
                "shared_network=False.",
            ),
        ]

    @property
    def _natural(self) -> bool:
        """Whether the policy follows the natural gradient, and V is fitted apart from it."""
        return self.policy_step in ("trust_region", "kfac")

    @property
    def _block_length(self) -> int:
        return self.rollout_length

    @property
    def _acting_lag(self) -> int:
        return self.acting_lag

    def _updates_between(self, start: int, step: int) -> int:
        return 1

    def _fit_to_run(self, steps: int) -> Self:
        rows = math.ceil(steps / self.num_envs)
        config = cap_defaults(super()._fit_to_run(steps), rollout_length=rows)
        if config.rollout_length > rows:
            raise UsageError(
                f"A rollout is {config.rollout_length * config.num_envs:,} steps (rollout_length × "
                f"num_envs), so a run of {steps:,} would learn nothing."
            )
        return config
