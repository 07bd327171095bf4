"""Brings environments back to the middle of an episode, by replaying it from its seed."""

from collections.abc import Sequence

import numpy as np

from trimtab.envs.batch import Envs, row, set_rows
from trimtab.envs.episodes import Tally
from trimtab.types import Observations

LONGEST_REPLAY = 100_000


def replay_episodes(
    envs: Envs, seeds: Sequence[int], actions: Sequence[np.ndarray]
) -> tuple[Observations, Tally, np.ndarray]:
    """Play `actions[i]` in environment i. Return where they got, and which ones ended on the way.

    Shorter episodes start later, so that all arrive together: a vector environment cannot hold
    some of its copies still.
    """
    size, spaces = envs.traits.size, envs.traits.spaces
    longest = max(map(len, actions))
    starts = np.array([longest - len(played) for played in actions])
    observations, tally, ended = spaces.zeros(size), Tally(size), np.zeros(size, bool)
    set_rows(observations, envs.reset(dict(enumerate(seeds))))
    for t in range(1, longest + 1):
        active, batch = (starts < t) & ~ended, np.zeros((size, spaces.action.size), np.float32)
        for i in active.nonzero()[0].tolist():
            batch[i] = actions[i][t - 1 - starts[i]]
        outcome = envs.step(batch, active)
        tally.add(outcome)
        ended |= active & (outcome.terminated | outcome.truncated)
        set_rows(
            observations, {i: row(outcome.observations, i) for i in active.nonzero()[0].tolist()}
        )
        if due := {i: seeds[i] for i in (starts == t).nonzero()[0].tolist()}:
            set_rows(observations, envs.reset(due))
    return observations, tally, ended
