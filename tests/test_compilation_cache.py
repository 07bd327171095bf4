"""We leave the user's process alone."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import trimtab
from trimtab import compilation_cache


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "trimtab"


def compile_one(factor):
    def scaled(x):
        return factor * x

    return jax.jit(scaled)(np.float32(2))


def test_the_users_programs_stay_out_of_our_cache(finished, cache):
    before = dict(jax.config.values)
    with compilation_cache.in_use():
        compile_one(3)
    (ours,) = cache.glob("*-cache")
    trimtab.load(finished.path)([0, 1, 0])
    compile_one(4)
    assert list(cache.glob("*-cache")) == [ours] and jax.config.values == before


@pytest.mark.parametrize("own", ["PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "COMPILATION_CACHE_DIR"])
def test_the_users_settings_hold(own, tmp_path):
    code = "import jax\nfrom trimtab.compilation_cache import in_use\n"
    code += f"with in_use(): print(jax.config.jax_{own.lower()})"
    variables = os.environ | {f"JAX_{own}": "1.0"}
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=variables, cwd=tmp_path)
        == b"1.0\n"
    )


@pytest.mark.filterwarnings("error")
def test_an_entry_that_was_cut_off_heals(cache):
    with compilation_cache.in_use():
        compile_one(5)
    (entry,) = cache.glob("*-cache")
    entry.write_bytes(entry.read_bytes()[:100])
    for _ in range(2):  # JAX's warning about it would be an error here.
        with compilation_cache.in_use():
            assert compile_one(5) == 10
        assert entry.stat().st_size > 100


def test_the_entries_used_longest_ago_go_first(cache, monkeypatch):
    monkeypatch.setattr(compilation_cache, "MAX_BYTES", 250)
    cache.mkdir()
    (cache / "checked").touch()
    for name, times in {
        "a-cache": (1, 1),
        "b-cache": (9, 2),
        "c-cache": (3, 3),
        "x": (0, 0),
    }.items():
        (cache / name).write_bytes(bytes(100))
        os.utime(cache / name, times)
    compilation_cache.tidy(cache)
    assert sorted(path.name for path in cache.iterdir()) == ["b-cache", "c-cache", "checked", "x"]
