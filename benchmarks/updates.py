"""An agent's update alone, ready to be timed on real weights and real data."""

import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import trimtab
from trimtab import backend
from trimtab.agents.interface import State
from trimtab.agents.policy import PolicySpec
from trimtab.runs.folder import RunFolder
from trimtab.spaces import Spaces
from trimtab.training.engine import Engine
from trimtab.training.record import read_run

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
        images = config.pixels or env.startswith("ALE/")  # They are slow to collect.
        starts = 32 if images else int(config.learning_starts)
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
    _, config, checkpoints, saved = read_run(RunFolder(run), None)
    spaces = Spaces.from_dict(saved.metadata["spaces"])
    spec = PolicySpec(config.replace(kernels=kernels), spaces, None, {})
    engine = Engine(spec, 1, None)
    engine.restore(saved, checkpoints, [])
    if config.family == "on-policy":
        engine.device.change_buffer(_with_noise)
    return timer_of(engine, **options)


def timer_of(engine: Engine, **options: Any) -> Timer:
    """Sampling and updating, a whole window in one call. Each starts from the engine's state."""
    compiled = engine.compiled

    def update(training: Any, buffer: Any, numbers: Any, updates: int) -> Any:
        agent = compiled._agent(numbers)

        def once(_: int, training: Any) -> Any:
            return agent.update(State(training, buffer), np.float32(1)).training

        return jax.lax.fori_loop(0, updates, once, training)

    call = backend.compile_update(update, compiled.agent.serial, donate=(0,))
    if options:
        call = jax.jit(update, donate_argnums=0, compiler_options=options)

    def seconds(updates: int) -> float:
        training = jax.device_put(backend.to_numpy(engine.training()), may_alias=False)
        with engine.device.buffer() as buffer:
            jax.block_until_ready(training)
            begun = time.perf_counter()
            jax.block_until_ready(call(training, buffer, engine.spec.numbers, updates))
            return (time.perf_counter() - begun) / updates

    seconds(1)
    return seconds


def _with_noise(rollout: Any) -> Any:
    """Random observations and rewards, and the first action throughout."""
    rng = np.random.default_rng(0)

    def noise(x: np.ndarray) -> np.ndarray:
        drawn = rng.integers(256, size=x.shape) if x.dtype == np.uint8 else rng.normal(size=x.shape)
        return drawn.astype(x.dtype)

    observations, rewards = jax.tree.map(noise, (rollout.observations, rollout.rewards))
    valid = np.ones(rewards.shape, bool)
    return jax.device_put(rollout._replace(observations=observations, rewards=rewards, valid=valid))
