"""A run as a notebook shows it."""

from collections.abc import Sequence

import numpy as np

from trimtab import metrics
from trimtab.config.common import Config
from trimtab.display import markup
from trimtab.text import as_return
from trimtab.types import Evaluation

_MOST_ROWS = 6


def overview(config: Config, step: int, evaluations: Sequence[Evaluation]) -> str:
    """HTML with the run's curves, and a table of some evaluations from the first to the last."""
    from trimtab.display import bands, chart, looks  # They need SciPy, and training does not.

    heading = markup.note(f"{config.name} at step {step:,}, with {len(evaluations)} evaluation(s)")
    if not evaluations:
        return markup.styled(heading)
    values = {one.step: one._columns for one in evaluations}
    wanted = dict.fromkeys(map(metrics.column, (metrics.RETURN, metrics.SUCCESS, config.metric)))
    columns = [name for name in wanted if any(name in own for own in values.values())]
    figures = []
    for name in columns:
        points = np.array([(at, own[name]) for at, own in values.items() if name in own], float)
        panel = looks.Panel("Steps", metrics.title(name), {config.name: [bands.Line(*points.T)]})
        figures.append(chart.chart(panel, [config.name]))
    columns += [metrics.LENGTH] * (metrics.LENGTH not in columns)
    rows = [
        [f"{at:,}", *(as_return(values[at][c]) if c in values[at] else "-" for c in columns)]
        for at in bands.thinned(np.array(list(values)), _MOST_ROWS).tolist()
    ]
    table = markup.table(["Step", *map(metrics.title, columns)], rows, range(len(columns) + 1))
    return markup.styled(heading + chart.grid(figures) + table)
