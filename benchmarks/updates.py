"""An agent's update alone, ready to be timed on real weights and real data."""

import functools
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import trimtab
from trimtab import backend
from trimtab.agents.on_policy import learner
from trimtab.config.presets import recorded_config
from trimtab.runs import arrays
from trimtab.runs.checkpoint import Checkpoints
from trimtab.runs.folder import RunFolder
from trimtab.spaces import Spaces
from trimtab.training.memory import Memory
from trimtab.training.programs import ReplayProgram, RolloutProgram
from trimtab.training.rollout_engine import _empty_rollout

Timer = Callable[[int], float]  # The seconds for each of so many updates.


def train(config: Any, env: str, updates: int, out: Path) -> None:
    """Leave a checkpoint after this many updates, unless there is one."""
    if (out / "policy.safetensors").exists():
        return
    config = config.replace(eval_every=0, checkpoint_every=10**9, num_workers=0)
    if config.family == "on-policy":
        assert not updates
        steps, length = 1, 10**6
    else:
        # As counts of our own, which the run's length does not shorten.
        starts = 32 if config.pixels else int(config.learning_starts)  # Rendering is slow.
        config = config.replace(
            learning_starts=starts, random_steps=int(config.random_steps), diagnostics_every=0
        )
        steps = length = starts + round(updates / config.updates_per_step)
        warnings.filterwarnings("ignore", "This run will learn nothing")  # As is meant, with none.
    run = trimtab.train(
        config,
        env,
        length,
        out=out,
        overwrite=True,
        progress=False,
        log_every=steps,
        callback=lambda event: event.stop(),
    )
    assert run.step >= steps


def timer(run: Path, kernels: str, **options: Any) -> Timer:
    """Every window starts from the run's checkpoint. `options` are for XLA's compiler."""
    config = recorded_config(RunFolder(run).read_record()).replace(kernels=kernels)
    checkpoints = Checkpoints(run / "checkpoint")
    named, metadata = checkpoints.load()
    spaces = Spaces.from_dict(metadata["spaces"])
    if config.family == "off-policy":
        program, memory = ReplayProgram(config, spaces), Memory(config, spaces, 1, checkpoints)
        memory.restore(checkpoints)
        update, data = program.agent.update, memory.buffer
    else:
        program = RolloutProgram(config, spaces)
        update, data = functools.partial(_on_policy, program.model), _rollout(program.model)
    start = arrays.fill(program.template, arrays.under("engine/state", named))
    compiled = backend.compile_update(update, program.serial, donate=(0,))
    if options:
        compiled = jax.jit(update, donate_argnums=0, compiler_options=options)

    def seconds(updates: int) -> float:
        state = jax.block_until_ready(jax.device_put(start, may_alias=False))
        begun = time.perf_counter()
        jax.block_until_ready(compiled(state, data, updates))
        return (time.perf_counter() - begun) / updates

    seconds(1)
    return seconds


def _on_policy(model: Any, state: Any, rollout: Any, updates: int) -> Any:
    def once(_: int, state: Any) -> Any:
        return learner.update(model, state, rollout, np.float32(1))

    return jax.lax.fori_loop(0, updates, once, state)


def _rollout(model: Any) -> Any:
    """Random observations and rewards, and the first action throughout."""
    rng, empty = np.random.default_rng(0), _empty_rollout(model)

    def noise(x: np.ndarray) -> np.ndarray:
        drawn = rng.integers(256, size=x.shape) if x.dtype == np.uint8 else rng.normal(size=x.shape)
        return drawn.astype(x.dtype)

    observations, rewards = jax.tree.map(noise, (empty.observations, empty.rewards))
    return jax.device_put(
        empty._replace(observations=observations, rewards=rewards, valid=~empty.valid)
    )
