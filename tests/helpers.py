import csv
import ctypes.util
import sys

import jax
import numpy as np
import pytest

import trimtab
from tests.probes import box
from trimtab.config.fields import Default
from trimtab.envs.describe import describe
from trimtab.runs import arrays
from trimtab.runs.checkpoint import BLOCK_FORMAT, Checkpoints

FAMILIES = pytest.mark.parametrize("agent", ["td3", "ppo"])
SMALL = dict(hidden=(16, 16), batch_size=32, eval_every=0, progress=False)
SMALL_BY_FAMILY = {
    "off-policy": dict(diagnostics_every=0),
    "on-policy": dict(rollout_length=Default(16), epochs=2),
}
# Enough to learn a probe environment in a second or two.
FAST = dict(hidden=(32, 32), batch_size=64, actor_lr=3e-3, critic_lr=3e-3, tau=0.1, gamma=0.9)
FAST_ON_POLICY = dict(actor_lr=1e-2, gamma=0.9, num_envs=8, rollout_length=8, anneal=True)

untrained_on_purpose = pytest.mark.filterwarnings("ignore:This run will learn nothing")
needs_opengl = pytest.mark.skipif(
    sys.platform == "linux" and not any(map(ctypes.util.find_library, ("EGL", "OSMesa"))),
    reason="no off-screen OpenGL",
)


def slow_among(cases, *slow):
    """Parameters, of which the named ones are left to `make test-slow`."""
    return [pytest.param(case, marks=[pytest.mark.slow] * (case in slow)) for case in cases]


def train(agent, env, steps, **settings):
    small = SMALL | SMALL_BY_FAMILY[trimtab.preset(agent).family]
    return trimtab.train(agent, env, steps, **small | settings)


def learn(agent, env, steps, **settings):
    """Train with the family's fast settings."""
    fast = FAST if trimtab.preset(agent).family == "off-policy" else FAST_ON_POLICY
    return train(agent, env, steps, **fast | settings)


def spaces_of(observations, actions=None, agent="td3", **settings):
    config = trimtab.preset(agent).replace(**settings)
    return describe("test", observations, box(1) if actions is None else actions, config)


def assert_same(first, second):
    """Two pytrees are equal bit for bit."""
    first, second = arrays.by_name(first), arrays.by_name(second)
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)


def assert_close(first, second, atol=1e-6):
    for a, b in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True):
        np.testing.assert_allclose(a, b, atol=atol, rtol=1e-5)


def table(path, drop=("wall_time",)):
    with open(path, newline="") as file:
        return [{k: v for k, v in row.items() if k not in drop} for row in csv.DictReader(file)]


def everything(folder):
    """All that a run has learned and measured, apart from times."""
    named, metadata = Checkpoints(folder / "checkpoint").load()
    for name, ring in metadata["rings"].items():
        for block, file in ring["blocks"].items():
            named[f"{name}{block}"] = arrays.read(folder / "checkpoint" / file, BLOCK_FORMAT)[0]
    files = {path.name: path.read_bytes() for path in folder.glob("[!.]*.safetensors")}
    return named, files, {path.name: table(path) for path in folder.glob("*.csv")}


def assert_same_run(first, second):
    (named, *rest), (other_named, *other_rest) = everything(first), everything(second)
    assert_same(named, other_named)
    assert rest == other_rest


def stop_at(step):
    return lambda event: event.step >= step and event.stop()


def contents(folder):
    """Every file that is not hidden, by its name within the folder."""
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    shown = (name for name in files if not any(part[0] == "." for part in name.parts))
    return {name.as_posix(): (folder / name).read_bytes() for name in shown}
