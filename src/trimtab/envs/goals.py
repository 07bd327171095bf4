"""Asks a goal environment for the rewards and terminations of steps under other goals."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from trimtab.errors import Unusable, UsageError

Method = Callable[[Any, Any, Any], Any]
_DROPPED = object()


class Question(NamedTuple):
    """N steps, each with the goal that it achieved, a desired one, and its `info`."""

    achieved: np.ndarray
    desired: np.ndarray
    infos: Sequence[Any]


class Answer(NamedTuple):
    rewards: np.ndarray
    terminated: np.ndarray | None  # None if the environment cannot tell.


def answer(find: Callable[[str], Method | None], name: str, question: Question) -> Answer:
    """`find` gives the environment's method of a name, if it has one."""
    if (compute_reward := find("compute_reward")) is None:
        raise UsageError(
            f"hindsight needs a method compute_reward(achieved_goal, desired_goal, info), and "
            f"{name} has none."
        )
    rewards = _each(compute_reward, "compute_reward", question)
    try:
        method = find("compute_terminated")
        return Answer(rewards, method and _each(method, "compute_terminated", question) != 0)
    except NotImplementedError:  # Gymnasium-Robotics' base class only declares it.
        return Answer(rewards, None)


def _each(method: Method, name: str, question: Question) -> np.ndarray:
    """Call `method` on the whole batch if spot checks agree with that, or else step by step."""
    achieved, desired, infos = question

    def singly(rows: Sequence[int]) -> np.ndarray:
        values = [np.asarray(method(achieved[i], desired[i], infos[i])) for i in rows]
        for value in values:
            if value.size != 1 or value.dtype.kind not in "biuf" or not np.isfinite(value):
                raise Unusable(f"{name} must give one finite number, not {value!r:.80}")
        return np.array([value.item() for value in values], float)

    if (size := len(achieved)) > 8:
        try:
            batch = np.asarray(method(achieved, desired, np.array(infos, object)), float)
        except Exception:  # It takes only single steps, or else `singly` will raise this again.
            batch = np.zeros(0)
        if batch.shape in ((size,), (size, 1)) and np.isfinite(batch := batch.ravel()).all():
            rows = [0, size // 2, size - 1, int(batch.argmin()), int(batch.argmax())]
            if np.allclose(batch[rows], singly(rows), rtol=1e-5, atol=0):
                return batch
    return singly(range(size))


def plain(info: Any) -> Any:
    """A copy with what a checkpoint can hold: numbers, text and arrays, in lists and dicts."""
    if isinstance(info, Mapping):
        pairs = ((key, plain(value)) for key, value in info.items() if isinstance(key, str))
        return {key: value for key, value in pairs if value is not _DROPPED}
    if isinstance(info, list | tuple):
        items = [plain(item) for item in info]
        return _DROPPED if any(item is _DROPPED for item in items) else items
    if isinstance(info, np.ndarray | np.generic) and info.dtype.kind in "biuf":
        return info.copy() if isinstance(info, np.ndarray) else info.item()
    return info if isinstance(info, bool | int | float | str | None) else _DROPPED
