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
    """Play episodes, write them as a Minari dataset, and return their scores.

    The setting `demonstrations` reads such a dataset. Arguments that are not listed here are the
    same as in `evaluate`.

    Args:
        seed: The seed of the episodes. It gives other episodes than in `evaluate`, so that a policy
            is not scored on the episodes that it learned from.
        out: The dataset's folder.
        overwrite: Replace a dataset that is already in that folder.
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
