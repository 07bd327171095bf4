import psutil
import pytest

import trimtab
from trimtab import limits
from trimtab.envs.opening import fit_workers
from trimtab.envs.source import resolve
from trimtab.studies.cluster import task_variables

V1 = "7:cpu,cpuacct:/slurm/job/step\n4:memory:/slurm/job/step\n"
V2 = "0::/slurm/job/step\n"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def make(files, variables):
        for name, text in files.items():
            path = tmp_path / ("proc/self/cgroup" if name == "self" else f"sys/fs/cgroup/{name}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        for name in ("SLURM_CPUS_ON_NODE", "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"):
            monkeypatch.delenv(name, raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return tmp_path

    monkeypatch.setattr(limits, "allowed_cores", lambda: list(range(8)))
    return make


@pytest.mark.parametrize(
    ("files", "variables", "expected"),
    [
        ({}, {}, 8),
        ({"cpu.max": "max 100000\n"}, {}, 8),
        ({"cpu.max": "250000 100000\n"}, {}, 3),
        ({"cpu.max": "1600000 100000\n"}, {}, 8),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, {}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, {}, 1),
        ({"self": V2, "slurm/job/cpu.max": "200000 100000\n"}, {}, 2),
        ({}, {"SLURM_CPUS_ON_NODE": "4"}, 4),
    ],
)
def test_a_quota_caps_the_cores(files, variables, expected, machine):
    assert limits.available_cores(machine(files, variables)) == expected


@pytest.mark.parametrize(
    ("files", "variables", "expected"),
    [
        ({"memory.max": "max\n"}, {}, psutil.virtual_memory().total),
        ({"memory.max": "1000\n"}, {}, 1000),
        ({"memory/memory.limit_in_bytes": "2000\n"}, {}, 2000),
        ({"self": V1, "memory/slurm/job/memory.limit_in_bytes": "3000\n"}, {}, 3000),
        ({"self": V2, "slurm/job/step/memory.max": "max", "slurm/memory.max": "4000"}, {}, 4000),
        ({}, {"SLURM_MEM_PER_NODE": "5"}, 5 * 2**20),
        ({}, {"SLURM_MEM_PER_CPU": "3", "SLURM_CPUS_ON_NODE": "2"}, 6 * 2**20),
    ],
)
def test_every_memory_limit_counts(files, variables, expected, machine):
    assert limits.available_memory(machine(files, variables)) == expected


@pytest.mark.parametrize(("cpus", "workers"), [(1, 0), (2, 2)])
def test_a_ray_task_stays_within_its_request(cpus, workers, machine, monkeypatch):
    monkeypatch.setattr(limits, "_quotas", lambda root: [])
    machine({}, task_variables({"CPU": cpus, "GPU": 0}))
    assert fit_workers(trimtab.preset("paac-nips"), resolve("ALE/Pong-v5")).num_workers == workers
