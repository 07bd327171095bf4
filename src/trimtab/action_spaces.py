"""Action spaces as plain data. Each translates between a learner's actions and the environment's.

A learner's action is one flat row of floats: values in [-1, 1], and indices counted from 0.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from trimtab.errors import Unusable

Path = tuple[str | int, ...]  # Keys and indices that lead into a Dict or a Tuple.


def _action_values(actions: Any, size: int, shape: tuple[int, ...]) -> np.ndarray:
    try:
        values = np.array(actions, float)
    except (TypeError, ValueError):
        raise Unusable(f"the action is not an array of numbers: {actions!r:.80}") from None
    wanted = (size, *shape)
    if [n for n in values.shape if n != 1] != [n for n in wanted if n != 1]:
        raise Unusable(f"the action has shape {values.shape}, not {wanted[size == 1 :]}")
    return values.reshape(wanted)


def _outside(space: "Actions", values: np.ndarray, inside: np.ndarray) -> Unusable:
    first = values[inside.all(1).argmin()].squeeze()
    return Unusable(f"the action is {first}, and should {space.describe()}")


@dataclass(frozen=True)
class ActionBox:
    """A bounded action space. Learners act in [-1, 1], flattened."""

    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]

    @property
    def size(self) -> int:
        return len(self.low)

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.low), np.array(self.high)

    @cached_property
    def _is_unit(self) -> bool:
        return set(self.low) == {-1} and set(self.high) == {1}

    @cached_property
    def _line(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = self.bounds
        return (low + high) / 2, (high - low) / 2

    def scale(self, actions: np.ndarray) -> np.ndarray:
        """[B, size] in [-1, 1] to [B, *shape] inside the space."""
        if self._is_unit:
            inside = np.minimum(np.maximum(actions, -1), 1)
        else:
            (low, high), (centre, half) = self.bounds, self._line
            inside = np.minimum(np.maximum(centre + half * actions, low), high)
        return inside.astype(self.dtype, copy=False).reshape(len(inside), *self.shape)

    def each(self, scaled: np.ndarray) -> list[Any]:
        return list(scaled) if self.shape else [scaled[i, ...] for i in range(len(scaled))]

    def take(self, actions: Any, size: int, clip: bool = False) -> np.ndarray:
        """Check a user's actions and return them as `scale` would. Bounds allow for rounding."""
        values = _action_values(actions, size, self.shape)
        if clip:
            values = values.clip(*(bound.reshape(self.shape) for bound in self.bounds))
        flat, (centre, half) = values.reshape(size, -1), self._line
        if not (inside := np.abs(flat - centre) <= half + 1e-6 * (half + np.abs(centre))).all():
            raise _outside(self, values, inside)
        return values.astype(self.dtype)

    def unscale(self, values: np.ndarray) -> np.ndarray:
        centre, half = self._line
        inside = (values.reshape(len(values), -1) - centre) / np.where(half > 0, half, 1)
        return inside.clip(-1, 1).astype(np.float32)

    def describe(self) -> str:
        return f"lie between {self.low} and {self.high}"

    def agrees(self, other: Any, bounds: bool) -> bool:
        return isinstance(other, ActionBox) and (
            not bounds or np.allclose(self.bounds, other.bounds, atol=0)
        )


@dataclass(frozen=True)
class ActionGrid:
    """Whole-numbered actions. Learners give indices from 0, flattened, as floats."""

    shape: tuple[int, ...]
    dtype: str
    starts: tuple[int, ...]
    counts: tuple[int, ...]
    kind: Literal["choice", "choices", "ordered"]  # Discrete; MultiDiscrete/Binary; integer Box.

    @property
    def size(self) -> int:
        return len(self.counts)

    def scale(self, actions: np.ndarray) -> np.ndarray:
        """Indices [B, size] to values [B, *shape]."""
        values = actions.astype(np.int64) + self.starts
        return values.astype(self.dtype).reshape(len(values), *self.shape)

    def each(self, scaled: np.ndarray) -> list[Any]:
        """A Discrete action is a scalar, which an environment may use as a key."""
        return [scaled[i] if self.kind == "choice" else scaled[i, ...] for i in range(len(scaled))]

    def take(self, actions: Any, size: int, clip: bool = False) -> np.ndarray:
        """Check a user's actions, and return them as `scale` would. Nothing is ever clipped."""
        values = _action_values(actions, size, self.shape)
        index = values.reshape(size, -1) - self.starts
        if not (inside := (index >= 0) & (index < self.counts) & (index == index.round())).all():
            raise _outside(self, values, inside)
        return values.astype(self.dtype)

    def unscale(self, values: np.ndarray) -> np.ndarray:
        return (values.reshape(len(values), -1) - self.starts).astype(np.float32)

    def describe(self) -> str:
        space = {"choice": "Discrete", "choices": "MultiDiscrete", "ordered": "a Box"}[self.kind]
        return f"take {self.counts} values from {self.starts} on, as {space}"

    def agrees(self, other: Any, bounds: bool) -> bool:
        return (
            isinstance(other, ActionGrid)
            and (self.counts, self.kind) == (other.counts, other.kind)
            and (not bounds or self.starts == other.starts)
        )


