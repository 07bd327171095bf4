"""Checkpoints: one state file, and the replay rings in blocks, of which only new ones are written.

Block files are never changed. The state file lists those that belong to it, so replacing it
commits a checkpoint in one step, and the previous one is whole until then.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from trimtab.errors import UsageError
from trimtab.runs import arrays, ownership
from trimtab.runs.formats import Format

CHECKPOINT_FORMAT = Format("checkpoint", version=2)
BLOCK_FORMAT = Format("replay block", version=1)
BLOCK_BYTES = 2**22


class Ring(NamedTuple):
    tree: Any  # Arrays that start with the axes [rows, E].
    cursors: np.ndarray  # [E] Position p is row p % rows. Only positions from the cursor on change.
    rows: int  # How many rows to save. Rows are left out only if no position has reached them.


class Saved(NamedTuple):
    named: arrays.Named
    metadata: dict[str, Any]


def _read_block(tree: Any, start: int, rows: int) -> Any:
    return jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, rows), tree)


def _write_block(tree: Any, block: Any, start: int) -> Any:
    return jax.tree.map(
        lambda x, y: jax.lax.dynamic_update_slice_in_dim(x, y, start, 0), tree, block
    )


_read_rows = jax.jit(_read_block, static_argnums=2)
_write_rows = jax.jit(_write_block, donate_argnums=0)


def _start(block: int, layout: Mapping[str, Any]) -> int:
    """The last block overlaps the one before, so that all have one size and compile once."""
    return min(block * layout["block_rows"], layout["rows"] - layout["block_rows"])


class Checkpoints:
    def __init__(self, folder: Path):
        self.folder = folder
        self._rings: dict[str, dict[str, Any]] = {}
        self._generation = 0

    @property
    def state(self) -> Path:
        return self.folder / "state.safetensors"

    def save(
        self, named: arrays.Named, metadata: Mapping[str, Any], rings: Mapping[str, Ring]
    ) -> None:
        self._generation += 1
        try:
            layouts = {name: self._save_ring(name, ring) for name, ring in rings.items()}
        except OSError:
            self._remove_unlisted()  # Give a full disk its space back.
            raise
        listed = {"generation": self._generation, "rings": layouts}
        arrays.write(self.state, CHECKPOINT_FORMAT, named, {**metadata, **listed})
        self._rings = layouts
        self._remove_unlisted()

    def _save_ring(self, name: str, ring: Ring) -> dict[str, Any]:
        leaves = jax.tree.leaves(ring.tree)
        row_bytes = sum(leaf.nbytes / len(leaf) for leaf in leaves)
        read = min(len(leaves[0]), math.ceil(BLOCK_BYTES / row_bytes))  # Same for any run length.
        rows, block_rows = ring.rows, min(ring.rows, read)
        layout: dict[str, Any] = {
            "rows": rows,
            "block_rows": block_rows,
            "cursors": [0] * len(ring.cursors),
            "blocks": {},
        }
        before = self._rings.get(name)
        if before and (before["rows"], before["block_rows"]) == (rows, block_rows):
            layout = {**before, "blocks": dict(before["blocks"])}
        changed = np.zeros(rows, bool)
        for first, last in set(zip(layout["cursors"], ring.cursors.tolist(), strict=True)):
            changed[np.arange(max(first, last - rows), last + 1) % rows] = True
        for block in range(math.ceil(rows / block_rows)):
            start = _start(block, layout)
            if changed[start : start + block_rows].any():
                file = f"{name}-{block}-{self._generation}.safetensors"
                named = arrays.by_name(_read_rows(ring.tree, start, read))
                named = {name: array[:block_rows] for name, array in named.items()}
                arrays.write(self.folder / file, BLOCK_FORMAT, named, {})
                layout["blocks"][str(block)] = file
        return {**layout, "cursors": ring.cursors.tolist()}

    def _remove_unlisted(self) -> None:
        listed = {file for layout in self._rings.values() for file in layout["blocks"].values()}
        for path in ownership.named_like(ownership.BLOCK, self.folder):
            if path.name not in listed:
                with contextlib.suppress(OSError):
                    path.unlink()

    def load(self) -> Saved:
        named, metadata = arrays.read(self.state, CHECKPOINT_FORMAT)
        self._rings, self._generation = metadata["rings"], metadata["generation"]
        return Saved(named, metadata)

    @contextlib.contextmanager
    def fitting(self) -> Iterator[None]:
        """Report a loaded array that does not fit its place as a `UsageError`."""
        try:
            yield
        except arrays.Misfit as error:
            raise UsageError(
                f"{self.state} does not fit run.json's settings or the network: {error}."
            ) from error

    def extent(self, name: str) -> tuple[np.ndarray, int]:
        """A ring's cursors and rows."""
        return np.array(self._rings[name]["cursors"]), self._rings[name]["rows"]

    def load_ring(self, name: str, tree: Any) -> Any:
        """Fill an empty ring of at least the saved rows, block by block and in place."""
        layout = self._rings[name]
        template = jax.eval_shape(lambda tree: _read_block(tree, 0, layout["block_rows"]), tree)
        for block, file in layout["blocks"].items():
            named, _ = arrays.read(self.folder / Path(file).name, BLOCK_FORMAT)
            tree = _write_rows(tree, arrays.fill(template, named), _start(int(block), layout))
        return tree
