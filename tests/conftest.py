import gc
import os
import signal
import tempfile

import pytest

# Before JAX is imported. Subprocesses inherit these.
_cache = tempfile.TemporaryDirectory(prefix="trimtab-tests-")
if "PYTEST_XDIST_WORKER" not in os.environ:  # The workers inherit it, and share it.
    os.environ["XDG_CACHE_HOME"] = _cache.name
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Its threads spin for a while in every new process.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
os.environ["PYTHONPATH"] = os.path.dirname(os.path.dirname(__file__))
if "PYTEST_XDIST_WORKER" in os.environ:
    # The quick suite runs side by side, and is mostly compilation of tiny programs.
    os.environ["PJRT_NPROC"] = "1"
    flags = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
    flags += " --xla_cpu_parallel_codegen_split_count=1"
    os.environ["XLA_FLAGS"] = flags
    os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
    gc.set_threshold(100_000, 20, 100)  # Tracing makes many objects, and collecting them is slow.

# A script's background job starts with SIGINT ignored, and the tests of Ctrl-C need to receive it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()


def pytest_unconfigure():
    _cache.cleanup()


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A small finished run on Pendulum. Copy its folder before changing it."""
    from tests.helpers import train

    out = tmp_path_factory.mktemp("finished") / "run"
    settings = dict(eval_every=100, eval_episodes=2, log_every=100, diagnostics_every=200)
    return train("sac", "Pendulum-v1", 400, out=out, normalize_observations=True, **settings)
