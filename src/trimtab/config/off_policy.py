"""The off-policy family's switches. The defaults are TD3's."""

import functools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar, Literal, Self

from trimtab.action_spaces import ActionGrid, Actions, choices, leaves
from trimtab.config.common import Config, cap_defaults
from trimtab.config.fields import Default, number, setting
from trimtab.errors import UsageError

_SHAPES = (
    *("actor_hidden", "batch_norm", "layer_norm", "action_layer", "action_scale", "bins"),
    *("normalize_tails", "activation"),
)
_CLONING_UPDATES = 20_000


@dataclass(frozen=True, kw_only=True)
class OffPolicyConfig(Config):
    """This holds an off-policy agent's settings, which are frozen and validated.

    Start from `trimtab.preset(name)`, and change settings with `replace`.
    """

    family: ClassVar[str] = "off-policy"
    _whole_blocks: ClassVar[bool] = False
    _shapes: ClassVar[tuple[str, ...]] = (*Config._shapes, *_SHAPES)
    _fixed_by_weights: ClassVar[tuple[str, ...]] = (
        *Config._fixed_by_weights,
        *_SHAPES,
        *("reward_scale", "policy", "critics", "critic_target", "value_network"),
    )

    policy: Literal["deterministic", "gaussian", "greedy"] = setting(
        "deterministic",
        "A tanh actor; a squashed Gaussian, or a softmax for Discrete; or the highest Q.",
    )
    entropy: Literal["none", "fixed", "learned"] = setting("none", "The entropy bonus's weight α.")
    entropy_in_target: bool = setting(True, "False keeps the bonus in the actor's loss only.")
    alpha: float = number(1.0, "α, or its first value if it is learned.", least=0)
    target_entropy: float = number(-1.0, "Entropy per action dimension that a learned α aims for.")
    extra_entropy: float = number(
        0.0, "Added to that aim, in proportion to learning rates that fall.", zero_is_off=True
    )
    entropy_share: float = number(
        0.6, "The aim for Discrete actions, as a share of the highest entropy.", least=0, most=1
    )

    critics: int = setting(2, "Number of critics.", least=1, most=32)
    critic_target: Literal["min", "crossed"] = setting(
        "min",
        "Bootstrap from the lowest critic, or each of two from the other, with an actor each.",
    )
    actor_ascends: Literal["first", "min"] = setting("first", "The critic that the actor climbs.")
    bins: int = setting(
        0, "Values that a critic gives probabilities to; 0 gives one number.", least=0, most=1024
    )
    huber: bool = setting(False, "Without bins, the critics' loss is linear in errors above 1.")
    double_q: bool = setting(
        True, "greedy: the trained critic picks the next action, and not its target network."
    )
    value_network: bool = setting(
        False, "Bootstrap from a separate V network, as the first SAC did."
    )
    target_actor: bool = setting(True, "A target network of the actor picks the next action.")
    target_critic: bool = setting(True, "Target networks of the critics, or of V, give the target.")
    tau: float = number(
        0.005, "Step of the target networks towards the trained ones.", above=0, most=1
    )
    delay: int = setting(
        2, "Critic updates per update of the actor and the target networks.", least=1
    )
    target_smoothing: bool = setting(True, "Add clipped noise to the target's action.")
    smoothing_sigma: float = number(0.2, "Standard deviation of that noise.", least=0)
    smoothing_clip: float = number(0.5, "Bound of that noise.", least=0)

    exploration: Literal["gaussian", "ou", "policy", "epsilon"] = setting(
        "gaussian", "Gaussian or Ornstein–Uhlenbeck noise, the policy's own samples, or ε-greedy."
    )
    exploration_sigma: float = number(0.1, "Standard deviation of the exploration noise.", least=0)
    ou_theta: float = number(
        0.15, "Pull of Ornstein–Uhlenbeck noise towards zero.", least=0, most=1
    )
    epsilon: float = number(0.05, "The chance of a random action falls to this.", least=0, most=1)
    epsilon_steps: int = number(Default(20_000), "The steps over which it falls from 1.", least=1)
    eval_epsilon: float = number(
        0.05, "greedy: that chance when actions are sampled, as with eval_sample.", least=0, most=1
    )
    random_steps: int = setting(Default(10_000), "Steps of uniformly random actions.", least=0)
    random_correlation: float = setting(
        0.0, "How much of a random action carries over, until a reward above 0.", least=0, most=1
    )

    actor_hidden: tuple[int, ...] | None = setting(
        None, "The actor's widths; auto: the same as hidden.", least=1, most=2**14
    )
    activation: Literal["tanh", "relu"] = setting("relu", "Follows each dense hidden layer.")
    batch_norm: bool = setting(False, "Batch norm on the input and on layers before the action.")
    layer_norm: bool = setting(False, "Layer norm on every hidden layer.")
    weight_norm: bool = setting(False, "Keep each unit's weights at length 1 under a layer norm.")
    action_scale: float = setting(1.0, "The critics see the action times this.", above=0, most=1000)
    normalize_tails: bool = setting(False, "Normalising shrinks features that have rare spikes.")
    action_layer: int = setting(0, "Hidden layers of the critic before the action enters.", least=0)
    last_layer_init: float | None = setting(
        None, "Last layers start uniform within ± this; auto: 1/√fan-in, as all others do.", least=0
    )

    optimizer: Literal["adam", "rmsprop", "adagrad"] = setting(
        "adam", "Takes every step. RMSProp is DQN's: centred, with a decay of 0.95."
    )
    optimizer_epsilon: float = number(1e-8, "Inside the root of RMSProp and AdaGrad.", above=0)
    actor_lr: float = number(3e-4, "The learning rate for the actor.", least=0)
    critic_lr: float = number(3e-4, "The learning rate for the critics and V.", least=0)
    alpha_lr: float = number(3e-4, "The learning rate for log α.", least=0)
    critic_l2: float = number(
        0.0, "Adds this times the critics' weights to their gradient.", least=0, zero_is_off=True
    )
    batch_size: int = setting(256, "Transitions per update.", least=1, most=2**20)
    buffer_size: int = setting(1_000_000, "Transitions that replay keeps.", least=1)
    n_step: int = setting(1, "Rewards summed before bootstrapping.", least=1, most=1000)
    n_step_age: int = setting(
        0, "Transitions older than this many steps sum one reward only; 0 for no limit.", least=0
    )
    horizon_growth: int = setting(
        1,
        "γ's horizon is so many times shorter until the rates fall.",
        least=1,
        most=1000,
    )
    reward_scale: float = number(1.0, "Multiplies rewards, for learning only.", above=0)
    learning_starts: int = setting(Default(1_000), "Steps before the first update.", least=0)
    updates_per_step: float = setting(
        1.0, "Critic updates per step; may be a fraction.", least=1e-6, most=1000
    )
    average_actor: int = setting(
        0, "Updates over which the policy averages the actor's weights; 0 for none.", least=0
    )
    chunk_updates: int = setting(
        0, "Updates per chunk of overlapped collection; 0 acts on the newest weights.", least=0
    )
    gradient_lag: int = setting(
        0, "The critics' gradient is taken at weights so many updates old.", least=0, most=256
    )

    prioritized: bool = setting(False, "Replay transitions with large TD errors more often.")
    priority_exponent: float = number(
        0.6, "A priority is the error to this power.", least=0, most=1
    )
    priority_floor: float = number(1e-6, "Smaller errors count as this.", least=1e-12)
    priority_correction: float = number(
        0.4,
        "The first β of the losses' weights; 0 for no weights.",
        least=0,
        most=1,
        zero_is_off=True,
    )
    priority_steps: int = number(Default(1_000_000), "The steps over which β rises to 1.", least=1)

    hindsight: bool = setting(False, "Replay steps as if a goal reached later had been the goal.")
    hindsight_share: float = number(
        0.8, "The share of replayed steps that get one.", least=0, most=1
    )
    hindsight_goals: int = setting(
        16, "The later goals that each step keeps, to draw that one from.", least=1, most=256
    )
    demonstrations: tuple[str, ...] = setting((), "Minari datasets to learn from, by folder or id.")
    demonstration_share: float = setting(0.5, "Their share of each batch.", above=0, most=1)
    cloning: float = number(
        0.0, "Weight of the actor's squared error on their actions.", least=0, zero_is_off=True
    )
    cloning_updates: int | None = setting(
        None, "That weight falls to zero over these; auto: 20,000, or never if offline.", least=1
    )
    offline: bool = setting(False, "Learn from demonstrations alone. Each step is then one update.")

    diagnostics_every: int = setting(
        Default(10_000), "Steps between measurements of the diagnostics; 0 for none.", least=0
    )
    value_bias: bool = setting(
        False, "Also measure the first critic's bias, by playing episodes out."
    )
    value_bias_samples: int = setting(100, "State-action pairs that it uses.", least=2, most=10**5)

    def _rules(self) -> list[tuple[bool, str]]:
        gaussian, crossed = self.policy == "gaussian", self.critic_target == "crossed"
        of_actors = crossed or self.value_network or self.cloning or self.critic_only
        return [
            *super()._rules(),
            (
                not (self.policy == "greedy" and of_actors),
                "policy='greedy' has no actor, so no critic_only, cloning, value_network or "
                "critic_target='crossed'. Use sac.",
            ),
            (not (self.hindsight and self.clip_rewards), "hindsight cannot clip its rewards."),
            (gaussian or self.entropy == "none", "An entropy bonus needs policy='gaussian'."),
            (
                gaussian or self.exploration != "policy",
                "exploration='policy' needs policy='gaussian'.",
            ),
            (self.entropy != "learned" or self.alpha > 0, "A learned alpha must start above 0."),
            (self.bins != 1, "bins must be 0, or at least 2."),
            (not crossed or self.critics == 2, "critic_target='crossed' needs critics=2."),
            (not (crossed and self.value_network), "value_network needs critic_target='min'."),
            (not self.batch_norm or self.batch_size > 1, "batch_norm needs a batch_size above 1."),
            (
                self.action_layer < len(self.hidden),
                f"action_layer must be below the number of hidden layers, {len(self.hidden)}.",
            ),
            (
                self.buffer_size >= self._block_length * self.num_envs,
                f"buffer_size must be at least {self._block_length * self.num_envs:,}, the steps "
                "collected at once (see num_envs and chunk_updates).",
            ),
            (not self.value_bias or self.gamma < 1, "value_bias needs a gamma below 1."),
            (
                not self.value_bias or self.diagnostics_every > 0,
                "value_bias needs diagnostics_every.",
            ),
            (
                not (self.value_bias and (self.history > 1 or self.offline)),
                "value_bias does not work with history, or offline.",
            ),
            (
                not (self.hindsight and (self.action_repeat > 1 or self.pixels)),
                "hindsight needs the environment's own steps, so no action_repeat or pixels.",
            ),
            (not (self.hindsight and self.offline), "hindsight does not work offline."),
            (
                not (self.prioritized or self.hindsight) or self._demonstrated < self.batch_size,
                "prioritized and hindsight apply to the agent's own steps, and no batch has any.",
            ),
        ]

    def _check_complete(self) -> None:
        if (self.offline or self.cloning) and not self.demonstrations:
            raise UsageError(
                f"{'Training offline' if self.offline else 'cloning'} needs demonstrations: the "
                "folder or id of a Minari dataset, such as trimtab.record writes."
            )

    def _misfit(self, actions: Actions, space: Any) -> str | None:
        if not choices(actions) and (self.policy == "greedy" or self.exploration == "epsilon"):
            return (
                f"this agent needs Discrete actions, and the action space has {space}. Use sprint "
                "or sac for a Box of floats, and ppo for any other space."
            )
        if not any(isinstance(leaf, ActionGrid) for _, leaf in leaves(actions)):
            return None
        if not choices(actions) or self.policy == "deterministic":
            others = "sprint, sac, dqn or ppo" if choices(actions) else "ppo"
            return (
                f"this agent needs continuous actions, a Box of floats, and the action space has "
                f"{space}. Use {others}, a continuous version of the task, or a "
                "gymnasium.ActionWrapper that maps a Box to it."
            )
        if self.target_smoothing or self.exploration in ("gaussian", "ou"):
            return (
                "Discrete actions take no noise. Set target_smoothing=False, and exploration to "
                "'policy' or 'epsilon'."
            )
        return None

    @property
    def _actor_delay(self) -> int:
        """The updates from one change of the acting weights to the next."""
        return 1 if self.policy == "greedy" else self.delay

    @property
    def _acting_lag(self) -> int:
        return min(1, self.chunk_updates)

    @property
    def _demonstrated(self) -> int:
        """How many transitions of each batch are demonstrations. They come last in the batch."""
        if self.offline or not self.demonstrations:
            return self.batch_size * self.offline
        return max(1, round(self.demonstration_share * self.batch_size))

    @property
    def _cloning_span(self) -> float:
        return self.cloning_updates or (math.inf if self.offline else _CLONING_UPDATES)

    @property
    def _block_length(self) -> int:
        steps = round(self.chunk_updates / self.updates_per_step)
        return max(1, math.ceil(steps / self.num_envs))

    def _updates_between(self, start: int, step: int) -> int:
        updates, per_steps = _ratio(self.updates_per_step)
        before, now = (
            max(0, n - self.learning_starts) * updates // per_steps for n in (start, step)
        )
        return now - before

    def _changed(self, settings: Mapping[str, Any], also: Collection[str] = ()) -> Self:
        config = super()._changed(settings, also)
        if self.entropy == "learned" and config.alpha != self.alpha:
            raise UsageError("This agent learns alpha. Change target_entropy or alpha_lr instead.")
        config._check_complete()
        return config

    def _step_weight(self, pace: Any) -> Any:
        """How many steps' worth of reward and of discount one step counts for.

        Weighting both keeps the values level as the horizon grows. If they rose instead, the
        policy would get worse at the end. `pace` may be traced, and a cooldown ends at 0.1.
        """
        if self.horizon_growth == 1:
            return 1
        return self.horizon_growth ** ((pace - 0.1) / 0.9 * (pace > 0.1))

    def _fit_to_run(self, steps: int) -> Self:
        caps = {"epsilon_steps": max(1, steps // 5)} if self.exploration == "epsilon" else {}
        caps |= {} if self._slows else {"horizon_growth": 1}
        caps |= {"priority_steps": steps} if self.prioritized else {}
        return cap_defaults(
            super()._fit_to_run(steps),
            **caps,
            random_steps=steps // 10,
            learning_starts=steps // 10,
            diagnostics_every=max(1, steps // 5),
        )


@functools.cache
def _ratio(number: float) -> tuple[int, int]:
    return Fraction(number).limit_denominator(10**6).as_integer_ratio()
