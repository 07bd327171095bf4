"""The run folder of a `Learner` that the user's own loop steps."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

from trimtab.agents.policy import Policy, PolicySpec
from trimtab.errors import UsageError
from trimtab.networks.interface import NetworkFactory
from trimtab.runs import ownership, replacement
from trimtab.runs.checkpoint import Checkpoints, Saved
from trimtab.runs.folder import RunFolder
from trimtab.spaces import Spaces
from trimtab.training import record


class OwnFolder:
    def __init__(self, content: dict[str, Any]):
        self._record, self.changes = content, content["changes"]
        self._written: dict[tuple[Any, str], Checkpoints] = {}  # By path and fingerprint.

    @classmethod
    def new(cls, spec: PolicySpec, seed: int, init_from: Any) -> "OwnFolder":
        return cls(record.new_record(spec, seed, init_from, env=spec.env, own_loop=True))

    def save(
        self,
        path: str | os.PathLike[str],
        overwrite: bool,
        policy: Policy,
        changes: list[dict[str, Any]],
        save_checkpoint: Callable[[Checkpoints], None],
    ) -> None:
        folder = target = RunFolder(path)
        ownership.check_free(folder, overwrite=True)
        with replacement.claimed(folder):
            checkpoints = self._written.get(_state(folder))
            if checkpoints is None:
                ownership.check_free(folder, overwrite)
                target = folder.staged() if ownership.written(folder) else folder
                checkpoints = Checkpoints(target.checkpoint)
            self._record |= dict.fromkeys(("steps", "step", "checkpoint_step"), policy.step)
            self._record |= {"status": "stopped", "saved_at": time.time(), "changes": changes}
            target.write_record(self._record | {"settings": policy._spec.config.to_dict()})
            if target is folder:  # Should the rest fail, saving can be tried again.
                self._written[_state(folder)] = checkpoints
            policy.save(target.policy)
            save_checkpoint(checkpoints)
            if target is not folder:
                replacement.commit(folder)
                checkpoints.folder, self._written[_state(folder)] = folder.checkpoint, checkpoints


def _state(folder: RunFolder) -> tuple[Any, str]:
    return folder.path.resolve(), replacement.fingerprint(folder)


@contextlib.contextmanager
def opened(
    path: str | os.PathLike[str], network: NetworkFactory | None
) -> Iterator[tuple[OwnFolder, PolicySpec, Checkpoints, Saved]]:
    folder = RunFolder(path)
    folder.check_run()
    with replacement.claimed(folder):
        content, config, checkpoints, saved = record.read_run(folder, network)
        if saved is None:
            raise UsageError(f"{folder.path} was stopped before its first checkpoint.")
        spaces = Spaces.from_dict(saved.metadata["spaces"])
        spec = PolicySpec(config.replace(num_workers=0), spaces, network, content["env"])
        own = OwnFolder(content | {"own_loop": True, "eval_env": None, "study": None})
        if content.get("own_loop"):  # Saving over a folder of `train` would lose its evaluations.
            own._written[_state(folder)] = checkpoints
        yield own, spec, checkpoints, saved
