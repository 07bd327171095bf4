"""The values that some presets take on Atari, where their values for vectors would not learn."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any

from trimtab.config.budget import DEFAULT_STEPS
from trimtab.config.common import Config
from trimtab.config.fields import Default
from trimtab.config.presets import PRESETS, preset
from trimtab.errors import UsageError

ATARI_STEPS = 10_000_000  # As in the PPO paper.
_GAME = re.compile(r"(^|:)(ALE/|\w+NoFrameskip-v\d)")
_PAAC = PRESETS["paac-nips"].changes
_NETWORK = (
    "shared_network",
    "conv_filters",
    "conv_kernels",
    "conv_strides",
    "conv_padding",
    "hidden",
    "activation",
)
_NATURE = PRESETS["dqn-nature"].changes

# The papers' gradients are sums over B steps, and ours are means. So we divide their bound on the
# gradient's norm by B, and their ε inside RMSProp's root by B².
ON_ATARI: dict[str, dict[str, Any]] = {
    "ppo": {name: _PAAC[name] for name in _NETWORK}
    | dict(
        num_envs=Default(16),
        num_workers=Default(8),
        rollout_length=Default(64),
        epochs=4,
        batch_size=256,
        actor_lr=1e-3,
        anneal=True,
        clip_range=0.1,
        entropy_weight=0.01,
        clip_rewards=True,
        eval_sample=True,
        eval_every=Default(250_000),
    ),
    "a3c": _PAAC
    | dict(
        num_envs=Default(16),
        actor_lr=7e-4,
        value_weight=0.5,
        optimizer_epsilon=0.1 / 5**2,
        max_gradient_norm=40 / 5,
    ),
    "ga3c": _PAAC
    | dict(
        actor_lr=3e-4,
        anneal=False,
        value_weight=0.5,
        optimizer_epsilon=0.1 / 160**2,
        max_gradient_norm=0,
    ),
    "dqn": _NATURE
    | dict(
        double_q=True,
        n_step=3,
        optimizer="adam",
        critic_lr=1e-4,
        delay=500,
        epsilon=0.01,
        epsilon_steps=Default(250_000),
        eval_epsilon=0.001,
        random_steps=Default(20_000),
        learning_starts=Default(20_000),
    ),
    "gorila": _NATURE
    | dict(
        num_envs=Default(100),
        num_workers=Default(8),
        optimizer="adagrad",
        critic_lr=0.01,
        delay=60_000,
        epsilon_steps=Default(4_000_000),
    ),
}


def _is_game(env: Any) -> bool:
    return isinstance(env, str) and bool(_GAME.search(env.strip()))


def default_steps(config: Config, env: Any) -> int:
    """The length of a run that is given no budget. Most games have barely begun at a million."""
    adapted = config.name in ON_ATARI and config.atari_preprocessing and _is_game(env)
    return ATARI_STEPS if adapted else DEFAULT_STEPS


def preset_for(agent: str, env: Any, settings: Mapping[str, Any]) -> Any:
    """The preset, with its Atari values on an Atari game unless the settings conflict with them."""
    plain = preset(agent)
    if _is_game(env) and plain.name in ON_ATARI:
        with contextlib.suppress(UsageError):
            for_atari = plain.replace(**ON_ATARI[plain.name])
            if for_atari.replace(**settings).atari_preprocessing:
                return for_atari
    return plain
