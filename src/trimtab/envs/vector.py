"""Gymnasium vector environments, in every autoreset mode."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from trimtab import masks
from trimtab.config.common import Config
from trimtab.envs import goals, masking, normalizers, quirks
from trimtab.envs.batch import (
    Outcome,
    Traits,
    column,
    is_nested,
    reset,
    row,
    scalar_infos,
    set_rows,
    unpack_step,
)
from trimtab.envs.describe import describe
from trimtab.envs.local import call_method, judge, not_new, unknown_method
from trimtab.envs.source import Source
from trimtab.errors import Unusable, UsageError
from trimtab.spaces import MASK, Spaces
from trimtab.types import Observations


def is_vector(env: Any) -> bool:
    return hasattr(env, "single_observation_space") and hasattr(env, "num_envs")


class VectorEnvs:
    """Resets each copy with its own seed where that is possible, and otherwise uses autoreset."""

    def __init__(self, source: Source, config: Config, env: Any):
        self._env, self._owned = env, source.instance is None
        # The class's metadata is shared between instances, so the attribute comes first.
        inner = getattr(env, "unwrapped", env)
        mode = getattr(inner, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        # Without shared memory, AsyncVectorEnv still autoresets after being reset by hand.
        self._resets_anyway = isinstance(inner, AsyncVectorEnv) and not inner.shared_memory
        # A wrapper or a subclass may mishandle a reset_mask.
        seeded = type(env) in (SyncVectorEnv, AsyncVectorEnv) and not self._resets_anyway
        self._resets = seeded or self._mode is AutoresetMode.DISABLED
        spec, copies = getattr(env, "spec", None), getattr(env, "envs", None)
        singles = getattr(inner, "envs", None) or []
        objects = [id(getattr(one, "unwrapped", one)) for one in (inner, *singles)]
        if isinstance(inner, SyncVectorEnv) and len(set(objects)) < len(objects):
            raise not_new(f"Each function in the vector environment {source.name}")
        taps = [normalizers.tap_rewards(one) for one in singles]
        self._taps = taps if any(taps) else [normalizers.tap_rewards(env)]
        self.traits = Traits(
            source.name,
            env.num_envs,
            describe(source.name, env.single_observation_space, env.single_action_space, config),
            time_limit=quirks.time_limit(copies[0]) if copies else spec and spec.max_episode_steps,
            seeded=seeded,
            simulator=all(map(quirks.is_simulator, copies))
            if copies
            else quirks.is_simulator_spec(spec),
            objects=frozenset(objects),
            cautions=normalizers.cautions_of([env, *singles]),
        )
        self._ended = np.zeros(env.num_envs, bool)
        self._latest: Observations = {}
        self.traits = masking.with_masks(
            self.traits,
            config,
            lambda: masking.of_infos(reset(env, seed=0)[1], env.num_envs),
            self._own_masks,
        )
        self._masks = np.ones((env.num_envs, self.traits.spaces.mask_size), np.uint8)

    def _own_masks(self) -> Any:
        found = self.call(masks.METHOD, (), {})
        return found if len(found) == self.traits.size else found[0]

    def _with_masks(self, batch: Observations, info: Any, over: np.ndarray) -> Observations:
        """Add masks to the batch, and remember those of the episodes that are not `over` [E]."""
        spaces, given = self.traits.spaces, None
        if spaces.has_mask_beside:
            in_info = spaces.mask == "info"
            given = masking.of_infos(info, self.traits.size) if in_info else self._own_masks()
        batch = masks.added(spaces, batch, given, over)
        if spaces.mask:
            self._masks = np.where(over[:, None], self._masks, batch[MASK])
        return batch

    def _reset(self, which: np.ndarray, **arguments: Any) -> None:
        observations, info = reset(self._env, **arguments)
        self._latest = self._with_masks(self.traits.spaces.take_batch(observations), info, ~which)

    def reset(self, seeds: Mapping[int, int]) -> dict[int, Observations]:
        size = self.traits.size
        mask = np.isin(np.arange(size), list(seeds))
        seed = [seeds.get(i) for i in range(size)] if self.traits.seeded else seeds.get(0)
        if mask.all():
            self._reset(mask, seed=seed)
        elif self._resets:
            seed, options = seed if self.traits.seeded else None, {"reset_mask": mask}
            self._reset(mask, seed=seed, options=options)
        elif self._mode is AutoresetMode.NEXT_STEP:
            return {}
        self._ended &= ~mask | self._resets_anyway
        return {i: row(self._latest, i) for i in seeds}

    def step(self, actions: np.ndarray, active: np.ndarray) -> Outcome:
        spaces = self.traits.spaces
        if self._mode is AutoresetMode.DISABLED and self._ended.any():
            # Copies whose episodes ended are idle, but must be reset to step with the rest.
            self.reset(dict.fromkeys(self._ended.nonzero()[0].tolist(), 0))
        if spaces.mask:  # Idle copies step too.
            actions = np.where(active[:, None], actions, masks.first_allowed(spaces, self._masks))
        result = unpack_step(self._env.step(spaces.action.scale(actions)))
        outcome = read_outcome(spaces, self.traits.size, result)
        valid = active & ~self._ended if self._mode is AutoresetMode.NEXT_STEP else active.copy()
        self._ended = outcome.terminated | outcome.truncated
        same_step = self._mode is AutoresetMode.SAME_STEP
        if spaces.mask:
            over = self._ended & (not same_step)
            outcome.observations.update(self._with_masks(outcome.observations, result[4], over))
        if same_step and self._ended.any():
            finals, whole = _finals(result[4], self.traits.size)
            final_infos = _split_infos(whole, self.traits.size)
            final_masks = masking.of_infos(whole, self.traits.size)
            self._latest = {name: values.copy() for name, values in outcome.observations.items()}
            for i in self._ended.nonzero()[0].tolist():
                if finals[i] is None:
                    raise Unusable(
                        "same-step autoreset must put the last observation in info['final_obs']"
                    )
                given = final_masks[i : i + 1] if spaces.has_mask_beside else None
                final = masks.added(spaces, spaces.stack([spaces.take(finals[i])]), given, True)
                set_rows(outcome.observations, {i: row(final, 0)})
                outcome.infos[i] = final_infos[i]
        own = normalizers.task_rewards(self._taps, outcome.rewards)
        return outcome._replace(valid=valid, task_rewards=own)

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """A vector environment that has the method itself gives one result."""
        inner = getattr(self._env, "unwrapped", self._env)
        if not isinstance(inner, SyncVectorEnv | AsyncVectorEnv) or any(
            hasattr(layer, name) for layer in quirks.layers(self._env) if layer is not inner
        ):
            return [call_method(self._env, self.traits.name, name, args, kwargs)]
        if not all(inner.call("has_wrapper_attr", name)):  # An error would end its processes.
            raise unknown_method(self.traits.name, name, ())
        return list(inner.call(name, *args, **kwargs))

    def judge(self, index: int, question: goals.Question) -> goals.Answer:
        inner = getattr(self._env, "unwrapped", self._env)
        if isinstance(inner, AsyncVectorEnv):  # A rejected batch would end all its processes.
            raise UsageError(
                f"hindsight cannot reach into the processes of {self.traits.name}. Pass a single "
                "environment, and set num_envs and num_workers."
            )
        env = inner.envs[index] if isinstance(inner, SyncVectorEnv) else self._env
        return judge(env, self.traits.name, question)

    def close(self) -> None:
        if self._owned:
            self._env.close()


def read_outcome(spaces: Spaces, size: int, result: tuple[Any, ...]) -> Outcome:
    """Check and copy what a vector environment's step returned."""
    observations, rewards, terminated, truncated, info = result
    rewards = column(rewards, "the reward", size)
    return Outcome(
        spaces.take_batch(observations),
        rewards,
        column(terminated, "terminated", size) != 0,
        column(truncated, "truncated", size) != 0,
        np.ones(size, bool),
        _split_infos(info, size),
        rewards,
    )


def _finals(info: Any, size: int) -> tuple[Any, Any]:
    """Each environment's last observation or None, and the infos, after same-step autoreset."""
    if isinstance(info, list):
        return [one.get("final_obs") for one in info], [one.get("final_info") for one in info]
    return info.get("final_obs", [None] * size), info.get("final_info", {})


def _split_infos(info: Any, size: int, depth: int = 0) -> list[dict[str, float]]:
    """Gymnasium keeps an array per key, and under `_key` which environments gave a value."""
    if isinstance(info, list):
        return [scalar_infos(one) for one in info]
    if not hasattr(info, "items"):
        return [scalar_infos(info)] * size
    infos: list[dict[Any, Any]] = [{} for _ in range(size)]
    for key, values in info.items():
        if str(key).startswith(("_", "final_")):
            continue
        if is_nested(key, values, depth):
            values = _split_infos(values, size, depth + 1)
        elif not (isinstance(values, np.ndarray) and values.shape == (size,)):
            continue
        for i in np.flatnonzero(info.get(f"_{key}", np.ones(size, bool))).tolist():
            infos[i][key] = values[i]
    return [scalar_infos(one) for one in infos]
