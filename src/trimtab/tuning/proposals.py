"""Asks Optuna for the next trial's settings.

The Optuna study is rebuilt from the trials each time, so a search has no state but its folder.
"""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from trimtab.errors import import_extra
from trimtab.seeding import Stream, derive_seed
from trimtab.tuning.space import Choices, Range, Space
from trimtab.tuning.trials import RUNGS, Trial

_DIGITS = 3  # More would only make best.toml harder to read.


def propose(space: Space, trials: Sequence[Trial], seed: int) -> dict[str, Any]:
    with _quiet_optuna() as optuna:
        distributions = {name: _distribution(optuna, one) for name, one in space.items()}
        sampler = optuna.samplers.TPESampler(
            seed=derive_seed(seed, Stream.INITIALIZATION, len(trials)),
            multivariate=True,
            constant_liar=True,  # It keeps away from the trials that are running.
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for trial in trials:
            point = {name: _coordinate(space[name], x) for name, x in trial.settings.items()}
            known = dict(params=point, distributions=distributions)
            study.add_trial(optuna.trial.create_trial(**known, **_outcome(optuna, trial)))
        point = study.ask(distributions).params
    return {name: _value(one, point[name]) for name, one in space.items()}


@contextlib.contextmanager
def _quiet_optuna() -> Iterator[Any]:
    optuna = import_extra("optuna", "tune")
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            yield optuna
    finally:
        optuna.logging.set_verbosity(verbosity)


def _outcome(optuna: Any, trial: Trial) -> dict[str, Any]:
    """TPE ranks a pruned trial by the last rung that it reached, and last if it reached none."""
    states = optuna.trial.TrialState
    if trial.status == "unfinished":
        return {"state": states.RUNNING}
    if trial.score is not None:
        return {"state": states.COMPLETE, "value": trial.score}
    rungs = trial.rungs if trial.status == "stopped" else {}
    values = {RUNGS.index(rung): value for rung, value in rungs.items()}
    return {"state": states.PRUNED, "intermediate_values": values}


def _distribution(optuna: Any, one: Range | Choices) -> Any:
    kinds = optuna.distributions
    if isinstance(one, Range):
        kind = kinds.IntDistribution if one.whole else kinds.FloatDistribution
        return kind(one.low, one.high, log=one.log)
    if one.ordered:
        return kinds.IntDistribution(0, len(one.values) - 1)
    return kinds.CategoricalDistribution(range(len(one.values)))


def _coordinate(one: Range | Choices, value: Any) -> Any:
    if isinstance(one, Range):
        return value
    return one.values.index(tuple(value) if isinstance(value, list) else value)


def _value(one: Range | Choices, coordinate: Any) -> Any:
    if isinstance(one, Choices):
        return one.values[coordinate]
    short = float(f"{coordinate:.{_DIGITS}g}")
    fine_enough = one.log or abs(short - coordinate) < (one.high - one.low) / 1000
    narrow = one.high < 2 * one.low
    if one.whole or narrow or not fine_enough or not one.low <= short <= one.high:
        return coordinate
    return short
