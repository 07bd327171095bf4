"""An environment's spaces as plain data, which a policy file can carry."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from trimtab import action_spaces
from trimtab.errors import Unusable
from trimtab.types import Observations

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"  # The parts that make a goal environment.
MASK = "trimtab:mask"  # The name under which an action mask travels with an observation.


@dataclass(frozen=True)
class Part:
    """One array of an observation."""

    path: action_spaces.Path
    shape: tuple[int, ...]
    dtype: Literal["float32", "uint8", "int32"]  # As stored.
    kind: Literal["vector", "discrete", "image", "memory", "mask"] = "vector"
    divisor: float = 1.0  # Brings uint8 values into [0, 1].
    starts: tuple[int, ...] = ()  # Discrete: each element's lowest value.
    counts: tuple[int, ...] = ()  # Discrete: each element's number of values.
    layout: str = ""  # Image: the axes, from Stack, Height, Width and Channel.
    stack: int = 1  # The `step_axis` holds this many steps, and moves on by one each step.

    @cached_property
    def name(self) -> str:
        return "/".join(map(str, self.path)) or "observation"

    @property
    def label(self) -> str:
        return f"the observation's {self.name!r}" if self.path else "the observation"

    @property
    def features(self) -> int:
        """How much this part adds to the networks' vector input."""
        sizes = {"vector": math.prod(self.shape), "discrete": sum(self.counts)}
        return sizes.get(self.kind, 0)

    @property
    def step_axis(self) -> int:
        """The axis of the stacked steps, as a negative index. For Atari it is the first axis."""
        return -1 if self.stack > 1 and self.layout != "CHW" else -len(self.shape)

    @property
    def image_axes(self) -> tuple[int, ...]:
        """The order of a batch's axes that puts height and width first."""
        return (0, *(1 + self.layout.index(axis) for axis in "HWSC" if axis in self.layout))

    def is_under(self, names: Sequence[str]) -> bool:
        """Whether `names` holds this part's name, or the name of a Dict or Tuple around it."""
        return any(f"{self.name}/".startswith(f"{name}/") for name in names)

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
        # A quick dot product rules out NaN and overflow in nearly every batch.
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


@dataclass(frozen=True)
class Spaces:
    parts: tuple[Part, ...]  # Sorted by name, so that the order of a dict's keys never matters.
    action: action_spaces.Actions
    mask: str = ""  # Where action masks come from, if any do: observation, info or method.

    def without(self, names: Sequence[str]) -> "Spaces":
        parts = tuple(part for part in self.parts if not part.is_under(names))
        return dataclasses.replace(self, parts=parts)

    @property
    def mask_size(self) -> int:
        return sum(self.action.counts) if isinstance(self.action, action_spaces.ActionGrid) else 0

    @property
    def has_mask_beside(self) -> bool:
        """Whether there is an action mask that comes separately from the observation."""
        return self.mask in ("info", "method")

    def part(self, name: str) -> Part | None:
        return next((part for part in self.parts if part.name == name), None)

    @property
    def has_images(self) -> bool:
        return any(part.kind == "image" for part in self.parts)

    @property
    def has_goals(self) -> bool:
        return bool(self.part(ACHIEVED) and self.part(DESIRED))

    @cached_property
    def _plain_shape(self) -> tuple[int, ...] | None:
        return None if self.parts[0].path else self.parts[0].shape

    def zeros(self, *batch: int) -> Observations:
        zeros = {part.name: np.zeros((*batch, *part.shape), part.dtype) for part in self.parts}
        return zeros | ({MASK: np.zeros((*batch, self.mask_size), np.uint8)} if self.mask else {})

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
        """Return one observation or a batch as a batch, and whether it was a single one."""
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
        """How `other` differs from these spaces, if it does. Masks are not compared."""
        if self.describe() != other.describe():
            return f"observations are [{other.describe()}], not [{self.describe()}]"
        for ours, theirs in zip(self.parts, other.parts, strict=True):
            if ours.layout == "CHW":  # Only replay needs to know that Atari's frames are a stack.
                theirs = dataclasses.replace(theirs, stack=ours.stack)
            for field, words in _PART_WORDS.items():
                if (old := getattr(ours, field)) != (new := getattr(theirs, field)):
                    return f"observations differ in the {words} of {ours.name!r}: {new}, not {old}"
        if self.action.shape != other.action.shape:
            return f"actions have shape {other.action.shape}, not {self.action.shape}"
        if not self.action.agrees(other.action, bounds):
            return f"actions {other.action.describe()}, and should {self.action.describe()}"
        return None

    def misfit(self, env: "Spaces") -> str | None:
        """Why an agent with these spaces cannot act in that environment, if it cannot."""
        lacking = "action masks are missing" if self.mask and not env.mask else None
        return self.mismatch(env) or lacking

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Spaces":
        parts = (Part(**action_spaces.tupled(part)) for part in data["parts"])
        return cls(tuple(parts), action_spaces.from_dict(data["action"]), data.get("mask", ""))
