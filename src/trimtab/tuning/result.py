"""What a search ends in."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trimtab.comparison.api import Comparison
from trimtab.display import markup


@dataclass(frozen=True, repr=False)
class Tuning:
    """`tune` returns this result. Printing it shows the fresh seeds' comparison and the verdict."""

    path: Path
    """This is the search's folder."""
    settings: dict[str, Any]
    """These are the winner's settings and budget from best.toml, as arguments for `train`."""
    confirmed: bool
    """This is true if `settings` beat the untuned ones significantly on the fresh seeds."""
    comparison: Comparison
    """This compares the best trials with the untuned settings on the fresh seeds."""
    trials: list[dict[str, Any]]
    """These are the rows of trials.csv: each trial's number, status, step, score and settings."""
    _summary: list[str]

    def __repr__(self) -> str:
        return "\n".join([repr(self.comparison), "", *self._summary])

    def _repr_html_(self) -> str:
        return self.comparison._repr_html_() + markup.styled(markup.bullets(self._summary))
