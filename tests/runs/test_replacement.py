"""We destroy only what we wrote, and only once its replacement has started."""

import contextlib
import json
import os
import shutil
import signal
from pathlib import Path

import filelock
import jax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trimtab
from tests.helpers import assert_same_run, contents, stop_at, train
from tests.probes import Constant, Faulty
from trimtab import UsageError, backend
from trimtab.runs import ownership, replacement
from trimtab.runs.folder import RunFolder

THEIRS = [
    "checkpoint/my_model.pt",
    "checkpoint/best_at_600.safetensors",
    "checkpoint/steps-0-1.safetensors.bak",
    "checkpoint/old/steps-0-1.safetensors",
    "tensorboard/exp1/events.out.tfevents.1.trimtab",
    "tensorboard/events.out.tfevents.1.host",
    "policy.onnx",
    "failure.json",
    "output.log",
]


def plant(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    return lambda: all((folder / name).read_text() == name for name in names)


@pytest.fixture
def old(finished, tmp_path):
    return shutil.copytree(finished.path, tmp_path / "run")


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    out = tmp_path_factory.mktemp("new")
    return train("td3", Constant, 60, out=out, log_every=10, replayable=True).path


def test_a_users_files_are_no_run_and_outlive_training_overwriting_and_resuming(new, tmp_path):
    intact = plant(tmp_path, THEIRS)
    settings = dict(out=tmp_path, log_every=10, replayable=True)
    train("td3", Constant, 60, seed=1, **settings)
    train("td3", Constant, 60, overwrite=True, callback=stop_at(30), **settings)
    (tmp_path / "best.safetensors").write_bytes(theirs := bytes(8) + b'{"weight": {}}')
    trimtab.resume(tmp_path)
    assert intact() and (tmp_path / "best.safetensors").read_bytes() == theirs
    (tmp_path / "best.safetensors").unlink()
    assert_same_run(new, tmp_path)
    assert not (tmp_path / ".replacement").exists()


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    "name", ["run.json", "evaluations.csv", "policy.safetensors", "checkpoint", "tensorboard"]
)
def test_a_users_file_under_one_of_our_names_is_refused(name, overwrite, tmp_path):
    intact = plant(tmp_path, [name])
    with pytest.raises(UsageError, match=f"{name} is not Trimtab's"):
        train("td3", Constant, 60, out=tmp_path, overwrite=overwrite)
    assert intact()


def test_a_damaged_run_is_still_ours(old):
    (old / "run.json").write_text("{")
    (old / "best.safetensors").write_bytes(b"")
    assert set(ownership.written(RunFolder(old))) == {old / name for name in contents(old)}


def test_an_update_that_cannot_fit_is_refused_and_the_old_run_stays(old, monkeypatch):
    before = contents(old)
    monkeypatch.setattr(backend, "available_memory", lambda: 32 * 10**9)
    with pytest.raises(UsageError, match=r"needs 49.2 GB.*Lower batch_size or hidden"):
        train("td3", Constant, 600, out=old, overwrite=True, batch_size=10**6, hidden=[4096])
    assert contents(old) == before


def test_running_out_of_memory_anyway_is_a_short_refusal():
    with pytest.raises(UsageError, match="does not fit into memory"), backend.within_memory():
        jax.numpy.zeros((2**25, 2**25)).block_until_ready()


def test_the_old_run_stays_until_the_new_one_has_learned(old):
    before = contents(old)
    again = dict(out=old, overwrite=True, log_every=10, learning_starts=25)

    def interrupt_at(step):
        return lambda event: event.step == step and signal.raise_signal(signal.SIGINT)

    with pytest.raises(ZeroDivisionError):
        train("td3", lambda: Faulty("raise", at=22), 60, checkpoint_every=10, **again)
    with pytest.raises(KeyboardInterrupt):
        train("td3", Constant, 60, callback=interrupt_at(20), **again)
    assert contents(old) == before
    with pytest.raises(KeyboardInterrupt):
        train("td3", Constant, 60, callback=interrupt_at(30), **again)
    assert trimtab.load(old).step == 30 and trimtab.resume(old).step == 60


def test_a_linked_checkpoint_folder_stays_linked(old, new, tmp_path):
    (old / "checkpoint").rename(tmp_path / "scratch")
    (old / "checkpoint").symlink_to(tmp_path / "scratch")
    train("td3", Constant, 60, out=old, overwrite=True, log_every=10, replayable=True)
    assert (old / "checkpoint").is_symlink()
    assert_same_run(new, old)


class Killed(BaseException):
    pass


@contextlib.contextmanager
def killed_at(count):
    """From that change to the file system on, none happens, as after `kill -9`."""
    left = iter(range(count))

    def mortal(function):
        def call(*arguments, **options):
            if next(left, None) is None:
                raise Killed
            return function(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
        for name in ("unlink", "replace", "rmdir"):
            patch.setattr(os, name, mortal(getattr(os, name)))
        patch.setattr(Path, "write_bytes", mortal(Path.write_bytes))
        yield


@settings(derandomize=True, max_examples=80, deadline=None, database=None)
@given(kills=st.lists(st.integers(0, 55), max_size=3), names=st.sets(st.sampled_from(THEIRS)))
def test_a_kill_anywhere_leaves_one_whole_run_and_all_of_the_users_files(
    finished, new, tmp_path_factory, kills, names
):
    folder = RunFolder(shutil.copytree(finished.path, tmp_path_factory.mktemp("kill") / "run"))
    intact = plant(folder.path, names)
    shutil.copytree(new, folder.staged().path)

    def ours(path):
        others = {*names, folder.committed.name}
        return {name: data for name, data in contents(path).items() if name not in others}

    either = ours(finished.path), ours(new)
    for attempt, count in enumerate(kills):
        with killed_at(count):
            (replacement.settle if attempt else replacement.commit)(folder)
        assert ours(folder.readable().path) in either and intact()
    seen = ours(folder.readable().path)
    with replacement.claimed(folder):
        assert ours(folder.path) == seen and intact() and not folder.staged().path.exists()


def test_every_command_takes_a_folder_that_was_killed_half_replaced(old, new):
    folder = RunFolder(old)
    shutil.copytree(new, folder.staged().path)
    for count in range(50):
        with killed_at(count):
            replacement.commit(folder)
        if not folder.policy.exists():
            break
    assert not folder.policy.exists() and json.loads(folder.record.read_text())["agent"] == "sac"
    assert trimtab.load(old).step == 60
    with pytest.raises(UsageError, match=r"1 run\(s\) have no evaluations"):
        trimtab.compare(old)
    with pytest.raises(UsageError, match="already holds a run"):
        train("td3", Constant, 60, out=old)
    assert trimtab.resume(old).step == 60
    assert_same_run(new, old)


def test_a_lock_that_outlived_its_process_is_named_with_the_remedy(old, monkeypatch):
    monkeypatch.setattr(filelock, "FileLock", filelock.SoftFileLock)
    (old / ".lock").write_text("4242\nanother-node\n")
    with pytest.raises(UsageError, match=r"without flock, delete .*run/\.lock"):
        trimtab.resume(old)
    (old / ".lock").unlink()
    assert trimtab.resume(old).step == 400
