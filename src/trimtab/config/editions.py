"""Earlier values of the presets that are tuned over time, so that older runs keep theirs."""

from collections.abc import Mapping
from typing import Any

from trimtab.config.atari import ON_ATARI
from trimtab.config.common import Config
from trimtab.config.fields import Default
from trimtab.config.presets import preset, recorded_config

# Editions are oldest first. Each is a base preset that is never tuned, and all changes to it.
_EARLIER: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "sprint": [
        (
            "sac",
            dict(
                num_envs=Default(16),
                updates_per_step=0.125,
                chunk_updates=100,
                batch_size=128,
                actor_hidden=(128, 128),
                n_step=3,
                random_steps=Default(5_000),
                actor_lr=1e-3,
                critic_lr=1e-3,
                alpha_lr=1e-3,
                alpha=0.01,
                delay=2,
                tau=0.02,
                normalize_observations=True,
                normalize_rewards=True,
                eval_every=Default(20_000),
                log_every=Default(4_000),
                diagnostics_every=Default(40_000),
                checkpoint_every=100_000,
            ),
        )
    ]
}


def current_edition(agent: str) -> int:
    return 1 + len(_EARLIER.get(agent, ()))


def edition(agent: str, number: int) -> Config:
    if not 1 <= number < current_edition(agent):
        return preset(agent)
    base, changes = _EARLIER[agent][number - 1]
    return preset(base).from_dict(preset(base).to_dict() | changes, agent)


def in_edition_of(record: Mapping[str, Any], config: Config) -> Config:
    """`config`, with the preset's values as they were when the recorded run began."""
    name, number = config.name, record.get("edition", 1)
    if record["agent"] != name:
        return config
    if number >= current_edition(name):
        return _without_atari(record, config) if name in ON_ATARI else config
    now, then = preset(name).to_dict(), edition(name, number).to_dict()
    had = recorded_config(record).to_dict()
    # If the run already has the preset's new value, the user chose it, so it stays.
    left = (key for key, value in config.to_dict().items() if had[key] != value == now[key])
    return config.replace(**{key: then[key] for key in left})


def _without_atari(record: Mapping[str, Any], config: Config) -> Config:
    """Take the Atari values out of `config` if the run began before its preset had them."""
    plain, ours = preset(config.name).to_dict(), config.to_dict()
    had, theirs = recorded_config(record).to_dict(), ON_ATARI[config.name]
    left = [key for key in theirs if had[key] != ours[key] == theirs[key]]
    telling = [key for key in left if not isinstance(ours[key], Default)]
    if "conv_kernels" not in telling or any(had[key] != plain[key] for key in telling):
        return config
    return config.replace(**{key: plain[key] for key in left})
