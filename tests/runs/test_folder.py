import json
import shutil
import struct
import subprocess
import sys

import pytest
from tensorboardX.proto.event_pb2 import Event

import trimtab
from tests.helpers import table, train
from tests.probes import Constant
from trimtab import UsageError


def test_the_record_and_the_curve(finished):
    record = json.loads((finished.path / "run.json").read_text())
    assert (record["format_version"], record["seed"], record["device"]) == (1, 0, "cpu")
    assert record["env"]["name"] == "Pendulum-v1" and record["settings"]["random_steps"] == 40
    assert {"trimtab", "jax", "gymnasium"} <= record["versions"].keys()
    rows = table(finished.path / "evaluations.csv", drop=())
    assert [(int(r["step"]), float(r["return"])) for r in rows] == [
        (e.step, e.mean) for e in finished.evaluations
    ]
    assert 0 < float(rows[0]["wall_time"]) < float(rows[-1]["wall_time"])


def test_tensorboard_events(finished):
    (path,) = (finished.path / "tensorboard").iterdir()
    content, logged = path.read_bytes(), {}
    while content:
        (size,) = struct.unpack("<Q", content[:8])
        event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
        logged |= {(value.tag, event.step): value.simple_value for value in event.summary.value}
    assert logged["eval/return", 400] == pytest.approx(finished.evaluations[-1].mean)
    wanted = (
        "learner/critic_loss",
        "learner/q",
        "learner/entropy",
        "learner/alpha",
        "train/return",
    )
    assert all(
        (tag, 400) in logged
        for tag in (*wanted, "time/steps_per_second", "diagnostics/policy_sigma")
    )


def test_a_run_is_replaced_only_on_request_and_only_by_one_that_can_start(finished, tmp_path):
    out = shutil.copytree(finished.path, tmp_path / "run")
    (out / "notes.txt").write_text("mine")
    with pytest.raises(UsageError, match="already holds a run"):
        train("td3", Constant, 60, out=out)
    with pytest.raises(UsageError, match="continuous"):
        train("td3", "CartPole-v1", 60, out=out, overwrite=True)
    assert trimtab.load(out, "best")
    train("td3", Constant, 60, out=out, overwrite=True)
    assert trimtab.load(out).step == 60 and not (out / "best.safetensors").exists()
    assert (out / "notes.txt").read_text() == "mine"


def test_a_run_has_one_writer(tmp_path):
    def intrude(event):
        with pytest.raises(UsageError, match="Another process"):
            trimtab.resume(tmp_path)
        with pytest.raises(UsageError, match="Another process"):
            train("td3", Constant, 60, out=tmp_path, overwrite=True)
        event.stop()

    assert train("td3", Constant, 60, out=tmp_path, callback=intrude).step < 60


def test_without_out_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert train("td3", "HalfCheetah-v5", 10).path is None and not list(tmp_path.iterdir())


def test_writing_events_leaves_pytorch_unimported_and_importable(tmp_path):
    (tmp_path / "torch.py").write_text("print('imported')")
    code = "import trimtab.runs.tensorboard; print('ready'); import torch"
    ran = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert ran.stdout.split() == ["ready", "imported"]
