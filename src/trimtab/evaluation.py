"""Plays whole episodes with a policy or a controller."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from trimtab.agents.policy import Acting, Policy
from trimtab.config.fields import parse
from trimtab.config.on_policy import OnPolicyConfig
from trimtab.controllers import Controller, Tap, open_tapped
from trimtab.envs.batch import STEP_LIMIT, Envs, Outcome, blaming, set_rows
from trimtab.envs.cautions import Reporter, Watched
from trimtab.envs.episodes import Episode, Tally, mean_infos
from trimtab.envs.opening import open_envs
from trimtab.envs.recorded import resolve_recorded
from trimtab.envs.rendering import choose_renderer
from trimtab.envs.source import Source, resolve
from trimtab.errors import UsageError, warn
from trimtab.loading import as_policy
from trimtab.seeding import Stream, derive_seed
from trimtab.spaces import Spaces
from trimtab.types import Evaluation, Observations


def evaluate(
    policy: Policy | str | os.PathLike[str] | Callable[[Any], Any],
    env: Any = None,
    episodes: int = 10,
    seed: int = 0,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    num_envs: int | None = None,
    max_steps: int | None = None,
    sample: bool | None = None,
) -> Evaluation:
    """Play episodes with a policy or a controller, and return their scores.

    A policy plays with its recorded preprocessing. A controller is any function from an observation
    to an action. Given the same seed, both play the same episodes.

    Args:
        policy: A `Policy`, the path of a run folder or a policy file, or a controller.
        env: The environment, as in `train`. By default, the policy's recorded environment is
            imported. A controller needs this argument.
        episodes: The number of episodes to play.
        seed: The seed from which each episode's own seed is derived.
        env_kwargs: The environment's arguments. They replace all recorded ones.
        num_envs: The most copies of the environment that run side by side for a policy. It replaces
            the setting `eval_num_envs`.
        max_steps: Cut episodes off after this many steps. It replaces the setting `eval_max_steps`.
        sample: Whether a policy samples its actions. It replaces the setting `eval_sample`.
    """
    episodes, seed, max_steps = check_arguments(episodes, seed, max_steps)
    num_envs = parse("num_envs", num_envs, int | None, least=1)
    if is_controller(policy):
        with tapped(policy, env, env_kwargs, sample) as (player, envs, _):
            return play_episodes(player, envs, episodes, seed, max_steps)
    policy = as_policy(policy)  # type: ignore[arg-type]
    config = policy._spec.for_envs
    size = min(episodes, num_envs or config.eval_num_envs)
    source = policy_source(policy, env, env_kwargs)
    sample = parse("sample", sample, bool | None)
    with _watched(open_envs(source, config, size, derive_seed(seed, Stream.EVALUATION))) as envs:
        return play(policy, envs, episodes, seed, max_steps, sample)


class Player(NamedTuple):
    start: Callable[[int], Callable[[Observations], np.ndarray]]
    """Takes a seed and returns the function that acts, in a learner's units, in new episodes."""
    step: int = 0
    max_steps: int | None = None


class Observer(Protocol):
    def begin(self, observations: Observations) -> None:
        """A batch of episodes starts."""

    def add(self, actions: np.ndarray, outcome: Outcome, active: np.ndarray) -> None: ...


def is_controller(policy: Any) -> bool:
    return not isinstance(policy, Policy) and (callable(policy) or hasattr(policy, "start"))


@contextlib.contextmanager
def _watched(opened: Envs) -> Iterator[Envs]:
    with contextlib.closing(Watched(opened, Reporter())) as envs:
        yield envs
        envs.conclude()


@contextlib.contextmanager
def tapped(
    policy: Any, env: Any, env_kwargs: Mapping[str, Any] | None, sample: bool | None
) -> Iterator[tuple[Player, Envs, Tap]]:
    """Yield a player for the policy or controller, one environment, and the `Tap` on its steps."""
    sample, controlled = parse("sample", sample, bool | None), is_controller(policy)
    if controlled and (env is None or sample):
        raise UsageError("A controller needs env, and has no actions to sample.")
    policy = policy if controlled else as_policy(policy)
    source = resolve(env, env_kwargs) if controlled else policy_source(policy, env, env_kwargs)
    # The on-policy family's defaults take every action space, and change nothing.
    opened, tap = open_tapped(
        source, OnPolicyConfig(action_masks=False) if controlled else policy._spec.for_envs
    )
    with _watched(opened) as envs:
        if controlled:
            yield Player(Controller(policy, opened, tap).start), envs, tap
        else:
            yield _player(policy, envs, sample), envs, tap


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


def check_fit(spaces: Spaces, envs: Envs, critic_only: Sequence[str]) -> None:
    if difference := spaces.without(critic_only).misfit(envs.traits.spaces.without(critic_only)):
        raise UsageError(
            f"The environment {envs.traits.name} does not fit the policy: its {difference}."
        )


def _player(policy: Policy, envs: Envs, sample: bool | None) -> Player:
    spec, config = policy._spec, policy._spec.config
    check_fit(spec.spaces, envs, config.critic_only)
    sample = config.eval_sample if sample is None else sample

    def start(seed: int) -> Acting:
        return Acting(policy, spec.sensed, seed if sample else None)

    return Player(start, policy.step, config.eval_max_steps)


def play(
    policy: Policy,
    envs: Envs,
    episodes: int,
    seed: int,
    max_steps: int | None = None,
    sample: bool | None = None,
    each_step: Callable[[], None] = lambda: None,
    observer: Observer | None = None,
) -> Evaluation:
    player = _player(policy, envs, sample)
    return play_episodes(player, envs, episodes, seed, max_steps, each_step, observer)


def play_episodes(
    player: Player,
    envs: Envs,
    episodes: int,
    seed: int,
    max_steps: int | None,
    each_step: Callable[[], None] = lambda: None,
    observer: Observer | None = None,
) -> Evaluation:
    """Episode i has its own seed, and every episode that starts is played to its end.

    Taking the first ones to finish instead would favour short episodes.
    """
    start, traits = time.perf_counter(), envs.traits
    chosen = max_steps or player.max_steps
    limit = chosen or traits.time_limit or STEP_LIMIT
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
        act = player.start(seeds[0])
        if observer:
            observer.begin(observations)
        for step in range(1, limit + 1):
            each_step()
            actions = act(observations)
            with blaming(traits.name, "at step {} of an evaluation episode", step):
                outcome = envs.step(actions, active)
            if observer:
                observer.add(actions, outcome, active)
            if outcome.lost is not None:  # They went with a node, so these episodes start again.
                wanted, active = 0, np.zeros_like(active)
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
        player.step, time.perf_counter() - start, returns, lengths, *mean_infos(played)
    )
