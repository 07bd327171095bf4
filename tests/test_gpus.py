"""What is decided about GPUs without one."""

import json
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

import trimtab
from tests.helpers import box, spaces_of
from trimtab import backend, gpus
from trimtab.agents.off_policy.model import Model
from trimtab.studies import grouping, local
from trimtab.studies.cluster import task_variables
from trimtab.studies.jobs import Job
from trimtab.studies.units import Unit

DRIVER = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  {}.104.05  Sat Aug 19 01:15:15 UTC 2023\n"


@pytest.mark.parametrize(
    ("driver", "plugins", "ending"),
    [
        (535, ["xla_cuda13"], 'and run pip install "trimtab[cuda12]".'),
        (470, ["xla_cuda13"], "CUDA 13 needs 580. Update it."),
        (470, ["xla_cuda12"], "CUDA 12 needs 525. Update it."),
        (535, ["xla_cuda12"], None),
        (580, ["xla_cuda13"], None),
        (470, [], None),
    ],
)
def test_a_driver_that_is_too_old_is_named(driver, plugins, ending, tmp_path, monkeypatch):
    (tmp_path / "version").write_text(DRIVER.format(driver))
    monkeypatch.setattr(gpus, "_plugins", lambda: plugins)
    notice = gpus.old_driver_notice(tmp_path / "version")
    assert notice.endswith(ending) if ending else notice is None


def test_a_share_of_a_gpu_is_a_share_of_its_memory(monkeypatch):
    monkeypatch.setattr(local, "find_gpus", lambda: ["0"])
    monkeypatch.setattr(local, "UnitProcess", lambda order, variables: pytest.fail(repr(variables)))
    runner = local.LocalRunner(None, None, None, 0.25)
    runner.open(grouped=False)
    with pytest.raises(pytest.fail.Exception, match=r"'XLA_PYTHON_CLIENT_MEM_FRACTION': '0.2250'"):
        runner.run(None, 0)
    assert task_variables({"CPU": 1, "GPU": 0.5})["XLA_PYTHON_CLIENT_MEM_FRACTION"] == "0.4500"
    monkeypatch.setenv("XLA_CLIENT_MEM_FRACTION", "0.1")
    assert gpus.share_variables(0.25) == {}


@pytest.mark.parametrize(
    ("device", "host", "sizes"), [(80, 128, [16]), (10, 128, [6, 6, 4]), (80, 3.2, [8, 8])]
)
def test_a_default_group_shrinks_to_fit(device, host, sizes, monkeypatch):
    """Each seed's replay has 100,000 frames of 64×64×3 and 5,000 final ones: 1.29 GB."""
    monkeypatch.setattr(backend, "device_name", lambda: "gpu: any")
    monkeypatch.setattr(backend, "device_memory", lambda: device * 10**9)
    monkeypatch.setattr(grouping, "available_memory", lambda: host * 10**9)
    config = trimtab.preset("td3").replace(pixels=True)
    jobs = tuple(Job(f"seed-{n}", config, "tests.probes:Light", n, 100_000) for n in range(16))
    units = grouping._within_memory(Unit(jobs, tuple(range(16)), may_split=True))
    assert [len(unit.jobs) for unit in units] == sizes
    assert [seed for unit in units for seed in unit.seed_group] == list(range(16))
    assert len(grouping._within_memory(Unit(jobs, tuple(range(16))))) == 1


def test_the_cpu_is_added_to_platforms_that_lack_it():
    code = "import jax, json, trimtab.backend; print(json.dumps(jax.config.jax_platforms))"
    variables = os.environ | {"JAX_PLATFORMS": "cuda"}
    assert (
        json.loads(subprocess.check_output([sys.executable, "-c", code], env=variables))
        == "cuda,cpu"
    )


def test_a_users_network_and_its_gradient_ask_for_full_float32():
    def network(role, outputs):
        return trimtab.Network(
            lambda key, inputs: (jnp.ones((1, outputs)), {}),
            lambda params, state, inputs, training: (inputs.vector @ params, state),
        )

    spaces = spaces_of(box(1))
    model = Model(trimtab.preset("td3"), spaces, network)
    actor = model.policy_weights(model.init(jax.random.key(0)))
    gradient = jax.grad(lambda actor: model.action(actor, spaces.zeros(2)).sum())
    program = str(jax.make_jaxpr(gradient)(actor))
    assert program.count("dot_general") == program.count("HIGHEST, Precision.HIGHEST") >= 2
