"""EnvPool, whose environments can be stepped and reset one by one but are seeded only once."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trimtab.config.common import Config
from trimtab.envs import quirks
from trimtab.envs.batch import Outcome, Traits, row
from trimtab.envs.describe import describe
from trimtab.envs.source import Source
from trimtab.envs.vector import read_outcome
from trimtab.errors import UsageError, import_extra
from trimtab.types import Observations

_BOOKKEEPING = ("env_id", "elapsed_step")


def is_pool(env: Any) -> bool:
    return hasattr(env, "all_env_ids") and hasattr(env, "async_reset")


def make_pool(source: Source, size: int, seed: int) -> tuple[Any, int]:
    """A pool and its time limit.

    EnvPool reports a termination on the last allowed step as a truncation. So its own limit is
    set one step later, and `PoolEnvs` applies the real one.
    """
    envpool = import_extra("envpool", "envpool")
    try:
        limit = envpool.make_spec(source.pool, **source.kwargs).config.max_episode_steps
        ours = {
            "num_envs": size,
            "seed": seed % 2**30,
            "max_episode_steps": min(limit + 1, 2**31 - 1),
        }
        return envpool.make(source.pool, env_type="gymnasium", **source.kwargs | ours), limit
    except TypeError as error:
        raise UsageError(f"env_kwargs do not fit {source.name}: {error}") from error


class PoolEnvs:
    def __init__(self, source: Source, config: Config, pool: Any, limit: int):
        self._pool, self._owned, self._limit = pool, source.instance is None, limit
        size = pool.config["num_envs"]
        if pool.config["batch_size"] != size:
            raise UsageError(
                f"{source.name} must be a synchronous pool: leave EnvPool's batch_size unset."
            )
        with quirks.quietly():
            spaces = describe(source.name, pool.observation_space, pool.action_space, config)
        self.traits = Traits(
            source.name, size, spaces, limit if limit < 2**31 - 1 else None, seeded=False
        )

    def reset(self, seeds: Mapping[int, int]) -> dict[int, Observations]:
        observations, info = self._pool.reset(np.array(list(seeds), np.int32))
        batch = self.traits.spaces.take_batch(observations)
        return {index: row(batch, i) for i, index in enumerate(info["env_id"].tolist())}

    def step(self, actions: np.ndarray, active: np.ndarray) -> Outcome:
        spaces = self.traits.spaces
        result = self._pool.step(spaces.action.scale(actions))
        outcome = read_outcome(spaces, self.traits.size, result)
        return outcome._replace(
            truncated=outcome.truncated | (result[4]["elapsed_step"] >= self._limit),
            valid=active.copy(),
            infos=[
                {k: v for k, v in info.items() if k not in _BOOKKEEPING} for info in outcome.infos
            ],
        )

    def close(self) -> None:
        if self._owned:
            self._pool.close()
