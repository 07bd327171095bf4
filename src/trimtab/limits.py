"""The processor cores and the memory that this process may use."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

CORES_VARIABLE = "TRIMTAB_CORES"  # For a scheduler that counts cores and enforces nothing, as Ray.


def allowed_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def available_cores(root: Path = Path("/")) -> int:
    """The number of usable cores, given the CPU affinity, any quota and any scheduler's grant."""
    granted = (_variable(name) for name in (CORES_VARIABLE, "SLURM_CPUS_ON_NODE"))
    return min(len(allowed_cores()), *_quotas(root), *filter(None, granted), 2**16)


def available_memory(root: Path = Path("/")) -> int:
    """The machine's memory in bytes, or less if a control group or Slurm sets a limit."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for group in _groups(root, "memory"):
        words = _words(group / "memory.max") + _words(group / "memory.limit_in_bytes")
        limits += [int(word) for word in words if word != "max"]
    per_core = _variable("SLURM_MEM_PER_CPU") * _variable("SLURM_CPUS_ON_NODE")
    if megabytes := _variable("SLURM_MEM_PER_NODE") or per_core:
        limits.append(megabytes * 2**20)
    return min(limits)


@functools.cache
def _quotas(root: Path) -> list[int]:
    quotas = []
    for group in _groups(root, "cpu"):
        names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        words = [word for name in names for word in _words(group / name)]
        if words and words[0] not in ("max", "-1"):
            quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return quotas


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """The process's cgroups (v1 or v2) and their parents, whose limits apply too."""
    mount = root / "sys/fs/cgroup"
    yield from (mount, mount / controller)  # A container sees its own group there.
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = PurePosixPath(name.lstrip("/"))
            base = mount / controller if controllers else mount
            yield from (base / group for group in (own, *own.parents))


def _words(path: Path) -> list[str]:
    return path.read_text().split() if os.access(path, os.R_OK) else []


def _variable(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdigit() else 0
