"""Picks the adapter for an environment."""

from trimtab.config.common import Config, ConfigT, cap_defaults
from trimtab.envs.atari import is_game
from trimtab.envs.batch import Envs
from trimtab.envs.local import LocalEnvs, make_one
from trimtab.envs.pool import PoolEnvs, is_pool, make_pool
from trimtab.envs.preprocessing import needs_preprocessing
from trimtab.envs.source import Source
from trimtab.envs.vector import VectorEnvs, is_vector
from trimtab.envs.workers import WorkerEnvs
from trimtab.errors import UsageError
from trimtab.limits import available_cores


def fit_workers(config: ConfigT, source: Source) -> ConfigT:
    """A preset's workers are for Atari: they are cut to the cores, and other tasks get none."""
    cores = available_cores()
    return cap_defaults(config, num_workers=cores if cores > 1 and is_game(source.spec) else 0)


def open_envs(source: Source, config: Config, size: int, seed: int) -> Envs:
    """`size` environments. An instance or a vector environment keeps its own number."""
    exists = source.instance is not None
    if config.num_workers and not source.pool:
        if exists:
            raise UsageError(
                "Worker processes need a function that makes the environment, not an instance."
            )
        return WorkerEnvs(source, config, size)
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
