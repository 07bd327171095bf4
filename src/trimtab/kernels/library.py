"""Loads the compiled library, and gives it its threads. This needs no JAX."""

import ctypes
import functools
import importlib.resources
import itertools
import os
from typing import Any

from trimtab.limits import available_cores

FILE = importlib.resources.files("trimtab.kernels") / "libkernels.so"


@functools.cache
def library() -> Any:
    loaded = ctypes.CDLL(str(FILE))
    loaded.trimtab_instruction_set.restype = ctypes.c_char_p
    loaded.trimtab_choose_instruction_set.restype = ctypes.c_bool
    pointer = loaded.trimtab_new_mailbox.restype = ctypes.c_void_p
    loaded.trimtab_delete_mailbox.argtypes = loaded.trimtab_close.argtypes = [pointer]
    for function in (loaded.trimtab_post, loaded.trimtab_collect):
        function.argtypes, function.restype = [pointer, pointer, ctypes.c_size_t], ctypes.c_bool
    return loaded


def instruction_sets() -> list[str]:
    """The library's instruction sets that this processor supports. The library uses the first."""
    names = itertools.takewhile(bool, map(library().trimtab_instruction_set, itertools.count()))
    return [name.decode() for name in names]


def obstacle() -> str | None:
    """What keeps the kernels from running on this machine's CPU, as a sentence with the remedy."""
    if not FILE.is_file():
        return (
            "The native kernels were not built: install g++ or clang++ (on Windows, in WSL), and "
            "then Trimtab again, with pip's --no-cache-dir and --force-reinstall."
        )
    try:
        return None if instruction_sets() else "The native kernels need a processor with AVX2."
    except OSError as error:
        return f"The native kernels do not load, so install Trimtab again: {error}."


def slow_path_notice(kernels: str) -> str | None:
    """The notice for a run on a CPU that had to fall back to XLA, or None."""
    cause = kernels == "auto" and obstacle()
    return f"Training on XLA, which is slower. {cause}" if cause else None


def use_cores(spared: int = 0) -> None:
    """Give the kernels all but `spared` of the process's cores. This never changes a result.

    PJRT_NPROC is how JAX's users limit its threads.
    """
    cores = min(available_cores(), int(os.environ.get("PJRT_NPROC") or 2**16))
    library().trimtab_set_threads(max(1, cores - spared))
