"""Runs units on this machine: one pinned process per core, or one process per GPU."""

from collections.abc import Iterator
from pathlib import Path

import psutil

from trimtab.errors import UsageError, install_command
from trimtab.gpus import find_gpus, old_driver_notice, share_variables
from trimtab.limits import allowed_cores, available_cores
from trimtab.studies.process import Order, UnitProcess
from trimtab.studies.units import Message, Unit


class LocalRunner:
    def __init__(self, root: Path, jobs: int | None, cpus: int | None, gpus: float | None):
        self._root, self._jobs, self._cpus = root, jobs, cpus
        self._gpus = [] if gpus == 0 else find_gpus()
        if gpus and not self._gpus:
            lacking = f"JAX finds no GPU here. It needs: {install_command('cuda')}"
            raise UsageError(old_driver_notice() or lacking)
        if cpus and cpus > available_cores():
            raise UsageError(f"cpus is {cpus}, and this process may use {available_cores()}.")
        self._share, self._per_gpu = gpus, max(1, int(1 / (gpus or 1)))
        self.on_gpu = bool(self._gpus)
        self._processes: dict[int, UnitProcess] = {}

    def open(self, grouped: bool) -> int:
        """The number of slots. A run's cores never depend on how many runs are left, since their
        number can change the last bits of a sum."""
        available = available_cores()
        slots = len(self._gpus) * self._per_gpu
        size = self._cpus or (max(1, available // (slots or 1)) if slots or grouped else 1)
        slots = self._jobs or slots or available // size
        cores = _idlest(min(available, slots * size))
        self._cores = [
            tuple(cores[(slot * size + i) % len(cores)] for i in range(size))
            for slot in range(slots)
        ]
        return slots

    def run(self, unit: Unit, slot: int) -> Iterator[Message]:
        variables = {"JAX_PLATFORMS": "cpu"}
        if self._gpus:
            variables = {"CUDA_VISIBLE_DEVICES": self._gpus[slot % len(self._gpus)]}
            variables |= share_variables(self._share)
        order = Order(unit, self._root, self._cores[slot])
        if not (slot in self._processes and self._processes[slot].accepts(order)):
            self._processes[slot] = UnitProcess(order, variables)
        return self._processes[slot].messages()

    def stop(self) -> None:
        for process in list(self._processes.values()):
            process.stop()

    def close(self) -> None:
        for process in list(self._processes.values()):
            process.kill()


def _idlest(number: int) -> list[int]:
    """The least busy cores, to avoid those to which another study or container is pinned."""
    cores = allowed_cores()
    if number < len(cores):
        loads = dict(enumerate(psutil.cpu_percent(0.1, percpu=True)))
        cores.sort(key=lambda core: loads.get(core, 0))
    return cores[:number]
