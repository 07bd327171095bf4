"""Observation and action spaces as plain data, which a policy file can carry."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from trimtab.types import Observations


class Unusable(Exception):
    """A value does not fit its space. Whoever catches this knows the environment and the step."""


@dataclass(frozen=True)
class Part:
    """One array of an observation."""

    path: tuple[str | int, ...]  # Keys and indices that lead to it.
    shape: tuple[int, ...]
    dtype: Literal["float32", "uint8", "int32"]  # As stored.
    kind: Literal["vector", "discrete", "image"] = "vector"
    divisor: float = 1.0  # Brings uint8 values into [0, 1].
    starts: tuple[int, ...] = ()  # Discrete: each element's lowest value.
    counts: tuple[int, ...] = ()  # Discrete: each element's number of values.
    layout: str = ""  # Image: the axes, from Stack, Height, Width and Channel.
    stack: int = 1  # Image: the last axis holds this many steps, and moves on by one each step.

    @cached_property
    def name(self) -> str:
        return "/".join(map(str, self.path)) or "observation"

    @property
    def label(self) -> str:
        return f"the observation's {self.name!r}" if self.path else "the observation"

    @property
    def features(self) -> int:
        """How much this part adds to the networks' vector input."""
        sizes = {"vector": math.prod(self.shape), "discrete": sum(self.counts), "image": 0}
        return sizes[self.kind]

    @property
    def image_axes(self) -> tuple[int, ...]:
        """The order of a batch's axes that puts height and width first."""
        return (0, *(1 + self.layout.index(axis) for axis in "HWSC" if axis in self.layout))

    def find(self, observation: Any) -> np.ndarray:
        try:
            for key in self.path:
                observation = observation[key]
        except (LookupError, TypeError):
            raise Unusable(f"the observation has no {self.name!r}") from None
        try:
            value = np.asarray(observation)
        except ValueError:
            raise Unusable(f"{self.label} has rows of different lengths") from None
        if value.dtype.kind not in "biuf":
            raise Unusable(f"{self.label} is not an array of numbers: {observation!r:.80}")
        return value

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if shape != self.shape and {shape, self.shape} != {(), (1,)}:
            raise Unusable(f"{self.label} has shape {shape}, but its space has shape {self.shape}")

    def convert(self, values: np.ndarray) -> np.ndarray:
        """Check a batch [B, ...] and return a copy in the stored type."""
        values = values.reshape(len(values), *self.shape)
        # One quick product shows that nearly all are fine.
        doubtful = values.dtype.kind == "f" and not float(np.vdot(values, values)) < 1e76
        if doubtful and not (np.abs(values) <= _FLOAT32_MAX).all():
            raise Unusable(f"{self.label} holds NaN or infinity")
        if self.kind == "discrete":
            index = values.reshape(len(values), -1) - np.array(self.starts)
            if ((index < 0) | (index >= self.counts) | (index % 1 != 0)).any():
                raise Unusable(f"{self.label} is outside its discrete space")
        narrowed = self.dtype == "uint8" and values.dtype != np.uint8
        if narrowed and ((values < 0) | (values > 255) | (values % 1 != 0)).any():
            raise Unusable(f"{self.label} must hold whole numbers from 0 to 255")
        return values.astype(self.dtype)


_PART_WORDS = {
    "path": "keys",
    "dtype": "type",
    "divisor": "upper bound",
    "starts": "lowest values",
    "counts": "numbers of values",
    "stack": "stacked frames",
}
_FLOAT32_MAX = np.finfo(np.float32).max