@dataclass(frozen=True)
class ActionTree:
    """A Dict or a Tuple of action spaces. A learner's action concatenates the branches'."""

    keys: Path  # Sorted, so that the order of a dict's keys never matters.
    branches: tuple["Actions", ...]
    is_tuple: bool

    @property
    def size(self) -> int:
        return sum(branch.size for branch in self.branches)

    @property
    def shape(self) -> Any:
        return self._join(branch.shape for branch in self.branches)

    def _join(self, values: Iterable[Any]) -> Any:
        return tuple(values) if self.is_tuple else dict(zip(self.keys, values, strict=True))

    def _split(self, values: Any) -> Iterator[tuple["Actions", Any]]:
        try:
            found = [values[key] for key in self.keys]
        except (LookupError, TypeError):
            raise Unusable(f"the action must have the parts {self.keys}: {values!r:.80}") from None
        return zip(self.branches, found, strict=True)

    def scale(self, actions: np.ndarray) -> Any:
        ends = np.cumsum([branch.size for branch in self.branches])
        pairs = zip(self.branches, np.split(actions, ends[:-1], axis=1), strict=True)
        return self._join(branch.scale(own) for branch, own in pairs)

    def each(self, scaled: Any) -> list[Any]:
        rows = zip(*(branch.each(own) for branch, own in self._split(scaled)), strict=True)
        return [self._join(row) for row in rows]

    def take(self, actions: Any, size: int, clip: bool = False) -> Any:
        return self._join(branch.take(own, size, clip) for branch, own in self._split(actions))

    def unscale(self, values: Any) -> np.ndarray:
        return np.hstack([branch.unscale(own) for branch, own in self._split(values)])

    def describe(self) -> str:
        pairs = zip(self.keys, self.branches, strict=True)
        return "; ".join(f"{branch.describe()} in {key!r}" for key, branch in pairs)

    def agrees(self, other: Any, bounds: bool) -> bool:
        """`other` must have the same `shape`."""
        return isinstance(other, ActionTree) and all(
            ours.agrees(theirs, bounds)
            for ours, theirs in zip(self.branches, other.branches, strict=True)
        )


type Actions = ActionBox | ActionGrid | ActionTree


def leaves(space: Actions, path: Path = ()) -> Iterator[tuple[Path, ActionBox | ActionGrid]]:
    """The spaces inside any Dicts and Tuples, in the order they have in a learner's action."""
    if not isinstance(space, ActionTree):
        yield path, space
        return
    for key, branch in zip(space.keys, space.branches, strict=True):
        yield from leaves(branch, (*path, key))


def choices(space: Actions) -> int:
    """The number of actions of a Discrete, and 0 for any other space."""
    return space.counts[0] if isinstance(space, ActionGrid) and space.kind == "choice" else 0


def tupled(fields: dict[str, Any]) -> dict[str, Any]:
    """Restore the tuples that JSON turned into lists."""
    return {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}


def from_dict(data: dict[str, Any]) -> Actions:
    fields = tupled(data)
    if "branches" in fields:
        fields["branches"] = tuple(map(from_dict, fields["branches"]))
        tree = ActionTree(**fields)
        if not 0 < len(set(tree.keys)) == len(tree.branches):
            raise ValueError("the action space is inconsistent")
        return tree
    action = ActionGrid(**fields) if "counts" in fields else ActionBox(**fields)
    kinds, other = ("iub", action.starts) if isinstance(action, ActionGrid) else ("f", action.high)
    sizes = {math.prod(action.shape), action.size, len(other)}
    if np.dtype(action.dtype).kind not in kinds or len(sizes) > 1:
        raise ValueError("the action space is inconsistent")
    return action
