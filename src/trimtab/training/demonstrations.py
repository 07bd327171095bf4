"""Loads the demonstrations into a replay buffer of their own, before a learner's first step."""

from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from trimtab import backend
from trimtab.agents.compiled import CompiledAgent
from trimtab.agents.policy import PolicySpec
from trimtab.datasets import Dataset, Episode
from trimtab.errors import UsageError
from trimtab.packing import byte_size
from trimtab.replay import ring
from trimtab.training.buffers import empty_replay
from trimtab.types import Transitions
from trimtab.window import Window

_BLOCK_BYTES, _BLOCK_ROWS = 2**22, 1_024


def load(spec: PolicySpec, compiled: CompiledAgent, training: Any) -> tuple[Any, ring.Replay]:
    """Return the training state, its statistics updated from the demonstrations, and their ring."""
    config: Any = spec.config
    datasets = [Dataset(name, spec.spaces, config) for name in config.demonstrations]
    steps = sum(one.steps for one in datasets)
    sizes = spec.seen, 1, steps, sum(one.episodes for one in datasets)
    needed = byte_size(empty_replay.eval_shape(*sizes))
    backend.check_memory(f"Demonstrations of {steps:,} steps", needed, "their number")

    weights, running, shown = training.weights, np.zeros(1, np.float32), empty_replay(*sizes)
    rows = max(1, min(_BLOCK_ROWS, steps, _BLOCK_BYTES // byte_size(spec.seen.zeros(1))))
    window = Window(spec.spaces, spec.seen, 1)
    episodes = (_transitions(window, episode) for one in datasets for episode in one)
    for block in _blocks(episodes, rows):
        weights, running, shown = compiled.store(spec.numbers, weights, running, shown, block)
    if (count := int(shown.count[0])) != steps:
        raise UsageError(
            f"The demonstrations hold {count:,} steps, and their metadata say {steps:,}."
        )
    return training._replace(weights=backend.to_numpy(weights)), shown


def _transitions(window: Window, episode: Episode) -> Transitions:
    """An episode as transitions [T, 1]. One that ends without terminating counts as truncated."""
    seen, size = window.along(episode.observations, episode.actions), len(episode.rewards)
    before, after = ({name: x[i : size + i] for name, x in seen.items()} for i in (0, 1))
    last, valid = np.arange(size) == size - 1, np.ones(size, bool)
    flags = last & episode.terminated, last, valid
    steps = Transitions(before, episode.actions, episode.rewards, after, *flags)
    return jax.tree.map(lambda x: x[:, None], steps)


def _blocks(episodes: Iterable[Transitions], rows: int) -> Iterator[Transitions]:
    """Split episodes into blocks of one size, so that one compiled function stores them all."""
    left = None
    for episode in episodes:
        left = jax.tree.map(lambda *x: np.concatenate(x), left, episode) if left else episode
        while len(left.valid) >= rows:
            yield jax.tree.map(lambda x: x[:rows], left)
            left = jax.tree.map(lambda x: x[rows:], left)
    if left:
        yield jax.tree.map(
            lambda x: np.concatenate([x, np.zeros((rows - len(x), *x.shape[1:]), x.dtype)]), left
        )