def _action_values(actions: Any, size: int, shape: tuple[int, ...]) -> np.ndarray:
    try:
        values = np.array(actions, float)
    except (TypeError, ValueError):
        raise Unusable(f"the action is not an array of numbers: {actions!r:.80}") from None
    wanted = (size, *shape)
    if [n for n in values.shape if n != 1] != [n for n in wanted if n != 1]:
        raise Unusable(f"the action has shape {values.shape}, not {wanted[size == 1 :]}")
    return values.reshape(wanted)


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

    def take(self, actions: Any, size: int) -> np.ndarray:
        """Check a user's actions, and return them as `scale` would. Rounding may pass a bound."""
        values = _action_values(actions, size, self.shape)
        flat, (centre, half) = values.reshape(size, -1), self._line
        if not (np.abs(flat - centre) <= half + 1e-6 * (half + np.abs(centre))).all():
            raise Unusable(f"the action is {values.squeeze()}, and should {self.describe()}")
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
    kind: Literal["choice", "choices", "ordered"]  # Discrete; its Multi relatives; an integer Box.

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

    def take(self, actions: Any, size: int) -> np.ndarray:
        """Check a user's actions, and return them as `scale` would."""
        values = _action_values(actions, size, self.shape)
        index = values.reshape(size, -1) - self.starts
        if not ((index >= 0) & (index < self.counts) & (index == index.round())).all():
            raise Unusable(f"the action is {values.squeeze()}, and should {self.describe()}")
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
class Spaces:
    parts: tuple[Part, ...]  # Sorted by name, so that the order of a dict's keys never matters.
    action: ActionBox | ActionGrid

    @property
    def has_images(self) -> bool:
        return any(part.kind == "image" for part in self.parts)

    @cached_property
    def _plain_shape(self) -> tuple[int, ...] | None:
        return None if self.parts[0].path else self.parts[0].shape

    def zeros(self, *batch: int) -> Observations:
        return {part.name: np.zeros((*batch, *part.shape), part.dtype) for part in self.parts}

    def take(self, observation: Any) -> Observations:
        """Copy the parts out of one observation, which its environment may go on to change."""
        taken = {}
        for part in self.parts:
            value = part.find(observation)
            if value.shape != part.shape:
                part.check_shape(value.shape)
                value = value.reshape(part.shape)
            taken[part.name] = value.copy()
        return taken

    def stack(self, taken: Sequence[Observations | np.ndarray]) -> Observations:
        """Check observations, and make them a batch. Each is from `take`, or is a bare array."""
        plain = {getattr(one, "shape", "other") for one in taken} == {self._plain_shape}
        if plain and (values := np.array(taken)).dtype.kind in "biuf":  # The usual case.
            return {"observation": self.parts[0].convert(values)}
        each = [self.take(one) if isinstance(one, np.ndarray) else one for one in taken]
        return {p.name: p.convert(np.array([one[p.name] for one in each])) for p in self.parts}

    def take_batch(self, observations: Any) -> Observations:
        """Check and copy an observation whose arrays all have a batch axis in front."""
        batch = {}
        for part in self.parts:
            values = part.find(observations)
            part.check_shape(values.shape[1:] if values.ndim > len(part.shape) else values.shape)
            if values.ndim == len(part.shape):
                raise Unusable(f"{part.label} lacks the batch axis")
            batch[part.name] = part.convert(values)
        if len({len(values) for values in batch.values()}) > 1:
            raise Unusable("the observation's parts have different batch sizes")
        return batch

    def take_any(self, observation: Any) -> tuple[Observations, bool]:
        """One observation or a batch, as a batch, and whether it was a single one."""
        first = self.parts[0]
        if first.path and isinstance(first.path[0], str) and isinstance(observation, list):
            return self.stack([self.take(one) for one in observation]), False
        if first.find(observation).ndim > len(first.shape):
            return self.take_batch(observation), False
        is_array = type(observation) is np.ndarray
        return self.stack([observation if is_array else self.take(observation)]), True

    def describe(self) -> str:
        ways = {"vector": "flat", "discrete": "one-hot", "image": "convolutions"}
        return ", ".join(
            f"{part.name} {part.shape} → {ways[part.kind]} {part.layout}".strip()
            for part in self.parts
        )

    def mismatch(self, other: "Spaces", *, bounds: bool = True) -> str | None:
        """How `other` differs from these spaces, if it does."""
        if self.describe() != other.describe():
            return f"observations are [{other.describe()}], not [{self.describe()}]"
        for ours, theirs in zip(self.parts, other.parts, strict=True):
            for field, words in _PART_WORDS.items():
                if (old := getattr(ours, field)) != (new := getattr(theirs, field)):
                    return f"observations differ in the {words} of {ours.name!r}: {new}, not {old}"
        if self.action.shape != other.action.shape:
            return f"actions have shape {other.action.shape}, not {self.action.shape}"
        if not self.action.agrees(other.action, bounds):
            return f"actions {other.action.describe()}, and should {self.action.describe()}"
        return None

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Spaces":
        def tupled(fields: dict[str, Any]) -> dict[str, Any]:
            return {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}

        fields = tupled(data["action"])
        action = ActionGrid(**fields) if "counts" in fields else ActionBox(**fields)
        kinds, other = (
            ("iub", action.starts) if isinstance(action, ActionGrid) else ("f", action.high)
        )
        sizes = {math.prod(action.shape), action.size, len(other)}
        if np.dtype(action.dtype).kind not in kinds or len(sizes) > 1:
            raise ValueError("the action space is inconsistent")
        return cls(tuple(Part(**tupled(part)) for part in data["parts"]), action)
