"""The real clients run only where there is no network but loopback, and with no telemetry."""

import json
import socket
import sys

import pytest

import trimtab
from tests.helpers import stop_at, train
from tests.probes import Constant, Counter
from tests.studies.running import SMALL, record
from tests.studies.test_cluster import free_port, is_isolated, run_isolated
from trimtab.cli.main import main
from trimtab.errors import TrimtabWarning
from trimtab.tracking import feed

# Their own imports warn.
real_client = pytest.mark.filterwarnings(
    "ignore::Warning:(mlflow|wandb|sqlalchemy|alembic|pydantic)"
)


@pytest.fixture
def local(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "HOME": tmp_path}
    variables |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_DIR": tmp_path}
    variables |= {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db"}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    return tmp_path


def stopped_and_resumed(folder, tracker):
    settings = dict(log_every=20, eval_every=40, callback=stop_at(40), track=tracker)
    train("td3", Counter, 80, out=folder, **settings)
    return trimtab.resume(folder, env=Counter, actor_lr=0.5, progress=False)


@pytest.mark.slow
@real_client
def test_mlflow_has_one_entry_for_a_resumed_run_and_one_for_each_seed(request, local):
    if not is_isolated():
        return run_isolated(request.node)
    words = f"train td3 Pendulum-v1 --steps 50 --seeds 2 {SMALL} --track mlflow --out seeds"
    assert main(words.split()) == 0
    run = stopped_and_resumed(local / "run", "mlflow")
    import mlflow

    client = mlflow.MlflowClient()
    entry, *seeds = client.search_runs([client.get_experiment_by_name("trimtab").experiment_id])
    assert sorted(one.data.params["seed"] for one in seeds) == ["0", "1"]
    assert {one.info.status for one in (entry, *seeds)} == {"FINISHED"}
    assert entry.data.params["actor_lr"] == "0.0003"
    assert entry.data.tags["resumed_with.actor_lr"] == "0.5"
    history = client.get_metric_history(entry.info.run_id, "eval/return")
    assert {one.step: one.value for one in history} == {e.step: e.mean for e in run.evaluations}
    assert "eval/info/t.max" in entry.data.metrics
    assert (
        trimtab.load(client.download_artifacts(entry.info.run_id, "policy.safetensors")).step == 80
    )


@pytest.mark.slow
@real_client
def test_wandb_offline_has_one_id_for_a_resumed_run(request, local):
    if not is_isolated():
        return run_isolated(request.node)
    stopped_and_resumed(local / "run", "wandb")
    parts = sorted((local / "wandb").glob("offline-run-*"))
    assert {part.name.rpartition("-")[2] for part in parts} == {
        record(local / "run")["tracking"]["id"]
    }
    assert [trimtab.load(part / "files/policy.safetensors").step for part in parts] == [40, 80]
    assert json.loads((parts[1] / "files/run.json").read_text())["status"] == "finished"
    for part in parts:
        logged = next(part.glob("*.wandb")).read_bytes()
        assert b"eval/return" in logged and b"actor_lr" in logged


@pytest.mark.slow
@pytest.mark.parametrize("tracker", ["mlflow", "wandb"])
@pytest.mark.parametrize("server", ["refusing", "silent"])
def test_a_tracker_that_is_down_never_stops_training(tracker, server, request, local, monkeypatch):
    if not is_isolated():
        return run_isolated(request.node)
    monkeypatch.setattr(feed, "END_SECONDS", 10)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1] if server == "silent" else free_port()
        for name in ("MLFLOW_TRACKING_URI", "WANDB_BASE_URL"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{port}")
        monkeypatch.setenv("WANDB_MODE", "online")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        with pytest.warns(TrimtabWarning) as said:
            train("td3", Constant, 2000, out="run", log_every=1, track=tracker)
    assert record(local / "run")["status"] == "finished"
    assert f"{tracker} did not get all of this run" in str(said[-1].message)


def test_a_client_that_crashes_never_stops_training(tmp_path, monkeypatch):
    (tmp_path / "wandb.py").write_text("import os; os.abort()")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.warns(TrimtabWarning, match="wandb did not get all"):
        assert train("td3", Constant, 40, log_every=1, track="wandb").step == 40


def test_an_unknown_or_missing_tracker_is_refused_before_training(tmp_path, monkeypatch):
    with pytest.raises(trimtab.UsageError, match="track must be one of mlflow, wandb"):
        trimtab.study("td3-table", tmp_path, track="comet")
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(trimtab.UsageError, match=r"trimtab\[mlflow\]"):
        train("td3", Constant, 40, out=tmp_path, track=["mlflow"])
    assert not list(tmp_path.iterdir())
