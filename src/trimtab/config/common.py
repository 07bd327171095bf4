"""The settings that do not depend on the kind of learner."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, TypeVar

from trimtab.config.fields import Default, parse, setting
from trimtab.config.synonyms import suggest_setting
from trimtab.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Config:
    family: ClassVar[str]
    _discrete_actions: ClassVar[bool] = False
    # What `init_from` cannot change: these decide the weights' shapes, or what they mean.
    _fixed_by_weights: ClassVar[tuple[str, ...]] = (
        "normalize_rewards",
        "normalize_observations",
        "hidden",
        "conv_filters",
        "conv_kernels",
        "conv_strides",
        "conv_padding",
    )

    name: str = "custom"

    gamma: float = setting(0.99, "Discount per step.", least=0, most=1)
    normalize_observations: bool = setting(
        False, "Standardise observations by their running mean and spread, clipped to ±10."
    )
    normalize_rewards: bool = setting(
        False, "Divide rewards by the running size of the discounted return, for learning only."
    )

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
        "auto", "What computes the dense layers; auto: the native kernels wherever they can run."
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

    eval_every: int = setting(Default(5_000), "Steps between evaluations; 0 for none.", least=0)
    eval_episodes: int = setting(10, "Episodes per evaluation.", least=1, most=10**6)
    eval_sample: bool = setting(False, "Evaluate with sampled actions, not deterministic ones.")
    eval_num_envs: int = setting(16, "Most environments that evaluation runs at once.", least=1)
    eval_max_steps: int | None = setting(
        None, "Cuts off evaluation episodes; auto: at the time limit, or else at 10,000.", least=1
    )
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
        for holds, message in self._rules():
            if not holds:
                raise UsageError(message)

    def _rules(self) -> list[tuple[bool, str]]:
        stacks = self.frame_stack > 1 or self.stack_repeats
        lists = (self.conv_filters, self.conv_kernels, self.conv_strides)
        return [
            (self.pixels or not stacks, "frame_stack and stack_repeats need pixels."),
            (
                len({len(numbers) for numbers in lists if numbers}) == 1,
                "conv_filters, conv_kernels and conv_strides must list equally many numbers.",
            ),
        ]

    def _fit_to_run(self, steps: int) -> Self:
        """The settings for a new run of this length: a short one gets shorter defaults."""
        fifth = max(1, steps // 5)
        return cap_defaults(self, eval_every=fifth, log_every=fifth)

    def _extended(self, steps: int) -> Self:
        """The settings for going on to this many steps."""
        return self

    @classmethod
    def _settings(cls) -> list[dataclasses.Field[Any]]:
        return [field for field in dataclasses.fields(cls) if field.metadata]

    def replace(self, /, **settings: Any) -> Self:
        """A copy with some settings changed."""
        known = self.to_dict()
        for name in settings:
            if name not in known:
                hint = suggest_setting(name, known)
                raise UsageError(f"Unknown setting {name!r} for an {self.family} agent.{hint}")
        return dataclasses.replace(self, **settings)

    def to_dict(self) -> dict[str, Any]:
        """Every setting by name, ready for JSON."""
        return {field.name: getattr(self, field.name) for field in self._settings()}

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any], name: str = "custom") -> Self:
        return cls(name=name).replace(**settings)


ConfigT = TypeVar("ConfigT", bound=Config)


def cap_defaults(config: ConfigT, **caps: int) -> ConfigT:
    """Lower counts to their caps, except those that the user set."""
    counts = {name: getattr(config, name) for name in caps}
    return config.replace(
        **{name: Default(min(n, caps[name])) for name, n in counts.items() if type(n) is Default}
    )
