"""Finds the action masks that an environment gives beside its observations."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from trimtab import masks
from trimtab.config.common import Config
from trimtab.envs.batch import Traits, blaming
from trimtab.errors import UsageError

Masks = Callable[[], list[Any]]  # One for each copy of an environment, or None where it has none.


def with_masks(traits: Traits, config: Config, in_info: Masks, by_method: Masks) -> Traits:
    """`in_info` resets the environment, since nothing else shows what its `info` holds."""
    spaces = traits.spaces
    if spaces.part(masks.NAME) or not masks.are_wanted(config, spaces.action):
        return traits
    with blaming(traits.name, "on its first reset"):
        source, mask = "info", masks.flat(in_info()[0])
        if mask is None:
            try:
                source, mask = "method", masks.flat(by_method()[0])
            except UsageError:  # It has no such method.
                return traits
    if mask is None or not masks.can_apply(traits.name, mask.size, config, spaces.action):
        return traits
    return dataclasses.replace(traits, spaces=dataclasses.replace(spaces, mask=source))


def of_info(info: Any) -> Any:
    return masks.flat(info.get(masks.NAME)) if isinstance(info, Mapping) else None


def of_infos(info: Any, size: int) -> list[Any]:
    """A vector environment's masks. Its info has an array per key, or is a dict per copy."""
    if isinstance(info, list):
        return [of_info(one) for one in info]
    if not isinstance(info, Mapping) or masks.NAME not in info:
        return [None] * size
    given = info.get(f"_{masks.NAME}", [True] * size)
    return [mask if has else None for mask, has in zip(info[masks.NAME], given, strict=True)]
