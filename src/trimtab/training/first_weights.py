"""What a new learner starts from: its settings, its networks, and the weights of `init_from`."""

import os
from collections.abc import Mapping
from typing import Any

import jax

from trimtab.agents.policy import POLICY_FORMAT, Policy, PolicySpec
from trimtab.config.atari import preset_for
from trimtab.config.common import Config, cap_defaults
from trimtab.config.off_policy import OffPolicyConfig
from trimtab.config.presets import PRESETS
from trimtab.errors import UsageError
from trimtab.loading import as_policy
from trimtab.networks.interface import NetworkFactory
from trimtab.packing import byte_size
from trimtab.runs import arrays

_NETWORKS = {False: "the built-in networks", True: "a custom network"}


def prepare(
    agent: str | Config,
    settings: Mapping[str, Any],
    init_from: Policy | str | os.PathLike[str] | None,
    network: NetworkFactory | None,
    env: Any = None,
) -> tuple[Config, Policy | None]:
    env = None if network else env  # The values for Atari are those of the built-in networks.
    named: Config = agent if isinstance(agent, Config) else preset_for(agent, env, settings)
    config = named.replace(**settings)
    start = None if init_from is None else as_policy(init_from, network)
    if start and start._spec.config.family == config.family:
        config = _shaped_like(start._spec.config, config, settings, env)
    config._check_complete()
    if isinstance(config, OffPolicyConfig) and (start or config.cloning):
        config = cap_defaults(config, random_steps=0)
        if config.exploration == "epsilon":
            config = cap_defaults(config, epsilon_steps=1)
    if isinstance(config, OffPolicyConfig) and config.offline:
        config = cap_defaults(config, num_envs=1, learning_starts=0, random_steps=0)
    # A user's network may count on a critic with one output.
    if isinstance(config, OffPolicyConfig) and (network or not config.normalize_rewards):
        config = cap_defaults(config, bins=0)
        if config.bins and not config.normalize_rewards:
            raise UsageError("bins needs normalize_rewards, which keeps values within their range.")
    return config, start


def _shaped_like(source: Config, config: Config, settings: Mapping[str, Any], env: Any) -> Config:
    """Take the network settings from `source`, except those that the user changed."""
    usual = preset_for(config.name, env, settings) if config.name in PRESETS else config
    shapes = {
        name: getattr(source, name)
        for name in config._shapes
        if name not in settings and getattr(config, name) == getattr(usual, name)
    }
    return config.replace(**shapes)


def check_networks(spec: PolicySpec) -> None:
    model, template = spec.model, spec.compiled.template
    size = byte_size(template)
    if size > POLICY_FORMAT.max_bytes - POLICY_FORMAT.max_header_bytes:
        raise UsageError(
            f"These networks take {size / 2**30:,.1f} GiB, and a policy file may have 1 GiB."
        )
    if spec.network is not None:  # Tracing checks the shapes that the user's networks return.
        jax.eval_shape(model.action, model.policy_weights(template), spec.seen.zeros(2))
        jax.eval_shape(model.value, template, spec.seen.zeros(2))


def borrow(policy: Policy, spec: PolicySpec) -> Any:
    """The policy's weights, if they fit the new learner."""
    old, new = policy._spec.config, spec.config
    if difference := policy._spec.spaces.mismatch(spec.spaces, bounds=False):
        raise UsageError(f"init_from does not fit the environment: its {difference}.")
    for name in ("family", *new._fixed_by_weights):
        if getattr(old, name) != getattr(new, name):
            raise UsageError(
                f"init_from was trained with {name}={getattr(old, name)!r}, and this run has "
                f"{name}={getattr(new, name)!r}. They must be the same."
            )
    try:
        weights = arrays.fill(spec.compiled.template, arrays.by_name(policy._weights))
    except arrays.Misfit as error:
        theirs, ours = (_NETWORKS[one.network is not None] for one in (policy._spec, spec))
        raise UsageError(
            f"init_from was trained with {theirs}, and its weights do not fit {ours}: {error}."
        ) from None
    return spec.model.adopt(weights, old)
