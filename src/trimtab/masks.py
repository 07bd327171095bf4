"""Action masks, which say what discrete actions an environment allows at a step.

Wherever a mask comes from, it travels as one more array of the observation, named `MASK`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trimtab.action_spaces import ActionGrid, Actions, leaves
from trimtab.config.common import Config
from trimtab.errors import Unusable, warn
from trimtab.spaces import MASK, Spaces
from trimtab.types import Observations

NAME, METHOD = "action_mask", "action_masks"  # The key and method that environments use.
_REMEDY = "To do without masks, set action_masks=False"


def are_wanted(config: Config, actions: Actions) -> bool:
    return config.action_masks and any(isinstance(one, ActionGrid) for _, one in leaves(actions))


def flat(mask: Any) -> np.ndarray | None:
    """A flat copy of a mask. Gymnasium's MultiDiscrete masks are tuples, one array per element."""
    if mask is None:
        return None
    try:
        return np.hstack(mask) if isinstance(mask, tuple) else np.array(mask).ravel()
    except ValueError:
        raise Unusable(f"the action mask is no array: {mask!r:.80}. {_REMEDY}") from None


def can_apply(name: str, size: int, config: Config, actions: Actions) -> bool:
    """Whether a mask of this size can be used. If it cannot, a warning says why."""
    if not isinstance(actions, ActionGrid) or actions.kind == "ordered":
        why = "masks are for Discrete, MultiDiscrete and MultiBinary actions"
    elif size != sum(actions.counts):
        why = f"it has {size:,} values, and these actions need {sum(actions.counts):,}"
    elif getattr(config, "distribution", None) == "logistic_mixture":
        why = "masks need the categorical distribution"
    elif config.action_repeat > 1:
        why = "with action_repeat, an action may be forbidden by the time that it is repeated"
    else:
        return True
    warn(f"The action mask of the environment {name} is ignored: {why}. {_REMEDY}.")
    return False


def added(
    spaces: Spaces,
    batch: Observations,
    given: Sequence[Any] | np.ndarray | None = None,
    over: np.ndarray | bool = False,
) -> Observations:
    """Add masks to the batch. They come from `given`, or else from the observation itself.

    Where an episode is `over` [B], a mask may be missing or empty, and then allows everything.
    """
    if not spaces.mask:
        return batch
    given = batch[NAME] if given is None else given
    over, size = np.broadcast_to(over, len(given)), spaces.mask_size
    masks = np.ones((len(given), size))
    for i, mask in enumerate(map(flat, given)):
        if mask is None and not over[i]:
            raise Unusable(f"info has no {NAME!r}, although it had one at the start")
        if mask is not None and (mask.size != size or mask.dtype.kind not in "biuf"):
            raise Unusable(f"the action mask must be {size:,} flags, not {mask!r:.80}")
        masks[i] = 1 if mask is None else mask
    if ((masks != 0) & (masks != 1)).any():
        raise Unusable(f"the action mask must hold only 0 and 1. {_REMEDY}")
    empty = ~np.maximum.reduceat(masks, _starts(spaces), axis=1).all(1)
    if (empty & ~over).any():
        raise Unusable("the action mask allows no action")
    masks[empty] = 1
    return batch | {MASK: masks.astype(np.uint8)}


def first_allowed(spaces: Spaces, masks: np.ndarray) -> np.ndarray:
    """Actions [B, A] that these masks [B, N] allow."""
    elements = np.split(masks, _starts(spaces)[1:], axis=1)
    return np.stack([element.argmax(1) for element in elements], axis=1).astype(np.float32)


def _starts(spaces: Spaces) -> np.ndarray:
    """The index in the mask at which the flags of each action element start."""
    assert isinstance(spaces.action, ActionGrid)
    return np.cumsum([0, *spaces.action.counts[:-1]])
