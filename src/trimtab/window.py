"""What the networks see of an episode: its last steps side by side, and a recurrent state.

The host keeps that window, and hands it on as an ordinary observation with larger parts. Replay
stores one step of each such part, and assembles the window again when it is sampled.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from trimtab import masks
from trimtab.action_spaces import ActionGrid, Actions, leaves
from trimtab.config.common import Config
from trimtab.errors import UsageError, suggest
from trimtab.spaces import MASK, Part, Spaces
from trimtab.types import Observations, Transitions

ACTIONS, MEMORY = "trimtab:actions", "trimtab:memory"  # The names of the window's own parts.
ATARI_STACK = 4  # Frames, along the first axis. All other stacks lie along the last.


class ActionCode(NamedTuple):
    """How the networks see a past action: choices one-hot, and all else in [-1, 1].

    Each array has an entry for each of those features. Before an episode's start all are 0.
    """

    columns: np.ndarray  # The column of the learner's action that a feature comes from.
    choices: np.ndarray  # The index that a one-hot feature stands for, or else -1.
    gains: np.ndarray
    shifts: np.ndarray

    @classmethod
    def of(cls, space: Actions) -> "ActionCode":
        elements: list[list[tuple[int, float, float]]] = []
        for _, leaf in leaves(space):
            if not isinstance(leaf, ActionGrid):
                elements += [[(-1, 1, 0)]] * leaf.size
            elif leaf.kind == "ordered":
                elements += [[(-1, 2 / max(1, count - 1), -1)] for count in leaf.counts]
            else:
                elements += [[(i, 0, 0) for i in range(count)] for count in leaf.counts]
        rows = [(column, *one) for column, features in enumerate(elements) for one in features]
        columns, *rest = np.array(rows, np.float32).T
        return cls(columns.astype(int), *rest)

    def __call__(self, actions: np.ndarray) -> np.ndarray:
        values = actions[:, self.columns]
        scaled = (values * self.gains + self.shifts).clip(-1, 1)
        return np.where(self.choices < 0, scaled, values == self.choices)


def seen_spaces(spaces: Spaces, config: Config) -> Spaces:
    """The spaces that the networks and replay see, given the environment's `spaces`."""
    _check_critic_only(spaces, config)
    parts, steps = list(spaces.parts), config.history
    if steps > 1:
        stacked = [p for p in spaces.without(config.critic_only).parts if p.kind != "image"]
        if not stacked:
            raise UsageError(
                "history covers vectors, and the policy sees only images. Stack those with "
                "frame_stack, or with Gymnasium's FrameStackObservation."
            )
        parts = [_stacked(part, steps) if part in stacked else part for part in parts]
        last = Part((ACTIONS,), (len(ActionCode.of(spaces.action).columns),), "float32")
        parts.append(_stacked(last, steps - 1))
    if getattr(config, "recurrent", False):
        parts.append(Part((MEMORY,), (vars(config)["recurrent_size"],), "float32", "memory"))
    if spaces.mask:
        parts.append(Part((MASK,), (spaces.mask_size,), "uint8", "mask"))
    return Spaces(tuple(parts), spaces.action)


def _stacked(part: Part, steps: int) -> Part:
    shape, starts, counts = (steps * math.prod(part.shape),), part.starts, part.counts
    return dataclasses.replace(
        part, shape=shape, starts=starts * steps, counts=counts * steps, stack=steps
    )


def _check_critic_only(spaces: Spaces, config: Config) -> None:
    names = [part.name for part in spaces.parts]
    for name in config.critic_only:
        if not spaces.parts[0].path:
            raise UsageError(
                "critic_only names parts of a Dict or Tuple observation, and this one is a single "
                "array. Split it with a gymnasium.ObservationWrapper."
            )
        if not any(part.is_under([name]) for part in spaces.parts):
            raise UsageError(
                f"critic_only names {name!r}, and the observation's parts are "
                f"{', '.join(names)}.{suggest(name, names)}"
            )
    if spaces.mask == "observation" and masks.NAME in config.critic_only:
        raise UsageError(f"critic_only cannot name {masks.NAME!r}, which the policy must obey.")
    if not spaces.without(config.critic_only).parts:
        raise UsageError(
            "critic_only names the whole observation, so the policy would see nothing."
        )


