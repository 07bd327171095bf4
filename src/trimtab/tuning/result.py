"""What a search ends in."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trimtab.comparison.api import Comparison
from trimtab.display import markup


@dataclass(frozen=True, repr=False)
class Tuning:
    """The result of `tune`. Printing it shows the comparison on fresh seeds, and the verdict."""

    path: Path
    settings: dict[str, Any]
    """What best.toml holds. They are keyword arguments of `train`, with the budget."""
    confirmed: bool
    """Whether those beat the untuned settings on the fresh seeds, by a significant margin."""
    comparison: Comparison
    trials: list[dict[str, Any]]
    """The rows of trials.csv."""
    _summary: list[str]

    def __repr__(self) -> str:
        return "\n".join([repr(self.comparison), "", *self._summary])

    def _repr_html_(self) -> str:
        return self.comparison._repr_html_() + markup.styled(markup.bullets(self._summary))
