"""What can be known about this machine's GPUs without starting JAX in this process."""

import importlib.metadata
import os
import re
import subprocess
import sys
from pathlib import Path

from trimtab.errors import install_command

_OLDEST_DRIVER = {12: 525, 13: 580}  # By CUDA version, as JAX's installation guide gives them.
_FRACTIONS = ("XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION")
_USABLE = 0.9  # Each process also needs a CUDA context, which XLA does not count.


def find_gpus() -> list[str]:
    """The GPUs, as values for CUDA_VISIBLE_DEVICES. If JAX has a plugin, a subprocess asks it."""
    if not _plugins():
        return []
    code = "import jax; print(sum(device.platform == 'gpu' for device in jax.devices()))"
    variables = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    asked = subprocess.run([sys.executable, "-c", code], capture_output=True, env=variables)
    count = int(asked.stdout.split()[-1]) if asked.returncode == 0 else 0
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (visible.split(",") if visible else [str(index) for index in range(count)])[:count]


def _plugins() -> list[str]:
    if os.environ.get("JAX_PLATFORMS") == "cpu":
        return []
    return [plugin.name for plugin in importlib.metadata.entry_points(group="jax_plugins")]


def old_driver_notice(version: Path = Path("/proc/driver/nvidia/version")) -> str | None:
    """Why JAX falls back to the CPU, if NVIDIA's driver is older than its CUDA needs."""
    found = re.search(r" (\d{3})\.\d+", version.read_text()) if version.exists() else None
    installed = [cuda for cuda in _OLDEST_DRIVER if found and f"xla_cuda{cuda}" in _plugins()]
    if not found or not installed or (driver := int(found[1])) >= _OLDEST_DRIVER[installed[0]]:
        return None
    swap = (
        f", or uninstall jax-cuda13-plugin and jax-cuda13-pjrt and run {install_command('cuda12')}"
    )
    return (
        f"The GPU is not used: its driver is version {driver}, and CUDA {installed[0]} needs "
        f"{_OLDEST_DRIVER[installed[0]]}. Update it{swap if driver >= _OLDEST_DRIVER[12] else ''}."
    )


def share_variables(share: float | None) -> dict[str, str]:
    """Variables that cap a process at its share of GPU memory, unless the user has set a cap."""
    if not share or share == 1 or any(name in os.environ for name in _FRACTIONS):
        return {}
    return {_FRACTIONS[0]: f"{_USABLE * share:.4f}"}
