import contextlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.helpers import assert_same_run
from tests.studies.running import SMALL, checkpointed, record, start, wait_until
from trimtab.cli.main import main
from trimtab.runs.folder import RunFolder
from trimtab.studies import transfer

ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && "$@"', "sh"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def family(process):
    try:
        return [root := psutil.Process(process.pid), *root.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def kill(process):
    for member in family(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


def is_isolated():
    return [name for name, link in psutil.net_if_stats().items() if link.isup] == ["lo"]


def run_isolated(test):
    """Run a test again, in a network namespace that has nothing but loopback."""
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("no network namespaces")
    command = [*ISOLATED, sys.executable, "-m", "pytest", "-q", "-m", "slow", test.nodeid]
    assert subprocess.run(command, cwd=test.config.rootpath).returncode == 0


@contextlib.contextmanager
def cluster():
    """Two nodes of one CPU on loopback. Ray's socket paths need a short folder."""
    with contextlib.ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        # Without this file a head node asks the clouds' metadata addresses where it is.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = os.environ | {
            "HOME": home,
            "TMPDIR": home,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "PYTHONUNBUFFERED": "1",
        }
        port = free_port()
        head = f"--head --port={port} --include-dashboard=false --disable-usage-stats"
        nodes = []
        # Ray lets a node join only with that switch on, and then swaps 127.0.0.1 for the address
        # of the default route. It leaves other loopback addresses alone.
        roles = {"0": f"{head} --node-ip-address=127.0.0.2"}
        roles["1"] = f"--address=127.0.0.2:{port} --node-ip-address=127.0.0.3"
        for switch, role in roles.items():
            words = f"start --block {role} --num-cpus=1 --num-gpus=0 "
            words += "--object-store-memory=200000000"
            node = subprocess.Popen(
                [Path(sys.executable).with_name("ray"), *words.split()],
                env=variables | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": switch},
                stdout=subprocess.PIPE,
                text=True,
            )
            stack.callback(node.stdout.close)
            stack.callback(kill, node)
            assert any("Ray runtime started" in line for line in node.stdout)
            nodes.append(node)
        yield f"127.0.0.2:{port}", nodes, variables


@pytest.mark.slow
def test_a_run_whose_node_dies_goes_on_from_its_last_checkpoint(request, tmp_path):
    if not is_isolated():
        return run_isolated(request.node)
    here, there = tmp_path / "here", tmp_path / "there"
    words = f"train td3 Pendulum-v1 --seeds 2 --steps 6k {SMALL} --checkpoint-every 500 --out "
    with cluster() as (address, nodes, variables):
        driver = start(f"{words}{there} --ray {address}", env=variables)
        try:
            wait_until(checkpointed(there, [0, 1]), driver)
            driver.terminate()
            assert driver.wait(60) == 128 + signal.SIGTERM
            reached = [record(there / f"seed-{seed}")["checkpoint_step"] for seed in (0, 1)]
            driver = start(f"{words}{there} --ray {address}", env=variables)
            wait_until(checkpointed(there, [0, 1], after=max(reached)), driver)
            kill(nodes[1])
            assert driver.wait(400) == 0
        finally:
            kill(driver)
    resumes = record(there / "seed-0")["resumes"] + record(there / "seed-1")["resumes"]
    *restarts, retry = sorted(resume["step"] for resume in resumes)
    assert restarts == sorted(reached) and retry > max(reached)
    assert start(words + str(here)).wait() == 0
    for seed in ("seed-0", "seed-1"):
        assert_same_run(here / seed, there / seed)


@pytest.mark.slow
def test_workers_on_ray_give_local_results_and_outlive_a_node(request, tmp_path):
    if not is_isolated():
        return run_isolated(request.node)
    here, there = tmp_path / "here", tmp_path / "there"
    words = f"train td3 Pendulum-v1 --steps 3k {SMALL} --checkpoint-every 300 --eval-every 1500 "
    words += "--num-envs 5 --num-workers 4 --updates-per-step 0.1 --out "
    with cluster() as (address, nodes, variables):
        driver = start(f"{words}{there} --ray {address}", env=variables)
        try:
            wait_until(lambda: record(there).get("checkpoint_step"), driver)
            kill(nodes[1])
            assert driver.wait(200) == 0
        finally:
            kill(driver)
    losses = record(there)["lost_workers"]
    assert len({one["worker"] for one in losses if one["replayed"]}) == 2  # That node's half.
    assert not sum(one["cut_short"] for one in losses)
    assert start(words + str(here)).wait() == 0
    assert_same_run(here, there)


@pytest.mark.slow
def test_waiting_for_a_node_has_a_limit(request, tmp_path):
    if not is_isolated():
        return run_isolated(request.node)
    words = (
        f"train td3 Pendulum-v1 --seeds 3 --cpus 2 --jobs 1 --worker-timeout 0.5 --out {tmp_path}"
    )
    with cluster() as (address, _, variables):
        driver = start(f"{words} --ray {address}", env=variables, stderr=subprocess.PIPE, text=True)
        said = driver.communicate(timeout=120)[1]
    assert driver.returncode == 1 and said.count("seed 2: No node of the cluster had room for 5 s")


@pytest.mark.parametrize("address", ["local", "127.0.0.1:{port}"])
def test_without_a_cluster_none_is_started(address, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    words = f"train td3 Pendulum-v1 --seeds 2 --ray {address.format(port=free_port())} --out"
    assert main([*words.split(), str(tmp_path / "out")]) == 2
    assert "cluster" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_only_changed_files_travel_and_replaced_blocks_go(tmp_path):
    node, driver = RunFolder(tmp_path / "node"), RunFolder(tmp_path / "driver")
    node.checkpoint.mkdir(parents=True)
    node.write_record({"agent": "td3"})
    for name in ("steps-0-1", "steps-1-1"):
        (node.checkpoint / f"{name}.safetensors").write_text(name)
    transfer.apply(transfer.whole(node.path), driver)
    changes = transfer.Changes(node.path)
    (node.checkpoint / "steps-1-1.safetensors").unlink()
    (node.checkpoint / "steps-1-2.safetensors").write_text("newer")
    update = changes.collect()
    assert list(update.changed) == ["checkpoint/steps-1-2.safetensors"]
    transfer.apply(update, driver)
    assert transfer.whole(driver.path).changed == transfer.whole(node.path).changed
