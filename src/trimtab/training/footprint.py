"""The memory that training will take, as far as it can be known before any is allocated."""

import contextlib

from trimtab import backend
from trimtab.config.common import Config
from trimtab.config.off_policy import OffPolicyConfig
from trimtab.envs.opening import open_envs
from trimtab.envs.source import Source
from trimtab.limits import available_memory
from trimtab.spaces import Spaces
from trimtab.training.memory import replay_bytes

_PROCESS_BYTES = 400 * 10**6  # Of a seed's own process, with JAX and its environments.
_USABLE = 0.8


def update_bytes(config: OffPolicyConfig, spaces: Spaces) -> int:
    """A lower bound: the batch, what the critics keep for their gradient, and one layer's."""
    observations = sum(x.nbytes for x in spaces.zeros(2).values())
    activations = config.critics * sum(config.hidden) + max(config.hidden)
    return config.batch_size * (observations + 4 * activations)


def check_update(config: OffPolicyConfig, spaces: Spaces) -> None:
    what = f"An update on {config.batch_size:,} transitions"
    backend.check_memory(what, update_bytes(config, spaces), "batch_size or hidden")


def seeds_that_fit(config: Config, source: Source, steps: int) -> int:
    """Into one group, at least 1. Each keeps its replay on the device, and a copy on the host."""
    on_device = on_host = 0
    if isinstance(config, OffPolicyConfig):
        with contextlib.closing(open_envs(source, config.replace(num_workers=0), 1, 0)) as envs:
            spaces = envs.traits.spaces
        on_host = replay_bytes(config, spaces, steps)
        on_device = on_host + update_bytes(config, spaces)
    if backend.device_name() == "cpu":
        on_host += on_device
    room = (
        backend.device_memory() / max(1, on_device),
        available_memory() / (on_host + _PROCESS_BYTES),
    )
    return max(1, int(_USABLE * min(room)))
