"""Reads Gymnasium's spaces into ours, and refuses those that cannot be learned."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium import spaces as gym_spaces

from trimtab import masks
from trimtab.action_spaces import ActionBox, ActionGrid, Actions, ActionTree, Path
from trimtab.config.common import Config
from trimtab.errors import UsageError
from trimtab.spaces import Part, Spaces

SMALLEST_IMAGE_SIDE = 16
MOST_CHANNELS = 16
MOST_ACTION_VALUES = 2**22  # Indices are passed as float32, in which index ± 0.5 must be exact.
_UNBOUNDED = 1e30  # Some environments write float32's maximum for infinity.


def describe(name: str, observations: Space, actions: Space, config: Config) -> Spaces:
    try:
        for space in (observations, actions):
            _check_library(space)
        parts = sorted(_parts(observations, (), config), key=lambda part: part.name)
        if not parts:
            raise UsageError("its observation space is empty.")
        if len({part.name for part in parts}) < len(parts):
            raise UsageError(
                "two parts of its observation have the same name once keys are joined by '/'."
            )
        taken = _actions(actions)
        if misfit := config._misfit(taken, actions):
            raise UsageError(misfit)
    except UsageError as error:
        raise UsageError(f"Cannot use the environment {name}: {error}") from None
    sizes = [math.prod(part.shape) for part in parts if part.name == masks.NAME]
    masked = (
        sizes and masks.are_wanted(config, taken) and masks.can_apply(name, sizes[0], config, taken)
    )
    return Spaces(tuple(parts), taken, "observation" if masked else "")


def _check_library(space: Any) -> None:
    if type(space).__module__.startswith("gym."):
        raise UsageError(
            f"its {type(space).__name__} is from the old gym package. Use gymnasium.spaces, or "
            "wrap the environment in Shimmy's GymV26CompatibilityV0."
        )


def _actions(space: Space) -> Actions:
    if isinstance(space, gym_spaces.Dict | gym_spaces.Tuple) and len(space):
        is_tuple = isinstance(space, gym_spaces.Tuple)
        keys: Any = range(len(space)) if is_tuple else sorted(space.spaces, key=str)
        return ActionTree(tuple(keys), tuple(_actions(space[k]) for k in keys), is_tuple)
    if isinstance(space, gym_spaces.Box) and np.dtype(space.dtype).kind == "f":
        return _action_box(space)
    if (grid := _action_grid(space)) is None:
        raise UsageError(
            "actions must be a Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of "
            f"those, not {space}. Map one of those to it with a gymnasium.ActionWrapper."
        )
    if not grid.counts or max(grid.counts) > MOST_ACTION_VALUES:
        raise UsageError(
            f"the action space {space} needs finite bounds, with at most {MOST_ACTION_VALUES:,} "
            "values for each element. Narrow it, or make it a Box of floats."
        )
    return grid


def _action_grid(space: Space) -> ActionGrid | None:
    def grid(kind: Any, starts: Any, ends: Any) -> ActionGrid:
        shape = tuple(map(int, space.shape or ()))
        starts, ends = (tuple(map(int, np.broadcast_to(x, shape).flat)) for x in (starts, ends))
        counts = tuple(end - start + 1 for start, end in zip(starts, ends, strict=True))
        return ActionGrid(shape, np.dtype(space.dtype).name, starts, counts, kind)

    match space:
        case gym_spaces.Discrete():
            return grid("choice", space.start, space.start + space.n - 1)
        case gym_spaces.MultiDiscrete():
            return grid("choices", space.start, space.start + space.nvec - 1)
        case gym_spaces.MultiBinary():
            return grid("choices", 0, 1)
        case gym_spaces.Box():
            return grid("ordered", space.low, space.high)
    return None


def _action_box(space: gym_spaces.Box) -> ActionBox:
    low, high = space.low.astype(float).ravel(), space.high.astype(float).ravel()
    if not low.size or not (np.abs([low, high]) < _UNBOUNDED).all():
        raise UsageError(
            f"the action space {space} needs finite bounds. Give the Box the limits of the "
            "actuators. If it is wrapped in ClipAction, which hides them, remove that: actions "
            "always stay within the bounds."
        )
    return ActionBox(
        space.shape, np.dtype(space.dtype).name, tuple(low.tolist()), tuple(high.tolist())
    )


def _parts(space: Space, path: Path, config: Config) -> Iterator[Part]:
    match space:
        case gym_spaces.Dict():
            for key, inner in space.items():
                yield from _parts(inner, (*path, key), config)
        case gym_spaces.Tuple():
            for index, inner in enumerate(space):
                yield from _parts(inner, (*path, index), config)
        case gym_spaces.Discrete():
            yield Part(
                path, (), "int32", "discrete", starts=(int(space.start),), counts=(int(space.n),)
            )
        case gym_spaces.MultiDiscrete():
            starts, counts = (tuple(x.ravel().tolist()) for x in (space.start, space.nvec))
            yield Part(path, space.shape, "int32", "discrete", starts=starts, counts=counts)
        case gym_spaces.MultiBinary():
            yield Part(path, space.shape, "uint8")
        case gym_spaces.Box():
            if space.low.size:
                yield _box(space, path, config)
        case _:
            _check_library(space)
            raise UsageError(
                f"observations of type {type(space).__name__} have no fixed size. Turn them into "
                "arrays with a gymnasium.ObservationWrapper."
            )


def _box(space: gym_spaces.Box, path: Path, config: Config) -> Part:
    shape, is_bytes = space.shape, space.dtype == np.uint8
    divisor = max(1.0, float(space.high.max())) if is_bytes else 1.0
    layout = "HWC" if config.pixels else _layout(shape)
    looks_like_image = config.pixels or (
        is_bytes
        and layout != ""
        and all(
            n >= SMALLEST_IMAGE_SIDE if axis in "HW" else n <= MOST_CHANNELS
            for axis, n in zip(layout, shape, strict=True)
        )
    )
    is_image = {"auto": looks_like_image, "conv": layout != "", "flat": False}[config.encoder]
    return Part(
        path,
        shape,
        "uint8" if is_bytes else "float32",
        "image" if is_image else "vector",
        divisor,
        layout=layout if is_image else "",
        stack=config.frame_stack,
    )


def _layout(shape: tuple[int, ...]) -> str:
    if len(shape) == 3:
        return "CHW" if shape[0] < shape[2] else "HWC"
    if len(shape) == 4:
        return "SCHW" if shape[1] < shape[3] else "SHWC"
    return "HW" if len(shape) == 2 else ""
