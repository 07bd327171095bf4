"""Progress bars in a notebook's cell. They need no widgets."""

from collections.abc import Sequence
from typing import Any

from trimtab.display import markup


class Bars:
    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, rows: Sequence[tuple[float, str]]) -> None:
        """Replace the bars shown. Each row is the fraction that is done, and its text."""
        from IPython.display import display

        content = {
            "text/plain": "\n".join(words for _, words in rows),
            "text/html": "".join(
                f'<div style="white-space:pre-wrap"><progress value="{share:.3f}"></progress>  '
                f"{markup.text(words)}</div>"
                for share, words in rows
            ),
        }
        if self._handle is None:
            self._handle = display(content, raw=True, display_id=True)
        else:
            self._handle.update(content, raw=True)
