"""The one kind of environment that training and evaluation see."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from trimtab.config.common import Config
from trimtab.envs.goals import Answer, Question
from trimtab.errors import EnvError, Unusable
from trimtab.spaces import Spaces
from trimtab.types import Observations

STEP_LIMIT = 10_000  # The longest evaluation episode, if the environment has no time limit.
_DEEPEST_INFO, _WIDEST_INFO = 4, 64
# Gymnasium's own `info` keys. `episode` holds a clock time, which would differ in every run.
_NO_METRICS = frozenset({"episode", "final_info", "final_obs"})
_SCALARS = (float, int, np.floating, np.integer, np.bool_)
_USUAL_SCALARS = frozenset({float, int, bool, np.float64, np.float32, np.bool_})


class Outcome(NamedTuple):
    """The result of a step. Each array has a row per environment, and belongs to the receiver."""

    observations: Observations  # At an episode's end, the final one.
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    valid: np.ndarray  # False if the environment reset itself and ignored the action.
    infos: list[dict[str, float]]
    task_rewards: np.ndarray  # The rewards before any wrapper normalised them. Returns sum these.
    whole_infos: list[Any] | None = None  # The full infos, not only scalars, for hindsight.
    lost: np.ndarray | None = None  # Episodes that were lost with a Ray node, and need a reset.


@dataclass(frozen=True)
class Traits:
    name: str
    size: int
    spaces: Spaces
    time_limit: int | None = None
    seeded: bool = True  # Each episode can be started on its own, from a seed.
    simulator: bool = False  # Known to be deterministic, and safe to replay.
    objects: frozenset[int] = frozenset()  # The `id` of each simulator in this process.
    cautions: set[str] = field(default_factory=set)  # It grows as `Watched` finds more.

    def may_replay(self, config: Config) -> bool:
        """Whether an open episode may be restored by playing its actions again."""
        return self.seeded and (self.simulator if config.replayable is None else config.replayable)


class Envs(Protocol):
    """Environments that step side by side and take actions as learners give them."""

    traits: Traits

    def reset(self, seeds: Mapping[int, int]) -> dict[int, Observations]:
        """Start episodes in the environments given by index, and return their observations.

        One that is missing from the result arrives with the next step, marked not valid.
        """

    def step(self, actions: np.ndarray, active: np.ndarray) -> Outcome:
        """Step. Inactive environments may or may not step, and their rows mean nothing."""

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """Call a method on each environment, or read the attribute if it is not callable."""

    def judge(self, index: int, question: Question) -> Answer:
        """Ask the goal environment at `index` for these steps' rewards and terminations."""

    def close(self) -> None: ...


class blaming:
    """Report an unusable value, or an attempt to end the process, with its environment.

    `when` is formatted with `step` only if that happens, since this surrounds every step.
    """

    def __init__(self, name: str, when: str, step: int | None = None):
        self._where = name, when, step

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error is None:
            return
        name, when, step = self._where
        where = f"The environment {name}, {when if step is None else when.format(f'{step:,}')}"
        if isinstance(error, Unusable):
            raise EnvError(f"{where}: {error}.") from None
        # A signal's handler raises it too, with a code above 128.
        if isinstance(error, SystemExit) and not (isinstance(error.code, int) and error.code > 128):
            raise EnvError(f"{where}: it called sys.exit({error.code!r}).") from error


def reset(env: Any, **arguments: Any) -> tuple[Any, Any]:
    """The first observation of a single or a vector environment, and its info."""
    try:
        result = env.reset(**arguments)
    except TypeError as error:
        if not re.search(
            r"reset\(\) got an unexpected keyword argument '(seed|options)'", str(error)
        ):
            raise
        raise Unusable(
            f"reset must accept seed and options, as Gymnasium's does, but {error}"
        ) from error
    if not isinstance(result, tuple) or len(result) != 2:
        raise Unusable("reset must return (observation, info), as Gymnasium's does")
    listed = isinstance(result[1], list) and all(isinstance(one, Mapping) for one in result[1])
    if not (listed or isinstance(result[1], Mapping | None)):
        raise Unusable(
            f"reset must return (observation, info), and info must be a dict, not {result[1]!r:.80}"
        )
    return result


def unpack_step(result: Any) -> tuple[Any, Any, Any, Any, Any]:
    if not isinstance(result, (tuple, list)) or len(result) != 5:
        old = isinstance(result, (tuple, list)) and len(result) == 4
        raise Unusable(
            "step must return (observation, reward, terminated, truncated, info)"
            + (", not the old four values; split done into terminated and truncated" if old else "")
        )
    return tuple(result)


def scalar(value: Any, field: str) -> float:
    """A reward or a flag as a float, whether it came as a scalar or a one-element array."""
    if not isinstance(value, _SCALARS):
        array = np.asarray(value)
        if array.size != 1 or array.dtype.kind not in "biuf":
            raise Unusable(f"{field} must be one number, not {value!r:.80}")
        value = array.item()
    if not abs(value := float(value)) < 3.4e38:
        raise Unusable(f"{field} is {value}, which is no finite float32")
    return value


def column(values: Any, field: str, size: int) -> np.ndarray:
    """The rewards or flags [E] of several environments."""
    if np.size(values) != size:
        raise Unusable(f"{field} has shape {np.shape(values)} for {size} environments")
    return np.array([scalar(value, field) for value in np.ravel(values)])


def scalar_infos(info: Any, depth: int = 0) -> dict[Any, float]:
    """The values that are one number each, finite or not. A nested one is named `outer/inner`."""
    if type(info) is dict and _USUAL_SCALARS.issuperset(map(type, info.values())):
        return dict(zip(info, map(float, info.values()), strict=False))
    if not hasattr(info, "items"):
        if isinstance(info, np.ndarray) or info:
            raise Unusable(f"info must be a dict, not {info!r:.80}")
        return {}
    found = {}
    for key, value in info.items():
        if isinstance(value, _SCALARS) or (
            isinstance(value, np.ndarray) and value.shape == () and value.dtype.kind in "biuf"
        ):
            found[key] = float(value)
        elif is_nested(key, value, depth):
            found |= {f"{key}/{k}": inner for k, inner in scalar_infos(value, depth + 1).items()}
    return found


def is_nested(key: Any, value: Any, depth: int) -> bool:
    """Whether an info value is a dict of more metrics. A large dict is taken for a lookup table."""
    fits = isinstance(value, Mapping) and len(value) <= _WIDEST_INFO and depth < _DEEPEST_INFO
    return fits and key not in _NO_METRICS


def row(observations: Observations, index: int) -> Observations:
    return {name: values[index] for name, values in observations.items()}


def are_equal(first: Observations, second: Observations) -> bool:
    return all(np.array_equal(first[name], second[name]) for name in first)


def set_rows(observations: Observations, rows: Mapping[int, Observations]) -> None:
    for index, observation in rows.items():
        for name, values in observation.items():
            observations[name][index] = values
