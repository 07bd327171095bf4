"""Plays whole episodes with a policy."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from trimtab.agents.policy import Policy
from trimtab.config.fields import parse
from trimtab.envs.batch import STEP_LIMIT, Envs, blaming, set_rows
from trimtab.envs.cautions import Reporter, Watched
from trimtab.envs.episodes import Episode, Tally, mean_infos
from trimtab.envs.opening import open_envs
from trimtab.envs.recorded import resolve_recorded
from trimtab.envs.rendering import choose_renderer
from trimtab.envs.source import Source
from trimtab.errors import UsageError, warn
from trimtab.loading import as_policy
from trimtab.seeding import Stream, derive_seed
from trimtab.spaces import Spaces
from trimtab.types import Evaluation


def evaluate(
    policy: Policy | str | os.PathLike[str],
    env: Any = None,
    episodes: int = 10,
    seed: int = 0,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    num_envs: int | None = None,
    max_steps: int | None = None,
    sample: bool | None = None,
) -> Evaluation:
    """Play episodes with the preprocessing that the policy recorded.

    Without `env`, the recorded environment is imported. `num_envs` caps the copies that run side
    by side. `max_steps` and `sample` replace the settings `eval_max_steps` and `eval_sample`.
    """
    policy = as_policy(policy)
    episodes, seed, max_steps = check_arguments(episodes, seed, max_steps)
    config = policy._spec.config.replace(num_workers=0)
    size = min(episodes, parse("num_envs", num_envs, int | None, least=1) or config.eval_num_envs)
    source = policy_source(policy, env, env_kwargs)
    sample = parse("sample", sample, bool | None)
    opened = open_envs(source, config, size, derive_seed(seed, Stream.EVALUATION))
    with contextlib.closing(Watched(opened, Reporter())) as envs:
        evaluation = play(policy, envs, episodes, seed, max_steps, sample)
        envs.conclude()
    return evaluation


def check_arguments(episodes: Any, seed: Any, max_steps: Any) -> tuple[int, int, int | None]:
    return (
        parse("episodes", episodes, least=1, most=10**6),
        parse("seed", seed, least=0, most=2**32 - 1),
        parse("max_steps", max_steps, int | None, least=1),
    )


def policy_source(
    policy: Policy, env: Any, env_kwargs: Mapping[str, Any] | None, *, render: bool = False
) -> Source:
    if render or policy._spec.config.pixels:
        choose_renderer()  # Before the user's module is imported.
    return resolve_recorded(policy._spec.env, env, env_kwargs)


def check_fit(spaces: Spaces, envs: Envs) -> None:
    if difference := spaces.mismatch(envs.traits.spaces):
        raise UsageError(
            f"The environment {envs.traits.name} does not fit the policy: its {difference}."
        )


def play(
    policy: Policy,
    envs: Envs,
    episodes: int,
    seed: int,
    max_steps: int | None = None,
    sample: bool | None = None,
    each_step: Callable[[], None] = lambda: None,
) -> Evaluation:
    """Episode i has its own seed, and every episode that starts is played to its end.

    Taking the first ones to finish instead would favour short episodes.
    """
    check_fit(policy._spec.spaces, envs)
    start, traits = time.perf_counter(), envs.traits
    chosen = max_steps or policy._spec.config.eval_max_steps
    limit = chosen or traits.time_limit or STEP_LIMIT
    sample = policy._spec.config.eval_sample if sample is None else sample
    played: list[Episode] = []
    cut = 0
    while len(played) < episodes:
        wanted = min(traits.size, episodes - len(played))
        seeds = {
            i: derive_seed(seed, Stream.EVALUATION, len(played) + i) for i in range(traits.size)
        }
        observations, tally = traits.spaces.zeros(traits.size), Tally(traits.size)
        active = np.arange(traits.size) < wanted
        with blaming(traits.name, "at the start of an evaluation episode"):
            set_rows(observations, envs.reset(seeds))
        for step in range(1, limit + 1):
            each_step()
            actions = policy._act(observations, seeds[0] if sample else None, step)
            with blaming(traits.name, "at step {} of an evaluation episode", step):
                outcome = envs.step(actions, active)
            tally.add(outcome)
            observations = outcome.observations
            active = active & ~(outcome.terminated | outcome.truncated)
            if not active.any():
                break
        cut += int(active.sum())
        played += [tally.finish(i) for i in range(wanted)]
    if cut:
        remedy = (
            "Give the environment a time limit, or set eval_max_steps (max_steps for evaluate)."
        )
        if chosen:
            remedy = f"For whole episodes, raise {'max_steps' if max_steps else 'eval_max_steps'}."
        warn(
            f"Evaluation episodes of {traits.name} had not ended after {limit:,} steps and were "
            f"cut off. {remedy}"
        )
    returns, lengths, _ = zip(*played, strict=True)
    return Evaluation(
        policy.step, time.perf_counter() - start, returns, lengths, mean_infos(played)
    )
