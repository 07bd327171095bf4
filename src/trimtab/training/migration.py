"""Brings a checkpoint of an earlier format up to the present one, in memory."""

import numpy as np

from trimtab.config.common import Config
from trimtab.runs.checkpoint import Saved

# Array names of format 1. The first prefix that matches is replaced.
_NAMES_IN_1 = {
    "engine/state/learner/": "learner/training/",
    "engine/state/moments/": "learner/training/optimizer_state/",
    "engine/state/": "learner/training/",
    "engine/explorer/": "learner/carry/",
    "engine/actions": "learner/chosen",
    "engine/": "learner/",
}


def upgraded(saved: Saved, config: Config) -> Saved:
    return _from_1(saved, config) if saved.metadata["version"] == 1 else saved


def _from_1(saved: Saved, config: Config) -> Saved:
    named = {}
    for name, array in saved.named.items():
        old = next((start for start in _NAMES_IN_1 if name.startswith(start)), "")
        named[_NAMES_IN_1.get(old, "") + name.removeprefix(old)] = array
    if (open_values := named.pop("learner/open_values", None)) is not None:  # It is on-policy.
        ended, bootstraps = (named[f"learner/rollout/{name}"] for name in ("ended", "bootstraps"))
        newest = np.where(ended[-1:], bootstraps[-1:], open_values[None])
        calls = named["learner/training/updates"] * config._block_length + len(ended)
        named |= {
            "learner/rollout/bootstraps": np.concatenate([bootstraps[:-1], newest]),
            "learner/training/rows": np.array(len(ended), np.int32),
            "learner/carry/seed": named["learner/training/seed"],
            "learner/carry/calls": np.array(calls, np.int32),
        }
    return Saved(named, saved.metadata | {"changes": 0})
