"""Reads and writes Minari datasets. Nothing that a dataset names is imported, run or downloaded."""

import contextlib
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trimtab import masks
from trimtab.config.common import Config
from trimtab.envs.describe import describe
from trimtab.errors import TrimtabError, Unusable, UsageError, import_extra
from trimtab.paths import as_path
from trimtab.runs import files
from trimtab.spaces import Spaces
from trimtab.types import Observations


class Episode(NamedTuple):
    """An episode that has been checked and converted to a learner's units."""

    observations: Observations  # T + 1 of them.
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool


def _storage_class() -> Any:
    import_extra("h5py", "minari")
    return import_extra("minari.dataset.minari_storage", "minari").MinariStorage


class Dataset:
    """A Minari dataset whose spaces have been checked against the learner's."""

    def __init__(self, name: str, spaces: Spaces, config: Config):
        self._name, self._spaces = name, spaces
        if spaces.has_mask_beside:
            raise UsageError(
                f"Demonstrations need their action masks. Make those a part {masks.NAME!r} of the "
                "observation, or set action_masks=False."
            )
        kind, folder = _storage_class(), _find(name)
        with self._reading():
            # Minari would make the environment that the file names, to learn its spaces.
            if not {"observation_space", "action_space"} <= kind.read_raw_metadata(folder).keys():
                raise ValueError("it does not state its spaces")
            self._storage = storage = kind.read(folder)
            self.steps, self.episodes = int(storage.total_steps), int(storage.total_episodes)
        found = describe(
            f"of the dataset {name}", storage.observation_space, storage.action_space, config
        )
        if difference := spaces.mismatch(found):
            raise UsageError(f"The dataset {name} does not fit the environment: its {difference}.")
        if not self.steps:
            raise UsageError(f"The dataset {name} holds no steps.")

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except TrimtabError:
            raise
        except (OSError, ValueError, LookupError, TypeError, AssertionError, ImportError) as error:
            raise UsageError(f"Cannot read the dataset {self._name}: {error}") from error

    def __iter__(self) -> Iterator[Episode]:
        with self._reading():
            for number, raw in enumerate(self._storage.get_episodes(range(self.episodes))):
                try:
                    if len(raw["rewards"]):
                        yield self._checked(raw)
                except Unusable as error:
                    raise UsageError(
                        f"Cannot use episode {number} of the dataset {self._name}: {error}."
                    ) from None

    def _checked(self, raw: dict[str, Any]) -> Episode:
        rewards, space = np.ravel(raw["rewards"]).astype(float), self._spaces.action
        observations = self._spaces.take_batch(raw["observations"])
        if (count := len(next(iter(observations.values())))) != len(rewards) + 1:
            raise Unusable(
                f"its {len(rewards):,} steps need {len(rewards) + 1:,} observations, with the one "
                f"after the last action, and it has {count:,}"
            )
        if not (np.abs(rewards) < 3.4e38).all():
            raise Unusable("its rewards hold NaN or infinity")
        terminated = np.ravel(raw["terminations"])
        if len(terminated) != len(rewards):
            raise Unusable(f"it has {len(terminated):,} terminations for {len(rewards):,} steps")
        if terminated[:-1].any():
            raise Unusable(f"it goes on after a termination at step {terminated.argmax() + 1:,}")
        observations = masks.added(self._spaces, observations, over=np.arange(count) == count - 1)
        actions = space.unscale(space.take(raw["actions"], len(rewards)))
        return Episode(observations, actions, rewards.astype(np.float32), bool(terminated[-1]))


def _find(name: str) -> Path:
    """The folder with the dataset's metadata."""

    def folders() -> Iterator[Path]:
        yield from (as_path(name) / "data", as_path(name))
        root = import_extra("minari.storage.datasets_root_dir", "minari")
        yield root.get_dataset_path(name) / "data"

    for folder in folders():
        if (folder / "metadata.json").is_file():
            return folder
    hint = f" If that is its id, run: minari download {name}" * bool(re.search(r"-v\d+$", name))
    raise UsageError(f"There is no Minari dataset in {name}, and none with that id.{hint}")


def check_free(out: Path, overwrite: bool) -> None:
    if out.is_file():
        raise UsageError(f"{out} is a file. A dataset needs a folder.")
    if (data := out / "data").exists() and not (data / "metadata.json").is_file():
        raise UsageError(f"{data} exists, and is no Minari dataset. Choose another folder.")
    if data.exists() and not overwrite:
        raise UsageError(f"{out} already holds a dataset. Choose another folder, or overwrite it.")
    _storage_class()


@contextlib.contextmanager
def writing(out: Path, observation_space: Any, action_space: Any) -> Iterator[Callable[..., None]]:
    """Gives a function that adds an episode. The dataset appears in `out` once it is whole."""
    minari, buffers = (import_extra(name, "minari") for name in ("minari", "minari.data_collector"))
    with files.writing(out):
        out.mkdir(parents=True, exist_ok=True)
        # Minari cannot write to a relative path.
        partial = Path(tempfile.mkdtemp(files.PARTIAL, ".data-", out.resolve()))

    def add(**episode: Any) -> None:
        with files.writing(out):
            storage.update_episodes([buffers.EpisodeBuffer(**episode)])

    try:
        with files.writing(out):
            spaces = observation_space, action_space
            storage = _storage_class().new(partial / "data", *spaces, jpeg_encoding=False)
            name = re.sub(r"[^\w-]", "_", out.resolve().name)
            name += "" if re.search(r".-v\d+$", name) else "-v0"
            storage.update_metadata({"dataset_id": name, "minari_version": minari.__version__})
        yield add
        with files.writing(out):
            if (out / "data").exists():
                (out / "data").rename(partial / "old")
            (partial / "data").rename(out / "data")
    finally:
        shutil.rmtree(partial, ignore_errors=True)
