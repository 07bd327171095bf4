"""`record`: episodes of a policy or a controller, kept as a dataset."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from trimtab import datasets
from trimtab.agents.policy import Policy
from trimtab.evaluation import check_arguments, play_episodes, tapped
from trimtab.paths import as_path
from trimtab.seeding import Stream, derive_seed
from trimtab.types import Evaluation


def record(
    policy: Policy | str | os.PathLike[str] | Callable[[Any], Any],
    env: Any = None,
    episodes: int = 10,
    seed: int = 0,
    *,
    out: str | os.PathLike[str],
    overwrite: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    max_steps: int | None = None,
    sample: bool | None = None,
) -> Evaluation:
    """Play episodes, and write them to the folder `out` as a Minari dataset.

    The setting `demonstrations` reads it. The result has the episodes' scores. The arguments are
    those of `evaluate`, but a seed gives other episodes, so that no policy is scored on the very
    ones that it was shown.
    """
    episodes, seed, max_steps = check_arguments(episodes, seed, max_steps)
    datasets.check_free(folder := as_path(out), overwrite)
    with (
        tapped(policy, env, env_kwargs, sample) as (player, envs, tap),
        datasets.writing(folder, tap.observation_space, tap.action_space) as tap.listener,
    ):
        evaluation = play_episodes(
            player, envs, episodes, derive_seed(seed, Stream.RECORDING), max_steps
        )
        tap.finish()
    return evaluation
