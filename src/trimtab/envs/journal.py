"""Records the history of a worker's environments, so that another worker can take its place."""

from collections.abc import Callable
from typing import Any

import numpy as np

from trimtab.envs.batch import Outcome, are_equal, row
from trimtab.envs.restoring import LONGEST_REPLAY
from trimtab.envs.serving import Request
from trimtab.types import Observations


class Journal:
    def __init__(self, size: int, replayable: bool):
        self._longest = LONGEST_REPLAY if replayable else -1
        self._seeds: dict[int, int] = {}  # The seeds of the open episodes.
        self._actions: list[list[np.ndarray]] = [[] for _ in range(size)]
        self._reached: dict[int, Observations] = {}
        self._calls: dict[bytes, None] = {}  # In order. A repeated call moves to the end.
        self._lost = np.zeros(size, bool)  # These episodes are gone, and wait for a reset.

    def to_send(self, request: Request) -> Request:
        if request[0] != "step":
            return request
        _, actions, active = request
        return "step", actions, active & ~self._lost

    def noted(self, request: Request, answer: Any) -> Any:
        """Take in a request and its answer. A step's answer then says which episodes were lost."""
        if isinstance(request, bytes):
            self._calls.pop(request, None)
            self._calls[request] = None
        elif request[0] == "reset":
            self._seeds |= request[1]
            self._reached |= answer
            for i in request[1]:
                self._actions[i], self._lost[i] = [], False
        elif request[0] == "step":
            self._stepped(request[1], answer)
            if (lost := self._lost & request[2]).any():
                return answer._replace(lost=lost)
        return answer

    def _stepped(self, actions: np.ndarray, outcome: Outcome) -> None:
        for i in outcome.valid.nonzero()[0].tolist():
            if outcome.terminated[i] or outcome.truncated[i]:
                self._seeds.pop(i, None)
            elif len(self._actions[i]) <= self._longest:
                self._actions[i].append(actions[i])
                self._reached[i] = row(outcome.observations, i)

    def restore(self, ask: Callable[[Request, int], Any]) -> dict[str, int]:
        """Bring a new worker to the same point. `ask` takes a request and the steps that it makes.

        Returns how many open episodes were replayed, and how many were cut short.
        """
        for call in self._calls:
            ask(call, 1)
        rows = range(len(self._actions))
        kept = [i for i in self._seeds if len(self._actions[i]) <= self._longest]
        if kept:
            seeds = [self._seeds.get(i, 0) for i in rows]
            played = [np.array(self._actions[i] if i in kept else []) for i in rows]
            reached, _, ended = ask(("replay", seeds, played), 1 + max(map(len, played)))
            kept = [
                i for i in kept if not ended[i] and are_equal(row(reached, i), self._reached[i])
            ]
        cut = [i for i in self._seeds if i not in kept]
        self._lost[cut] = True
        self._seeds = {i: self._seeds[i] for i in kept}
        return {"replayed": len(kept), "cut_short": len(cut)}
