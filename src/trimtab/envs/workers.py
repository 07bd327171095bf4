"""Environments, shared out among workers."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from trimtab.envs.batch import Envs, Outcome, Traits
from trimtab.envs.goals import Answer, Question
from trimtab.envs.serving import Reply, Request, pickled
from trimtab.types import Observations


class Workers(Protocol):
    """`Processes` or `RayWorkers`. They are numbered from 0, and work at the same time."""

    def start(self, recipes: Sequence[bytes]) -> dict[int, Reply]:
        """Each worker replies with the traits of the environments that its recipe opens."""

    def ask(self, requests: Mapping[int, Request]) -> dict[int, Reply]: ...

    def close(self) -> None: ...


class WorkerEnvs:
    def __init__(self, name: str, openers: Sequence[Callable[[], Envs]], workers: Workers):
        """Each worker calls one of `openers` for its share of the environments."""
        self._workers = workers
        self._cautions: set[str] = set()
        try:
            answers = self._answers(workers.start([pickled(opener, name) for opener in openers]))
        except BaseException:
            self.close()
            raise
        ends = [0, *itertools.accumulate(traits.size for traits in answers.values())]
        self._shares = list(itertools.starmap(slice, itertools.pairwise(ends)))
        self.traits: Traits = dataclasses.replace(
            answers[0], size=ends[-1], objects=frozenset(), cautions=self._cautions
        )

    def _ask(self, requests: Mapping[int, Request]) -> dict[int, Any]:
        return self._answers(self._workers.ask(requests))

    def _answers(self, replies: Mapping[int, Reply]) -> dict[int, Any]:
        """Raise an error only once all replies are in, since a callback may catch it and go on."""
        for reply in replies.values():
            self._cautions.update(reply.cautions)
            if reply.error:
                raise reply.error
        return {worker: reply.answer for worker, reply in replies.items()}

    def reset(self, seeds: Mapping[int, int]) -> dict[int, Observations]:
        requests = {}
        for worker, share in enumerate(self._shares):
            if own := {
                i - share.start: seed for i, seed in seeds.items() if share.start <= i < share.stop
            }:
                requests[worker] = ("reset", own)
        answers = self._ask(requests)
        return {
            self._shares[w].start + i: one
            for w, found in answers.items()
            for i, one in found.items()
        }

    def step(self, actions: np.ndarray, active: np.ndarray) -> Outcome:
        requests = {
            w: ("step", actions[share], active[share]) for w, share in enumerate(self._shares)
        }
        outcomes = list(self._ask(requests).values())
        observations, rewards, terminated, truncated, valid, infos, task_rewards, whole, lost = zip(
            *outcomes, strict=True
        )
        gone = None
        if any(one is not None for one in lost):
            pairs = zip(lost, valid, strict=True)
            gone = np.concatenate([np.zeros_like(rows) if x is None else x for x, rows in pairs])
        return Outcome(
            {name: np.concatenate([one[name] for one in observations]) for name in observations[0]},
            np.concatenate(rewards),
            np.concatenate(terminated),
            np.concatenate(truncated),
            np.concatenate(valid),
            [info for share in infos for info in share],
            np.concatenate(task_rewards),
            None
            if whole[0] is None
            else [info for one, share in zip(whole, infos, strict=True) for info in one or share],
            gone,
        )

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        request = pickled(("call", name, args, kwargs), f"An argument for {name}")
        answers = self._ask(dict.fromkeys(range(len(self._shares)), request))
        return [result for share in answers.values() for result in share]

    def judge(self, index: int, question: Question) -> Answer:
        worker = next(w for w, share in enumerate(self._shares) if index < share.stop)
        return self._ask({worker: ("judge", index - self._shares[worker].start, question)})[worker]

    def close(self) -> None:
        self._workers.close()
