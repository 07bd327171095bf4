"""The kernels under the learners."""

import functools
import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import trimtab
from tests.agents.test_update import KEY, random_batch, start, updated
from tests.helpers import assert_close, assert_same, box, stop_at, train
from tests.kernels.forcing import SETS
from tests.probes import Match, Sampled
from trimtab import DivergedError, UsageError
from trimtab.agents.off_policy.update import update
from trimtab.cli.main import main
from trimtab.kernels import library
from trimtab.runs import arrays
from trimtab.training.engine import checked


def record(folder):
    return json.loads((folder / "run.json").read_text())


@pytest.mark.parametrize(
    ("agent", "settings"),
    [("td3", {}), ("sac-v", dict(layer_norm=True, action_layer=1)), ("ddpg-paper", {})],
)
def test_updates_agree_on_both_paths(agent, settings):
    native, xla = (start(agent, True, kernels=k, **settings) for k in ("native", "xla"))
    first, second = updated(*native, times=4), updated(*xla, times=4)
    # Batch norm cancels the bias before it, whose gradient Adam then scales up from rounding.
    assert_close(first, second, atol=5e-3 if native[0].config.batch_norm else 2e-5)
    traced = [
        str(jax.make_jaxpr(functools.partial(update, model))(state, random_batch(), KEY))
        for model, state in (native, xla)
    ]
    assert ["dot_general" in text for text in traced] == [False, True]
    assert ["trimtab_" in text for text in traced] == [True, False]


@pytest.mark.parametrize(("agent", "env"), [("ppo", Match), ("trpo", "CartPole-v1")])
def test_on_policy_runs_agree_on_both_paths(agent, env):
    native, xla = (train(agent, env, 16, kernels=k).policy for k in ("native", "xla"))
    assert_close(native._weights, xla._weights, atol=1e-4)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_weight_behind_a_dead_unit_still_ends_the_run(value):
    model, state = start("td3", hidden=(64, 64), kernels="native")
    params = state.weights.critics[0].params
    params["dense0"]["bias"][:] = -100  # Every product with the next weights could be skipped.
    params["dense1"]["weight"][5, 7] = value
    with pytest.raises(DivergedError, match="critic_loss"):
        checked(1, updated(model, state))


def test_an_infinite_input_ends_the_run():
    model, state = start("td3", hidden=(64, 64), kernels="native")
    batch = random_batch()
    batch.observations["observation"][3, 1] = np.inf
    with pytest.raises(DivergedError):
        checked(1, jax.jit(functools.partial(update, model))(state, batch, KEY)[0])


def test_a_run_is_recorded_and_resumes_on_the_other_path(tmp_path):
    settings = dict(learning_starts=20, log_every=10, out=tmp_path)
    train("td3", "Pendulum-v1", 50, callback=stop_at(30), **settings)
    names = arrays.by_name(trimtab.load(tmp_path)._weights).keys()
    assert main(["resume", str(tmp_path), "--kernels", "xla", "--quiet"]) == 0
    first, (second,) = record(tmp_path), record(tmp_path)["resumes"]
    assert (first["kernels"], first["instruction_set"]) == ("native", SETS[0])
    assert (second["kernels"], second["instruction_set"], second["exact"]) == ("xla", None, True)
    whole = train("td3", "Pendulum-v1", 50, learning_starts=20).policy._weights
    assert arrays.by_name(whole).keys() == names
    assert_close(trimtab.load(tmp_path)._weights, whole, atol=1e-5)


def test_without_the_library_auto_says_so_and_native_is_refused(tmp_path, monkeypatch, capsys):
    old = train("td3", Match, 4, kernels="native", out=tmp_path / "old").policy
    monkeypatch.setattr(library, "FILE", tmp_path / "missing.so")
    train("td3", Match, 4, out=tmp_path / "new", progress=True)
    (line,) = (line for line in capsys.readouterr().err.splitlines() if "XLA" in line)
    assert "install g++" in line and record(tmp_path / "new")["kernels"] == "xla"
    with pytest.raises(UsageError, match=r"not built.*set kernels to auto"):
        train("td3", Match, 4, kernels="native", out=tmp_path / "refused")
    assert not (tmp_path / "refused").exists()
    assert trimtab.load(tmp_path / "old")([0.5, 0]) == pytest.approx(old([0.5, 0]), abs=1e-6)


def test_chunks_spare_a_core_while_collecting_and_threads_change_no_bit(monkeypatch):
    monkeypatch.delenv("PJRT_NPROC", raising=False)
    loaded, told, seen = library.library(), [], []
    real = loaded.trimtab_set_threads
    monkeypatch.setattr(loaded, "trimtab_set_threads", lambda n: told.append(n) or real(n))

    class Watching(Sampled):
        def step(self, action):
            seen.append(told[-1])
            return super().step(action)

    def learn(cores):
        monkeypatch.setattr(library, "available_cores", lambda: cores)
        settings = dict(chunk_updates=5, hidden=(128, 128), batch_size=64)
        return train("td3", lambda: Watching(box(3)), 30, **settings).policy._weights

    shared = learn(4)
    assert (seen, told[-1]) == ([4] * 5 + [3] * 25, 4)  # No update runs beside the first chunk.
    assert_same(shared, learn(1))


THREADS = """
import os, sys, time
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import jax, numpy as np, psutil
from trimtab.kernels import calls, dense
calls.is_native("native")
x = np.ones((256, 256), "f")
stack = dense.Stack((dense.Layer(),), "float32", 0)
jax.block_until_ready(dense.apply(stack, [dense.Operands([x], [[x, x[0]]])]))
threads = [psutil.Process(one.id) for one in psutil.Process().threads()]
helpers = [one for one in threads if one.name() == "trimtab-kernels"]
for _ in range(1000):  # Until they sleep, however busy the machine is.
    states = [one.status() for one in helpers]
    if "running" not in states:
        break
    time.sleep(0.01)
print(*states)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the threads' names")
@pytest.mark.parametrize("cores", [1, 2])
def test_there_is_a_thread_for_each_core_and_idle_ones_sleep(cores):
    variables = {name: value for name, value in os.environ.items() if name != "PJRT_NPROC"}
    command = [sys.executable, "-c", THREADS, str(cores)]
    printed = subprocess.run(command, env=variables, capture_output=True, text=True, check=True)
    assert printed.stdout.split() == ["sleeping"] * (min(cores, library.available_cores()) - 1)
