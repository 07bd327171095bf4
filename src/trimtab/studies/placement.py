"""Where a study's or a search's runs train."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trimtab.config.fields import parse
from trimtab.errors import UsageError
from trimtab.studies.cluster import RayRunner
from trimtab.studies.local import LocalRunner
from trimtab.studies.schedule import Runner


@dataclass(frozen=True)
class Placement:
    jobs: int | None
    cpus: int | None
    gpus: float | None
    vmap: int | None
    ray: str | None

    def check_budget(self, timed: bool) -> None:
        if timed and (self.vmap or 1) > 1:
            raise UsageError("Seeds in one program keep in step, so vmap needs steps, not a time.")

    def runner(self, root: Path) -> Runner:
        if self.ray is None:
            return LocalRunner(root, self.jobs, self.cpus, self.gpus)
        return RayRunner(root, self.ray, self.jobs, self.cpus, self.gpus)


def placement(
    jobs: Any = None, cpus: Any = None, gpus: Any = None, vmap: Any = None, ray: str | None = None
) -> Placement:
    return Placement(
        parse("jobs", jobs, int | None, least=1, most=4096),
        parse("cpus", cpus, int | None, least=1, most=4096),
        parse("gpus", gpus, float | None, least=0, most=1),
        parse("vmap", vmap, int | None, least=1, most=256),
        ray,
    )
