"""The speed benchmark's off-policy contenders, and its ceilings."""

import functools
import importlib
import sys
import time

import numpy as np

from benchmarks.windows import report, serve

ENV = "HalfCheetah-v5"
WARM_UP = 256  # Random steps before the first update.
STEPS = 1_000_000  # Never reached. It makes each library allocate a buffer of this size.


def trimtab_loop(agent: str, updates: int, workers: int) -> None:
    """`trimtab.train` itself, paused from its callback. The rate is in updates."""
    import trimtab

    start, counted = None, 0

    def pause(event: trimtab.Event) -> None:
        nonlocal start, counted
        done = (event.step - WARM_UP) * config.updates_per_step
        if done > 0 and (start is None or done - counted >= updates):
            report((done - counted) / (time.perf_counter() - start) if start else 0)
            start, counted = time.perf_counter(), done

    config = trimtab.preset(agent)
    # A callback waits for the chunk in training, so chunked runs get one per window only.
    period = round(updates / config.updates_per_step) if config.chunk_updates else WARM_UP + 1
    trimtab.train(
        config,
        ENV,
        100 * STEPS,
        random_steps=WARM_UP,
        learning_starts=WARM_UP,
        eval_every=0,
        diagnostics_every=0,
        log_every=period,
        num_workers=workers,
        callback=pause,
        progress=False,
    )


def peer(library: str, agent: str, updates: int, threads: int) -> None:
    import torch
    from stable_baselines3.common.noise import NormalActionNoise

    torch.set_num_threads(threads)
    settings = dict(
        learning_rate=3e-4,
        buffer_size=STEPS,
        learning_starts=WARM_UP,
        batch_size=256,
        train_freq=1,
        gradient_steps=1,
        policy_kwargs={"net_arch": [256, 256]},
    )
    if agent == "td3":
        settings["action_noise"] = NormalActionNoise(np.zeros(6), np.full(6, 0.1))
    algorithm = getattr(importlib.import_module(library), "TD3" if agent == "td3" else "SAC")
    model = algorithm("MlpPolicy", ENV, seed=0, **settings).learn(WARM_UP + 2)

    def work() -> int:
        model.learn(updates, reset_num_timesteps=False)
        return updates

    serve(work)


def products(library: str, *_: object) -> None:
    """Floating-point operations per second in one large float32 product."""
    import jax

    size = 8192 if library == "jax" and jax.default_backend() != "cpu" else 2048
    x = np.random.default_rng(0).random((size, size), np.float32)
    multiply = np.matmul
    if library == "jax":
        x, multiply = (
            jax.device_put(x),
            jax.jit(functools.partial(jax.numpy.matmul, precision="highest")),
        )

    def work() -> int:
        for _ in range(3):
            jax.block_until_ready(multiply(x, x))
        return 3 * 2 * size**3

    work()
    serve(work)


CONTENDERS = {
    "trimtab": trimtab_loop,
    "sb3": functools.partial(peer, "stable_baselines3"),
    "sbx": functools.partial(peer, "sbx"),
    "numpy": functools.partial(products, "numpy"),
    "jax": functools.partial(products, "jax"),
}

if __name__ == "__main__":
    CONTENDERS[sys.argv[1]](sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
