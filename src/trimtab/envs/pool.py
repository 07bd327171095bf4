"""EnvPool, whose environments can be stepped and reset one by one but are seeded only once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trimtab import masks
from trimtab.config.common import Config
from trimtab.envs import goals, quirks
from trimtab.envs.batch import STEP_LIMIT, Outcome, Traits, row
from trimtab.envs.describe import describe
from trimtab.envs.source import Source
from trimtab.envs.vector import read_outcome
from trimtab.errors import UsageError, import_extra
from trimtab.limits import available_cores
from trimtab.types import Observations

_BOOKKEEPING = ("env_id", "elapsed_step")
_NO_LIMIT = 2**31 - 1
# In other families `max_episode_steps` is part of the reward, is 0 for "per level", or is unused.
_PLAIN_LIMITS = ("atari", "box2d", "classic_control", "mujoco.gym", "toy_text")


def is_pool(env: Any) -> bool:
    return hasattr(env, "all_env_ids") and hasattr(env, "async_reset")


def make_pool(source: Source, size: int, seed: int) -> tuple[Any, int | None]:
    """A pool, and the time limit that `PoolEnvs` is to apply in its place.

    EnvPool reports a termination on the last allowed step as a truncation. Where its limit is a
    plain count of steps, the pool's limit is therefore set one step later.
    """
    envpool = import_extra("envpool", "envpool")
    family = envpool.registration.registry.specs[source.pool][0].removeprefix("envpool.")
    threads = {"num_threads": min(size, available_cores())}
    ours = {"num_envs": size, "seed": seed % 2**30}
    try:
        limit = envpool.make_spec(source.pool, **source.kwargs).config.max_episode_steps
        if family in _PLAIN_LIMITS and 0 < limit < _NO_LIMIT:
            ours["max_episode_steps"] = limit + 1
        else:
            limit = None
        kwargs = threads | source.kwargs | ours
        return envpool.make(source.pool, env_type="gymnasium", **kwargs), limit
    except TypeError as error:
        raise UsageError(f"env_kwargs do not fit {source.name}: {error}") from error


class PoolEnvs:
    def __init__(self, source: Source, config: Config, pool: Any, limit: int | None):
        self._pool, self._owned, self._limit = pool, source.instance is None, limit or _NO_LIMIT
        size = pool.config["num_envs"]
        if pool.config["batch_size"] != size:
            raise UsageError(
                f"{source.name} must be a synchronous pool: leave EnvPool's batch_size unset."
            )
        with quirks.quietly():
            spaces = describe(source.name, pool.observation_space, pool.action_space, config)
        # Without `limit`, the pool ends its episodes itself. Its stated limit then only keeps an
        # evaluation from cutting long episodes off at `STEP_LIMIT`.
        stated = pool.config["max_episode_steps"]
        limit = limit or (stated if STEP_LIMIT < stated < _NO_LIMIT else None)
        self.traits = Traits(
            source.name, size, spaces, limit, seeded=False, objects=frozenset({id(pool)})
        )

    def reset(self, seeds: Mapping[int, int]) -> dict[int, Observations]:
        observations, info = self._pool.reset(np.array(list(seeds), np.int32))
        batch = masks.added(self.traits.spaces, self.traits.spaces.take_batch(observations))
        return {index: row(batch, i) for i, index in enumerate(info["env_id"].tolist())}

    def step(self, actions: np.ndarray, active: np.ndarray) -> Outcome:
        spaces = self.traits.spaces
        result = self._pool.step(spaces.action.scale(actions))
        outcome = read_outcome(spaces, self.traits.size, result)
        over = outcome.terminated | outcome.truncated | ~active
        return outcome._replace(
            observations=masks.added(spaces, outcome.observations, over=over),
            truncated=outcome.truncated | (result[4]["elapsed_step"] >= self._limit),
            valid=active.copy(),
            infos=[
                {k: v for k, v in info.items() if k.partition("/")[0] not in _BOOKKEEPING}
                for info in outcome.infos
            ],
        )

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        raise UsageError(f"EnvPool's environments are in C++, and have no method {name!r} to call.")

    def judge(self, index: int, question: goals.Question) -> goals.Answer:
        return goals.answer(lambda _: None, self.traits.name, question)

    def close(self) -> None:
        if self._owned:
            self._pool.close()
