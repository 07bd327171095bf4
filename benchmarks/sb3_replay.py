"""Replays the same updates through our TD3 and Stable-Baselines3's, and compares the weights.

Both start from the same weights, and get the same batches and the same smoothing noise. Controls
with one wrong setting each show how large a real difference would be. Sooner or later rounding puts
a ReLU on different sides of zero in the two, and the gap grows from there.
"""

from collections.abc import Iterator
from typing import Any
from unittest import mock

import gymnasium as gym
import jax
import numpy as np
import torch
from numpy.linalg import norm
from stable_baselines3 import TD3
from stable_baselines3.common.logger import Logger

import trimtab
from benchmarks.sb3_td3 import ENV, paper_settings
from trimtab import backend
from trimtab.agents.off_policy import update
from trimtab.agents.off_policy.model import Model
from trimtab.envs.describe import describe
from trimtab.replay.ring import Batch

CONTROLS = ({"tau": 0.0055}, {"smoothing_sigma": 0.22}, {"gamma": 0.98})
STAGES = (10, 50)  # Updates.


def peer_with_data() -> TD3:
    peer = TD3("MlpPolicy", gym.make(ENV), seed=0, **paper_settings() | {"learning_starts": 2_000})
    peer.learn(2_000)
    peer.set_logger(Logger(None, []))
    peer.replay_buffer.dones[:2_000:20] = 1  # The task itself never terminates.
    return peer


def their_arrays(peer: TD3) -> list[torch.Tensor]:
    modules = peer.actor, peer.critic, peer.actor_target, peer.critic_target
    return [array for module in modules for array in module.parameters()]


def our_arrays(state: update.TrainingState) -> Iterator[np.ndarray]:
    """In the order and the layout of `their_arrays`."""
    for weights in (state.weights, state.targets):
        for net in (*weights.actors, *weights.critics):
            for name in sorted(filter(net.params.get, net.params)):
                yield from (np.array(net.params[name][part]).T for part in ("weight", "bias"))


def their_updates(peer: TD3, count: int) -> Iterator[tuple[Batch, np.ndarray]]:
    """Makes each update, and yields the batch and the standard normal noise that it used."""
    for _ in range(count):
        drawn, number = peer.replay_buffer.sample(peer.batch_size), peer._n_updates
        torch.manual_seed(number)
        noise = torch.empty_like(drawn.actions).normal_().numpy()
        torch.manual_seed(number)
        with mock.patch.object(peer.replay_buffer, "sample", return_value=drawn):
            peer.train(1, peer.batch_size)
        before, after = (
            {"observation": x.float().numpy()}
            for x in (drawn.observations, drawn.next_observations)
        )
        rewards, continuing = drawn.rewards.numpy()[:, 0], 1 - drawn.dones.numpy()[:, 0]
        yield Batch(before, drawn.actions.numpy(), rewards, continuing, after), noise


def our_updates(model: Model, state: Any, replayed: list[tuple[Batch, np.ndarray]]) -> Any:
    @jax.jit
    def step(state: Any, batch: Batch, noise: np.ndarray) -> Any:
        batch = batch._replace(discounts=model.config.gamma * batch.discounts)
        with mock.patch.object(backend, "normal", return_value=noise):
            return update.update(model, state, batch, jax.random.key(0))[0]

    for batch, noise in replayed:
        state = step(state, batch, noise)
    return state


def main() -> None:
    peer, paper = peer_with_data(), trimtab.preset("td3-paper")
    spaces = describe(ENV, peer.observation_space, peer.action_space, paper)
    first = update.init(Model(paper, spaces), 0)
    for theirs, ours in zip(their_arrays(peer), our_arrays(first), strict=True):
        theirs.data.copy_(torch.from_numpy(ours))
    stages = [
        (list(their_updates(peer, count)), [x.detach().numpy().copy() for x in their_arrays(peer)])
        for count in STAGES
    ]
    print("The largest gap in an array, as a share of how far that array has moved.\n")
    print("| Our TD3 | After 10 updates | After 60 |\n| --- | --- | --- |")
    for changes in ({"kernels": "native"}, {"kernels": "xla"}, *CONTROLS):
        model, state = Model(paper.replace(**changes), spaces), first
        cells = [f"`{name}={value}`" for name, value in changes.items()]
        for replayed, reached in stages:
            state = our_updates(model, state, replayed)
            arrays = zip(our_arrays(first), our_arrays(state), reached, strict=True)
            gaps = [norm(ours - theirs) / norm(ours - start) for start, ours, theirs in arrays]
            cells.append(f"{max(gaps):.3%}")
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
