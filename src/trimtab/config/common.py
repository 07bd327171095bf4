"""The settings that do not depend on the kind of learner."""

import copy
import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from trimtab import metrics
from trimtab.action_spaces import Actions
from trimtab.config.budget import UNLIMITED
from trimtab.config.fields import Default, number, parse, setting
from trimtab.config.synonyms import suggest_setting
from trimtab.errors import UsageError

# Compiled code reads none of these settings, and `resume` may change them.
_OF_THE_RUN = (
    *("eval_every", "eval_episodes", "eval_sample", "eval_num_envs", "eval_max_steps"),
    *("log_every", "checkpoint_every", "diagnostics_every", "num_workers", "worker_timeout"),
    *("anneal", "cooldown", "anneal_steps"),
)
RESUME_SETTINGS = (*_OF_THE_RUN, "kernels")
_NEVER_COMPILED = (
    *_OF_THE_RUN,
    *("name", "replayable", "random_steps", "learning_starts", "buffer_size"),
    *("value_bias", "value_bias_samples", "metric", "lower_is_better"),
)
_SHAPES = (
    *("hidden", "conv_filters", "conv_kernels", "conv_strides", "conv_padding"),
    *("history", "critic_only"),
)


@dataclass(frozen=True, kw_only=True)
class Config:
    family: ClassVar[str]
    """The family of agents: "off-policy" or "on-policy"."""
    _whole_blocks: ClassVar[bool]  # Whether it updates only once a block of steps is full.
    # What `init_from` cannot change: these decide the weights' shapes, or what they mean.
    _fixed_by_weights: ClassVar[tuple[str, ...]] = (
        *_SHAPES,
        *("normalize_rewards", "normalize_observations"),
    )
    _shapes: ClassVar[tuple[str, ...]] = _SHAPES  # Copied from `init_from` unless given.

    name: str = "custom"
    """The name of the preset that these settings started from, or "custom"."""

    gamma: float = number(0.99, "Discount per step.", least=0, most=1)
    normalize_observations: bool = setting(
        False,
        "Standardise observations by their running mean and standard deviation, clipped to ±10.",
    )
    normalize_rewards: bool = setting(
        False, "Divide rewards by the running size of the discounted return, for learning only."
    )
    clip_rewards: bool = setting(False, "Clip rewards to ±1, for learning only.")
    action_masks: bool = setting(True, "Obey the action mask, if the environment gives one.")
    history: int = setting(
        1, "The networks see so many observations, and the actions between them.", least=1, most=256
    )
    critic_only: tuple[str, ...] = setting(
        (), "Parts of the observation that the policy never sees."
    )
    anneal: bool = setting(False, "The learning rates, and max_kl, fall linearly to zero.")
    cooldown: float = setting(
        0.0,
        "Without anneal, they fall to a tenth over this last share of the run.",
        least=0,
        most=1,
    )
    anneal_steps: int | None = setting(None, "Where they end their fall; auto: at steps.", least=1)

    hidden: tuple[int, ...] = setting(
        (256, 256), "Widths of the hidden layers.", least=1, most=2**14
    )
    encoder: Literal["auto", "conv", "flat"] = setting(
        "auto", "Which arrays go through convolutions: uint8 images, all with two sides, or none."
    )
    conv_filters: tuple[int, ...] = setting(
        (32, 32, 32), "Filters of each convolution.", least=1, most=1024
    )
    conv_kernels: tuple[int, ...] | None = setting(
        None, "Side of each convolution's kernel; auto: 3.", least=1, most=16
    )
    conv_strides: tuple[int, ...] | None = setting(
        None, "Stride of each convolution; auto: 2.", least=1, most=16
    )
    conv_padding: bool = setting(True, "Pad a convolution's input by half its kernel.")
    precision: Literal["float32", "bfloat16"] = setting(
        "float32", "Inputs of training's matrix products. Weights and saved policies stay float32."
    )
    kernels: Literal["auto", "native", "xla"] = setting(
        "auto", "What computes the networks; auto: the native kernels wherever they can run."
    )

    num_envs: int = setting(Default(1), "Environments stepped side by side.", least=1, most=2**16)
    num_workers: int = setting(
        0, "Processes that step the environments; 0 steps them in this one.", least=0, most=1024
    )
    worker_timeout: float = setting(
        60.0, "Seconds to wait for a worker's answer.", above=0, most=1e6
    )
    action_repeat: int = setting(1, "Times each action is applied.", least=1, most=1000)
    pixels: bool = setting(False, "Observe rendered frames in place of the observation.")
    image_size: int = setting(64, "Side of the rendered frames.", least=8, most=1024)
    frame_stack: int = setting(1, "Steps whose frames make one observation.", least=1, most=64)
    stack_repeats: bool = setting(False, "Keep the frame of every repeat of an action.")
    atari_preprocessing: bool = setting(
        False, "On ALE's games: 84×84 grey, four frames, repeat 4, no-ops, no sticky actions."
    )
    terminal_on_life_loss: bool = setting(
        False, "With that preprocessing, a lost life is an episode's end, for learning only."
    )

    eval_every: int = setting(Default(5_000), "Steps between evaluations; 0 for none.", least=0)
    eval_episodes: int = setting(10, "Episodes per evaluation.", least=1, most=10**6)
    eval_sample: bool = setting(False, "Evaluate with sampled actions, not deterministic ones.")
    eval_num_envs: int = setting(16, "Most environments that evaluation runs at once.", least=1)
    eval_max_steps: int | None = setting(
        None, "Cuts off evaluation episodes; auto: at the time limit, or else at 10,000.", least=1
    )
    metric: str = setting(
        metrics.RETURN, "What chooses the best policy: return, length, or an info value's name."
    )
    lower_is_better: bool = setting(False, "Whether that is so of the metric.")
    log_every: int = setting(Default(1_000), "Steps between logs and callbacks.", least=1)
    checkpoint_every: int = setting(
        20_000, "Steps between checkpoints; 0 for none at all.", least=0
    )
    replayable: bool | None = setting(
        None, "Whether resuming may replay the open episode's actions; auto: known simulators only."
    )

    def __post_init__(self) -> None:
        for field in self._settings():
            value = parse(
                field.name, getattr(self, field.name), field.type, **field.metadata["bounds"]
            )
            object.__setattr__(self, field.name, value)
        metrics.check(self.metric)
        for holds, message in self._rules():
            if not holds:
                raise UsageError(message)

    def _rules(self) -> list[tuple[bool, str]]:
        stacks = self.frame_stack > 1 or self.stack_repeats
        lists = (self.conv_filters, self.conv_kernels, self.conv_strides)
        return [
            (self.pixels or not stacks, "frame_stack and stack_repeats need pixels."),
            (self._slows or self.anneal_steps is None, "anneal_steps needs anneal or cooldown."),
            (
                len({len(numbers) for numbers in lists if numbers}) == 1,
                "conv_filters, conv_kernels and conv_strides must list equally many numbers.",
            ),
        ]

    def _check_complete(self) -> None:
        """Before learning, raise an error if a setting that the user must supply is missing."""

    def _misfit(self, actions: Actions, space: Any) -> str | None:
        """Why the agent cannot take these actions, which Gymnasium calls `space`."""
        return None

    def _fit_to_run(self, steps: int) -> Self:
        """The settings for a new run of this length: a short one gets shorter defaults."""
        if (self.anneal_steps or steps) < steps:
            raise UsageError(
                "With a time budget the rates follow the clock, so leave anneal_steps out."
                if steps == UNLIMITED
                else f"anneal_steps must be at least steps, {steps:,}: the rates end there."
            )
        fifth = max(1, steps // 5)
        config = cap_defaults(self, eval_every=fifth, log_every=fifth)
        return config.replace(anneal_steps=self.anneal_steps or steps) if self._slows else config

    def _extended(self, steps: int) -> Self:
        """The settings for going on to this many steps."""
        if not self._slows or steps <= (self.anneal_steps or 0) < UNLIMITED:
            return self
        return self.replace(anneal_steps=steps)

    @property
    def _slows(self) -> bool:
        return self.anneal or self.cooldown > 0

    def _pace(self, step: int, spent: float = 0.0) -> float:
        """The learning-rate factor at this step, when the share `spent` of the time is used."""
        if not self.anneal_steps:
            return 1.0
        left = max(0.0, 1 - max(spent, step / self.anneal_steps))
        return left if self.anneal else min(1.0, 0.1 + 0.9 * left / self.cooldown)

    def _step_weight(self, pace: Any) -> Any:
        return 1

    def _discount(self, pace: Any) -> Any:
        return self.gamma ** self._step_weight(pace)

    @property
    def _block_length(self) -> int:
        """The steps of each environment that the agent observes at once."""
        raise NotImplementedError

    @property
    def _acting_lag(self) -> int:
        """How many blocks the acting weights lag behind. Above 0, updates overlap collection."""
        raise NotImplementedError

    def _updates_between(self, start: int, step: int) -> int:
        """The number of updates due after a block that runs from step `start` to `step`."""
        raise NotImplementedError

    def _numbers(self) -> dict[str, Any]:
        """The settings that compiled code takes as inputs."""
        return {
            field.name: value
            for field in self._settings()
            if field.metadata.get("number")
            and (value := getattr(self, field.name)) is not None
            and not (field.metadata["zero_is_off"] and value == 0)
        }

    def _structure(self) -> Self:
        """A copy with only what shapes compiled code. The rest is `...`, so arithmetic fails."""
        unread = (name for name in _NEVER_COMPILED if hasattr(self, name))
        return self._unchecked(dict.fromkeys([*unread, *self._numbers()], ...))

    def _unchecked(self, settings: Mapping[str, Any]) -> Self:
        """A copy whose settings may be anything, such as JAX's tracers."""
        config = copy.copy(self)
        vars(config).update(settings)
        return config

    @classmethod
    def _changeable(cls, also: Collection[str]) -> list[str]:
        fields = (field for field in cls._settings() if field.name not in cls._fixed_by_weights)
        return [field.name for field in fields if "number" in field.metadata or field.name in also]

    def _changed(self, settings: Mapping[str, Any], also: Collection[str] = ()) -> Self:
        """Change settings during training. Only numeric ones and those in `also` may change."""
        config, free = self.replace(**settings), self._changeable(also)
        for name in settings:
            if name not in free and getattr(config, name) != getattr(self, name):
                raise UsageError(
                    f"{name} cannot change once training has begun. These can: {', '.join(free)}."
                )
        return config

    @classmethod
    def _settings(cls) -> list[dataclasses.Field[Any]]:
        return [field for field in dataclasses.fields(cls) if field.metadata]

    def replace(self, /, **settings: Any) -> Self:
        """Return a copy with the given settings changed and validated."""
        known = self.to_dict()
        for name in settings:
            if name not in known:
                hint = suggest_setting(name, known)
                raise UsageError(f"Unknown setting {name!r} for an {self.family} agent.{hint}")
        return dataclasses.replace(self, **settings)

    def to_dict(self) -> dict[str, Any]:
        """Return every setting by name, ready for JSON."""
        return {field.name: getattr(self, field.name) for field in self._settings()}

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any], name: str = "custom") -> Self:
        """Return a config with these settings, and the family's defaults for all others."""
        return cls(name=name).replace(**settings)


def cap_defaults[C: Config](config: C, **caps: int) -> C:
    """Lower counts to their caps, except those that the user set."""
    counts = {name: getattr(config, name) for name in caps}
    return config.replace(
        **{name: Default(min(n, caps[name])) for name, n in counts.items() if type(n) is Default}
    )
