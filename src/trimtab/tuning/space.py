"""The settings that a search tries, from a `[search]` table or by the agent's family."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trimtab.config.common import Config
from trimtab.config.fields import parse
from trimtab.config.file import by_setting_name
from trimtab.config.off_policy import OffPolicyConfig
from trimtab.config.on_policy import OnPolicyConfig
from trimtab.errors import UsageError, suggest

_GAMMAS = [0.9, 0.95, 0.98, 0.99, 0.995, 0.999]
_FIXED = ("metric", "lower_is_better", "eval_every", "eval_episodes", "eval_max_steps")
_KEYS = ("low", "high", "log")


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool
    whole: bool


@dataclass(frozen=True)
class Choices:
    values: tuple[Any, ...]
    ordered: bool  # True for numbers, so that a good value makes its neighbours more likely.


Space = dict[str, Range | Choices]


def read_space(table: Any, config: Config) -> Space:
    if not isinstance(table, Mapping | None):
        raise UsageError(f"[search] must be a table of settings; got {table!r:.80}.")
    space = {}
    for name, given in by_setting_name(table or _usual(config), "[search]").items():
        try:
            space[name] = _dimension(name, given, config)
        except UsageError as error:
            raise UsageError(f"[search] {name}: {error}") from None
    return space


def _dimension(name: str, given: Any, config: Config) -> Range | Choices:
    if name in _FIXED:
        raise UsageError("It decides how trials are scored, so it must be the same in all.")
    if not (field := next((one for one in config._settings() if one.name == name), None)):
        config.replace(**{name: None})  # Its error says which setting may be meant.
    assert field

    def checked(value: Any) -> Any:
        return parse(name, value, field.type, **field.metadata["bounds"])

    if isinstance(given, list | tuple | range) and len(given):
        values = list(dict.fromkeys(map(checked, given)))
        ordered = all(map(_is_number, values))
        return Choices(tuple(sorted(values) if ordered else values), ordered)
    if not isinstance(given, Mapping):
        raise UsageError(
            "Give a list of choices, or a range such as { low = 1e-4, high = 3e-3, log = true }. "
            "One value goes under [settings]."
        )
    given = by_setting_name(given, "The range")
    for key in given.keys() - {*_KEYS}:
        raise UsageError(f"A range has low, high and log, and no {key!r}.{suggest(key, _KEYS)}")
    if not {"low", "high"} <= given.keys():
        raise UsageError("A range needs both low and high.")
    low, high = checked(given["low"]), checked(given["high"])
    log = parse("log", given.get("log", False), bool)
    if not (_is_number(low) and _is_number(high)):
        raise UsageError("It is no single number, so give a list of choices.")
    if low >= high or (log and low <= 0):
        raise UsageError(f"low must be below high, and with log above 0; got {low} and {high}.")
    return Range(low, high, log, isinstance(low, int))


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _spread(low: float, high: float) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True}


def _usual(config: Config) -> dict[str, Any]:
    """The default space: numbers that this agent uses, so all trials share one compiled program."""
    rate = _spread(1e-4, 5e-3)
    if isinstance(config, OffPolicyConfig):
        learned, noisy = config.entropy == "learned", config.exploration in ("gaussian", "ou")
        candidates: dict[str, Any] = {
            "actor_lr": config.policy != "greedy" and rate,
            "critic_lr": rate,
            "tau": config.tau < 1 and _spread(0.003, 0.3),
            "alpha_lr": learned and rate,
            "alpha": config.entropy != "none" and _spread(0.003, 1),
            "exploration_sigma": noisy and _spread(0.05, 0.5),
            "epsilon": config.exploration == "epsilon" and _spread(0.01, 0.2),
        }
    else:
        assert isinstance(config, OnPolicyConfig)
        natural = config.policy_step in ("trust_region", "kfac")
        candidates = {
            "actor_lr": _spread(3e-5, 3e-3),
            "critic_lr": config.critic_lr is not None and rate,
            "gae_lambda": [0.8, 0.9, 0.95, 0.98, 1.0],
            "entropy_weight": _spread(1e-5, 0.05),
            "clip_range": config.policy_step == "clipped" and {"low": 0.1, "high": 0.4},
            "max_kl": natural and _spread(5e-4, 0.05),
        }
    return {"gamma": _GAMMAS} | {name: given for name, given in candidates.items() if given}
