"""Separate random streams, all derived from the run's seed and from counters."""

from enum import IntEnum

import numpy as np

MAX_SEED = 2**32 - 1


class Stream(IntEnum):
    # Checkpoints rely on these numbers.
    INITIALIZATION = 0
    ACTING = 1
    UPDATES = 2
    ENVIRONMENTS = 3
    EVALUATION = 4
    DIAGNOSTICS = 5
    HINDSIGHT = 6
    RECORDING = 7


def derive_seed(seed: int, stream: Stream, *counters: int) -> int:
    """A seed below 2**31, which every simulator accepts."""
    sequence = np.random.SeedSequence(seed, spawn_key=(stream, *counters))
    return int(sequence.generate_state(1)[0]) >> 1