def newest_frames(spaces: Spaces, steps: int) -> Spaces:
    """The spaces of a single step's frames, for an observation that stacks `steps` steps."""
    if steps == 1:
        return spaces
    (part,) = spaces.parts
    shape = Stack(part, steps).shape(1) if part.step_axis == -1 else part.shape[1:]
    return dataclasses.replace(spaces, parts=(dataclasses.replace(part, shape=shape, stack=1),))


class Stack(NamedTuple):
    """A part that holds several steps."""

    part: Part
    steps: int

    def shape(self, steps: int) -> tuple[int, ...]:
        """The shape that the part would have with this number of steps."""
        shape, axis = list(self.part.shape), self.part.step_axis
        shape[axis] = shape[axis] // self.steps * steps
        return tuple(shape)


class Window:
    """The windows of `size` environments, whose observations have the `given` spaces."""

    def __init__(self, given: Spaces, seen: Spaces, size: int):
        self._passed: list[str] = []
        self.stacks: dict[str, Stack] = {}
        self.state: Observations = {}  # What the next step's view keeps of the steps before it.
        for part in seen.parts:
            if part.name == MASK:
                self._passed.append(MASK)
            elif (source := given.part(part.name)) is None:
                self.state[part.name] = np.zeros((size, *part.shape), part.dtype)
            elif (steps := math.prod(part.shape) // math.prod(source.shape)) > 1:
                self.stacks[part.name] = stack = Stack(part, steps)
                self.state[part.name] = np.zeros((size, *stack.shape(steps - 1)), part.dtype)
            else:
                self._passed.append(part.name)
        self.code = ActionCode.of(given.action) if ACTIONS in self.state else None

    def view(self, observations: Observations, first: np.ndarray) -> Observations:
        """What the networks see. On an episode's `first` step [E], history repeats that step."""
        seen = {name: observations[name] for name in self._passed}
        for name, kept in self.state.items():
            fresh = first.reshape(-1, *(1,) * (kept.ndim - 1))
            if (stack := self.stacks.get(name)) is None:
                seen[name] = np.where(fresh, 0, kept)
                continue
            new, axis = observations[name].reshape(-1, *stack.shape(1)), stack.part.step_axis
            if first.any():
                kept = np.where(fresh, np.concatenate([new] * (stack.steps - 1), axis), kept)
            seen[name] = np.concatenate([kept, new], axis)
        return seen

    def move_on(self, seen: Observations, actions: np.ndarray, memory: np.ndarray | None) -> None:
        """Advance the window, given the view `seen` and the actions and memory that it led to."""
        for name, stack in self.stacks.items():
            axis = stack.part.step_axis
            self.state[name] = np.split(seen[name], [stack.shape(1)[axis]], axis)[1]
        if self.code:
            older = seen[ACTIONS][:, len(self.code.columns) :]
            self.state[ACTIONS] = np.hstack([older, self.code(actions)])
        if memory is not None:
            self.state[MEMORY] = memory

    def passed(self, new: Transitions, first: np.ndarray, memory: np.ndarray | None) -> Transitions:
        """Move on by a step of each environment, and return it as the networks see it."""
        seen = self.view(new.observations, first)
        self.move_on(seen, new.actions, memory)
        following = self.view(new.next_observations, np.zeros_like(first))
        return new._replace(observations=seen, next_observations=following)

    def along(self, observations: Observations, actions: np.ndarray) -> Observations:
        """The views of one whole episode, from its T + 1 observations and its T actions."""

        def stacked(values: np.ndarray, steps: int) -> np.ndarray:
            rows = np.arange(len(values))[:, None] + np.arange(1 - steps, 1)[None]
            return values[rows.clip(0)].reshape(len(values), -1)

        seen = {name: observations[name] for name in self._passed}
        seen |= {name: stacked(observations[name], one.steps) for name, one in self.stacks.items()}
        if self.code:
            last = np.pad(self.code(actions), ((1, 0), (0, 0)))
            seen[ACTIONS] = stacked(last, self.state[ACTIONS].shape[1] // last.shape[1])
        return seen
