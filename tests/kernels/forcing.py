"""Forces the paths that the kernels would otherwise choose."""

import contextlib

from trimtab.kernels import calls, library

assert calls.is_native("native")  # The tests need the library to have been built.
SETS = library.instruction_sets()
SKIPPING = BY_DENSITY, NEVER, ALWAYS = range(3)  # As in kernels/multiply.h.


@contextlib.contextmanager
def forced(instructions=SETS[0], skipping=BY_DENSITY, threads=1):
    """Results must be read inside, since JAX may compute them late."""
    loaded = library.library()
    assert loaded.trimtab_choose_instruction_set(instructions.encode())
    loaded.trimtab_set_skipping(skipping)
    loaded.trimtab_set_threads(threads)
    try:
        yield
    finally:
        loaded.trimtab_choose_instruction_set(SETS[0].encode())
        loaded.trimtab_set_skipping(BY_DENSITY)
        calls.is_native("native")
