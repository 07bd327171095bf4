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
        agent: A preset's name or a config. Further keyword arguments override its settings.
        env: A Gymnasium id, "package.module:name", or a function that returns a new environment.
        steps: Agent decisions, summed over environments; a million, unless there is a `time`.
        time: Seconds, or a duration such as "90s" or "1h30m". The run ends by then, with its last
            evaluation and save. With `steps` too, it ends at whichever comes first.
        seed: Decides everything random in the run.
        out: The run folder. Without it nothing is written.
        overwrite: Replace a run that `out` already holds, once this one has begun to learn.
        env_kwargs: Arguments for the environment.
        eval_env: Evaluate on this environment in place of `env`.
        eval_env_kwargs: Its arguments, in place of `env_kwargs`.
        init_from: A run or a policy, or its path, whose networks and normaliser to start from.
        network: A function `(role, outputs) -> Network` that replaces the built-in networks.
        callback: Called with an `Event` every `log_every` steps and after each evaluation. Those
            of a list are called in order.
        progress: Show progress on standard error.
        ray: HOST:PORT of a Ray cluster's head node, or "auto". The `num_workers` run there.
        track: "mlflow", "wandb" or both. They get the settings, the metrics and the policy.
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
    """Continue a run from its last checkpoint. It takes the steps or the time that it has left.

    `steps` and `time` are new totals, and together replace the run's budget.

    The recorded environments are imported, unless `env` and `eval_env` replace them. A run with a
    custom `network` needs that function again. `kernels` and further keyword arguments replace
    recorded settings: learning rates and other numbers, annealing, and those of evaluating,
    logging, checkpoints and workers. A tracked run goes on in the same entries, unless `track` is
    "none". The other arguments are those of `train`.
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
