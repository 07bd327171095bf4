"""What an evaluation can be judged by: its return, its episodes' length, or an `info` value."""

from collections.abc import Iterable, Mapping

from trimtab.errors import UsageError, suggest
from trimtab.text import as_return, printable

RETURN, LENGTH, SUCCESS = "return", "length", "is_success"
REDUCTIONS = ("last", "sum", "max", "mean")  # Over an episode's steps, as in `crashed:max`.
INFO = "info/"  # Begins the name of an `info` value's column, or of its tag.
_MOST_LISTED = 12


def is_success(key: str) -> bool:
    return key.rpartition("/")[2] == SUCCESS


def is_zero_if_silent(column: str) -> bool:
    """Whether it is 0 where no step reports it, as for a success or a count of crashes."""
    key, reduction = split(column)
    return is_success(key) or reduction == "sum"


def usual_reduction(key: str) -> str:
    """The reduction that applies when a metric is a bare key, with no suffix such as `:max`."""
    return "last" if is_success(key) else "mean"


def split(metric: str) -> tuple[str, str | None]:
    """The key, and the reduction if the metric names one."""
    key, _, reduction = metric.rpartition(":")
    return (key, reduction) if key and reduction in REDUCTIONS else (metric, None)


def column(metric: str) -> str:
    """The metric's column in evaluations.csv. `info/length` means the `info` key "length"."""
    if metric in (RETURN, LENGTH):
        return metric
    key, reduction = split(metric := metric.removeprefix(INFO))
    return INFO + (key if reduction == usual_reduction(key) else metric)


def check(metric: str) -> None:
    if (key := split(metric)[0]) != metric and key in (RETURN, LENGTH):
        raise UsageError(f"An episode has one {key}, so metric cannot be {metric!r}.")


def describe_choices(metric: str, columns: Iterable[str]) -> str:
    """Sentences that tell the user what to choose when `metric` is not among these columns."""
    names = sorted({name.removeprefix(INFO) for name in columns})
    keys = [printable(name) for name in names if split(name)[1] is None]
    key, _, reduction = metric.rpartition(":")
    if key in names and reduction in REDUCTIONS:
        return f"Only {key!r} itself was recorded, which is its {usual_reduction(key)}."
    listed = ", ".join(keys[:_MOST_LISTED]) + ", …" * (len(keys) > _MOST_LISTED)
    return f"There are: {listed}. An info value may end in :{', :'.join(REDUCTIONS)}." + suggest(
        metric, names
    )


def signed(value: float, lower_is_better: bool) -> float:
    """The value, negated if necessary so that higher is better."""
    return -value if lower_is_better else value


def headline(values: Mapping[str, float], metric: str) -> str:
    """A progress bar's text: the return, success and the metric. `values` is keyed by column."""
    fields = [f"return {as_return(values[RETURN])}"]
    if (success := values.get(column(SUCCESS))) is not None:
        fields.append(f"success {success:.0%}")
    if column(metric) in values.keys() - {RETURN, column(SUCCESS)}:
        fields.append(f"{printable(metric)} {as_return(values[column(metric)])}")
    return "  ".join(fields)


def title(column: str) -> str:
    """A column's title in a chart or a table."""
    return {RETURN: "Return", LENGTH: "Episode length"}.get(column, column.removeprefix(INFO))
