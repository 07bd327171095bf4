"""Picks the adapter for an environment."""

import functools

import numpy as np

from trimtab.config.common import Config, cap_defaults
from trimtab.envs.atari import is_game
from trimtab.envs.batch import Envs
from trimtab.envs.local import LocalEnvs, make_one
from trimtab.envs.pool import PoolEnvs, is_pool, make_pool
from trimtab.envs.preprocessing import needs_preprocessing
from trimtab.envs.processes import Processes
from trimtab.envs.ray_workers import Cluster, RayWorkers
from trimtab.envs.source import Source
from trimtab.envs.vector import VectorEnvs, is_vector
from trimtab.envs.workers import WorkerEnvs, Workers
from trimtab.errors import UsageError
from trimtab.limits import available_cores

_NO_TIMEOUT = 1e6


def fit_workers[C: Config](config: C, source: Source) -> C:
    """A preset's workers are for Atari: cap them at the core count, and give other tasks none."""
    cores = available_cores()
    return cap_defaults(config, num_workers=cores if cores > 1 and is_game(source.spec) else 0)


def open_envs(
    source: Source,
    config: Config,
    size: int,
    seed: int,
    apart: bool = False,
    cluster: Cluster | None = None,
) -> Envs:
    """`size` environments. An instance or a vector environment keeps its own number.

    `apart` keeps them out of this process even without `num_workers`, unless they are EnvPool's.
    """
    exists = source.instance is not None
    if config.num_workers and not source.pool:
        if exists:
            raise UsageError(
                "Worker processes need a function that makes the environment, not an instance."
            )
        shares = np.array_split(np.arange(size), min(size, config.num_workers))
        openers = [functools.partial(_singles, source, config, len(share)) for share in shares]
        workers: Workers = (
            RayWorkers(cluster, source.name, config)
            if cluster
            else _processes(source, config.worker_timeout)
        )
        return WorkerEnvs(source.name, openers, workers)
    if apart and not source.pool:
        opener = functools.partial(open_envs, source, config, size, seed)
        return WorkerEnvs(source.name, [opener], _processes(source, _NO_TIMEOUT))
    if source.pool:
        env, limit = make_pool(source, size, seed)
    else:
        env, limit = make_one(source, config), None
        if not is_vector(env):
            return LocalEnvs(source, config, 1 if exists else size, env)
    try:
        if needs_preprocessing(config):
            raise UsageError(
                f"pixels and action_repeat need single environments, and {source.name} is a vector "
                "one. Pass a single one and set num_envs."
            )
        if is_pool(env):
            return PoolEnvs(source, config, env, limit)
        return VectorEnvs(source, config, env)
    except BaseException:
        if not exists:
            env.close()
        raise


def _processes(source: Source, timeout: float) -> Processes:
    """Atari's presets start workers unasked, in scripts that have no `__main__` guard."""
    return Processes(source.name, timeout, needs_script=not is_game(source.spec))


def _singles(source: Source, config: Config, size: int) -> Envs:
    if is_vector(first := make_one(source, config)):
        first.close()
        raise UsageError(
            f"{source.name} is a vector environment, which steps itself: leave num_workers at 0."
        )
    return LocalEnvs(source, config, size, first)
