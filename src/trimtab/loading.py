"""Reads policy files. Nothing that a file names is ever imported or run."""

import os
from pathlib import Path
from typing import Literal

import numpy as np

from trimtab.agents.policy import POLICY_FORMAT, Policy, PolicySpec
from trimtab.config.presets import recorded_config
from trimtab.errors import UsageError
from trimtab.networks.interface import NetworkFactory
from trimtab.paths import as_path
from trimtab.runs import arrays
from trimtab.runs.folder import POLICY_FILES, RunFolder
from trimtab.spaces import Spaces

_OPTIONAL = ("typed_kwargs", "module", "atari", "normalized_observations")


def load(
    path: str | os.PathLike[str],
    which: Literal["latest", "best"] = "latest",
    *,
    network: NetworkFactory | None = None,
) -> Policy:
    """Load a policy file, or a run folder's latest or best policy.

    Args:
        path: A policy file or a run folder.
        which: Which of a run folder's policies to load.
        network: The function that built the networks, if the policy was trained with your own.
    """
    file = _find(as_path(path), which)
    named, metadata = arrays.read(file, POLICY_FORMAT)
    if metadata.get("custom_network") and network is None:
        raise UsageError(
            f"{file} was trained with a custom network. In Python, pass it again: network=..."
        )
    try:
        config = recorded_config(metadata)
        if config.kernels == "native":  # A policy must load even without the native kernels.
            config = config.replace(kernels="auto")
        factory = network if metadata["custom_network"] else None
        env = {key: metadata["env"][key] for key in ("name", "kwargs", "importable")}
        env |= {key: metadata["env"][key] for key in _OPTIONAL if metadata["env"].get(key)}
        spaces = Spaces.from_dict(metadata["spaces"])
        spec = PolicySpec(config, spaces, factory, env)
        weights = arrays.fill(spec.compiled.template, named)
        if not all(np.isfinite(array).all() for array in named.values()):
            raise ValueError("its weights are not finite")
        return Policy(spec, weights, int(metadata["step"]))
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        if metadata.get("custom_network"):
            raise UsageError(f"{file} does not fit this network: {error}.") from error
        raise POLICY_FORMAT.damaged(file, error) from error


def as_policy(
    policy: Policy | str | os.PathLike[str], network: NetworkFactory | None = None
) -> Policy:
    policy = getattr(policy, "policy", policy)  # Accept a `Run`, which may have no folder.
    if not isinstance(policy, Policy | str | os.PathLike):
        raise UsageError(f"Expected a policy, such as run.policy, or its path; got {policy!r:.80}.")
    return policy if isinstance(policy, Policy) else load(policy, network=network)


def _find(path: Path, which: str) -> Path:
    if which not in POLICY_FILES:
        raise UsageError(f"which must be 'latest' or 'best'; got {which!r}.")
    if not path.exists():
        raise UsageError(f"There is no run folder or policy file {path}.")
    if not path.is_dir():
        return path
    if (folder := RunFolder(path)).readable() is not folder:
        path = folder.staged().path
    if not (file := path / POLICY_FILES[which]).exists():
        if inner := sorted([*path.glob("*/run.json"), *path.glob("*/*/*/run.json")]):
            raise UsageError(f"{path} is a folder of runs. Name one, such as {inner[0].parent}.")
        when = (
            "an evaluation"
            if which == "best"
            else "an evaluation, a checkpoint or the end of training"
        )
        raise UsageError(f"{path} has no {file.name}. A run writes it at {when}.")
    return file
