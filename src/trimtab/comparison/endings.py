"""Seeds that end early. One of them must not pull a whole comparison back to its last step."""

import dataclasses
import statistics

from trimtab.comparison import scores
from trimtab.comparison.curve import Curve, grouped

_SHORT = 0.9


def with_short_seeds_marked(curves: list[Curve], at: int | None) -> list[Curve]:
    """Mark a seed unfinished if it ends well before most of its agent's seeds and before `at`."""
    marked: dict[Curve, Curve] = {}
    for agents in grouped(
        [c for c in curves if c.status == "finished" and c.counts and not c.budget]
    ).values():
        for own in agents.values():
            usual = statistics.median_high(curve.steps[-1] for curve in own)
            for curve in own:
                end = curve.steps[-1]
                reaches = at is not None and (end >= at or scores.is_near(curve, at))
                if end < _SHORT * usual and not reaches:
                    error = f"It ends at step {end:,.0f}, and other seeds go on to {usual:,.0f}."
                    marked[curve] = dataclasses.replace(
                        curve, status="unfinished", error=error, short=True
                    )
    return [marked.get(curve, curve) for curve in curves]


def with_blank_ends_marked(curves: list[Curve], blank_from: dict[Curve, int]) -> list[Curve]:
    """Mark a curve that ends in empty cells as diverged: spreadsheets and pandas save NaN that way.
    If all of an agent's seeds end together, the empty cells are only padding."""
    marked: dict[Curve, Curve] = {}
    for agents in grouped(curves).values():
        for own in agents.values():
            ends = [curve.steps.max(initial=0) for curve in own]
            for curve in own if min(ends) < 0.99 * max(ends) else ():
                if curve in blank_from and curve.status == "finished":
                    error = f"Its return is empty from step {blank_from[curve]:,} on."
                    marked[curve] = dataclasses.replace(curve, status="diverged", error=error)
    return [marked.get(curve, curve) for curve in curves]
