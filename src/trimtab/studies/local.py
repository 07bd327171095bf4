"""Runs units on this machine: one pinned process per core, or one process per GPU."""

import importlib.metadata
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from trimtab.cores import allowed_cores, available_cores
from trimtab.errors import UsageError, install_command
from trimtab.studies.process import Order, UnitProcess
from trimtab.studies.units import Message, Unit


class LocalRunner:
    def __init__(self, root: Path, jobs: int | None, cpus: int | None, gpus: float | None):
        self._root, self._jobs, self._cpus = root, jobs, cpus
        self._gpus = [] if gpus == 0 else find_gpus()
        if gpus and not self._gpus:
            raise UsageError(f"JAX finds no GPU here. It needs: {install_command('cuda')}")
        if cpus and cpus > available_cores():
            raise UsageError(f"cpus is {cpus}, and this process may use {available_cores()}.")
        self._per_gpu = max(1, int(1 / (gpus or 1)))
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
        process = UnitProcess(Order(unit, self._root, self._cores[slot]), variables)
        self._processes[slot] = process
        return process.messages()

    def stop(self) -> None:
        for process in list(self._processes.values()):
            process.stop()

    def close(self) -> None:
        for process in list(self._processes.values()):
            process.kill()


def _idlest(number: int) -> list[int]:
    """With a choice, keep off the cores to which another study or container is pinned."""
    cores = allowed_cores()
    if number < len(cores):
        loads = dict(enumerate(psutil.cpu_percent(0.1, percpu=True)))
        cores.sort(key=lambda core: loads.get(core, 0))
    return cores[:number]


def find_gpus() -> list[str]:
    """Their values for CUDA_VISIBLE_DEVICES. Another process asks JAX, if it has a plugin."""
    if os.environ.get("JAX_PLATFORMS") == "cpu":
        return []
    if not importlib.metadata.entry_points(group="jax_plugins"):
        return []
    code = "import jax; print(sum(device.platform == 'gpu' for device in jax.devices()))"
    variables = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    asked = subprocess.run([sys.executable, "-c", code], capture_output=True, env=variables)
    count = int(asked.stdout.split()[-1]) if asked.returncode == 0 else 0
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (visible.split(",") if visible else [str(index) for index in range(count)])[:count]
