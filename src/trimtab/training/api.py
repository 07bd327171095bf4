"""`train` and `resume`."""

import datetime
import os
from collections.abc import Mapping, Sequence
from typing import Any

from trimtab import signals
from trimtab.agents.policy import Policy
from trimtab.config.budget import Stopwatch
from trimtab.config.off_policy import OffPolicyConfig
from trimtab.config.on_policy import OnPolicyConfig
from trimtab.networks.interface import NetworkFactory
from trimtab.training import launch
from trimtab.training.assembly import Options
from trimtab.training.results import Callback, Run


def train(
    agent: str | OffPolicyConfig | OnPolicyConfig,
    env: Any,
    steps: int | float | str | None = None,
    *,
    time: float | str | datetime.timedelta | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    eval_env: Any = None,
    eval_env_kwargs: Mapping[str, Any] | None = None,
    init_from: Policy | str | os.PathLike[str] | None = None,
    network: NetworkFactory | None = None,
    callback: Callback | Sequence[Callback] | None = None,
    progress: bool = True,
    ray: str | None = None,
    track: str | Sequence[str] | None = None,
    **settings: Any,
) -> Run:
    """Train one agent on one environment.

    Args:
        agent: A preset's name or a config.
        env: A Gymnasium id, "package.module:name", or a function that returns a new environment.
        steps: The number of agent decisions, summed over environments. The default is a million,
            ten million where a preset takes its Atari settings, or no limit if there is a `time`.
        time: Seconds, or a duration such as "90s" or "1h30m". The run ends by then, with its last
            evaluation and save. With `steps` too, it ends at whichever comes first.
        seed: The seed of everything random in the run.
        out: The run folder. Without it nothing is written.
        overwrite: Replace a run that `out` already holds, once this one has begun to learn.
        env_kwargs: Arguments for the environment.
        eval_env: Evaluate on this environment in place of `env`.
        eval_env_kwargs: Arguments for the evaluation environment, in place of `env_kwargs`.
        init_from: A run or a policy, or its path, whose networks and normaliser to start from.
        network: A function `(role, outputs) -> Network` that replaces the built-in networks.
        callback: A function that is called with an `Event` every `log_every` steps and after each
            evaluation, or a list of functions, which are called in order.
        progress: Show progress on standard error.
        ray: HOST:PORT of a Ray cluster's head node, or "auto". The environment workers run there.
        track: "mlflow", "wandb" or both. They get the settings, the metrics and the policy.
        **settings: Settings that override the agent's, such as `gamma=0.98`.

    Returns:
        The run, with its policy and its evaluations.
    """
    watch = time if isinstance(time, Stopwatch) else Stopwatch(time)
    with signals.listening() as listener:
        envs, budget = (env, env_kwargs, eval_env, eval_env_kwargs), (steps, watch.time)
        options = Options(
            listener,
            *envs,
            network,
            callback,
            progress,
            ray=ray,
            track=track,
            started=watch.started,
        )
        return launch.start(agent, settings, budget, seed, out, overwrite, init_from, options)


def resume(
    path: str | os.PathLike[str],
    steps: int | float | str | None = None,
    *,
    time: float | str | datetime.timedelta | None = None,
    env: Any = None,
    env_kwargs: Mapping[str, Any] | None = None,
    eval_env: Any = None,
    eval_env_kwargs: Mapping[str, Any] | None = None,
    network: NetworkFactory | None = None,
    callback: Callback | Sequence[Callback] | None = None,
    progress: bool = True,
    kernels: str | None = None,
    ray: str | None = None,
    track: str | Sequence[str] | None = None,
    **settings: Any,
) -> Run:
    """Continue a run from its last checkpoint, for the steps or the time that it has left.

    Giving `steps` or `time` replaces the run's whole budget, so give both to keep both limits.

    Args:
        path: The run folder.
        steps: The new total of steps, including those already taken.
        time: The new total time, including the time already used.
        env: An environment to train on. By default the recorded one is imported.
        env_kwargs: Arguments for the environment, in place of the recorded ones.
        eval_env: An environment to evaluate on. By default the recorded one is imported.
        eval_env_kwargs: Arguments for the evaluation environment, in place of the recorded ones.
        network: The function that the run was trained with, if it has a custom network.
        callback: A function or a list of functions, as in `train`.
        progress: Show progress on standard error.
        kernels: "auto", "native" or "xla", in place of the recorded setting.
        ray: HOST:PORT of a Ray cluster's head node, or "auto". The environment workers run there.
        track: "mlflow", "wandb", both, or "none" to stop tracking. By default a tracked run goes
            on in the same entries.
        **settings: Settings that replace recorded ones: learning rates and other numeric settings,
            and the settings for annealing, evaluation, logging, checkpoints and workers.

    Returns:
        The run, with its policy and all its evaluations.
    """
    watch = time if isinstance(time, Stopwatch) else Stopwatch(time)
    with signals.listening() as listener:
        envs = env, env_kwargs, eval_env, eval_env_kwargs
        options = Options(
            listener,
            *envs,
            network,
            callback,
            progress,
            ray=ray,
            track=track,
            started=watch.started,
        )
        settings |= {} if kernels is None else {"kernels": kernels}
        return launch.resume(path, (steps, watch.time), settings, options)
