"""A signal always counts."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
import time

import pytest

import trimtab
from benchmarks import signals as benchmark
from tests.helpers import train
from tests.probes import Constant, Faulty
from tests.studies.running import record, start, wait_until
from trimtab import EnvError, signals
from trimtab.runs.checkpoint import Checkpoints

EACH = pytest.mark.parametrize(
    ("number", "raised", "code"),
    [
        (signal.SIGINT, KeyboardInterrupt, ()),
        (signal.SIGTERM, SystemExit, (143,)),
        (signal.SIGHUP, SystemExit, (129,)),
    ],
)


@pytest.fixture(autouse=True)
def not_under_nohup():
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, before)


@EACH
def test_a_signal_that_is_swallowed_still_counts(number, raised, code):
    before = signal.getsignal(number)
    with pytest.raises(raised) as stop, signals.listening(), contextlib.suppress(BaseException):
        signal.raise_signal(number)
    assert stop.value.args == code and signal.getsignal(number) is before
    with signals.listening() as listener:
        assert not listener.signalled


def test_a_signal_during_an_import_comes_just_after_it(tmp_path, monkeypatch):
    (tmp_path / "fragile.py").write_text("import signal\nsignal.raise_signal(2)\nwhole = True")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(KeyboardInterrupt), signals.listening():
        import fragile  # noqa: F401

        time.sleep(60)
        monkeypatch.setattr(sys.modules["fragile"], "whole", False)
    assert sys.modules.pop("fragile").whole


def test_a_signal_in_a_finaliser_is_raised_again():
    class Dropped:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)
            time.sleep(0.001)

    slept = False
    with pytest.raises(KeyboardInterrupt), signals.listening():
        Dropped()
        time.sleep(60)
        slept = True
    assert not slept


def test_a_signal_before_the_first_write_touches_nothing(tmp_path):
    def make():
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        return Constant()

    with pytest.raises(KeyboardInterrupt):
        train("td3", make, 60, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


@EACH
def test_a_signal_during_the_last_save_is_raised_after_it(
    number, raised, code, tmp_path, monkeypatch
):
    real = Checkpoints.save
    monkeypatch.setattr(Checkpoints, "save", lambda *a: signal.raise_signal(number) or real(*a))
    with pytest.raises(raised) as stop:
        train("ppo", Constant, 32, out=tmp_path)
    assert stop.value.args == code
    assert (record(tmp_path)["status"], record(tmp_path)["checkpoint_step"]) == ("finished", 32)


def test_an_environments_own_handler_runs_and_the_run_is_still_saved(tmp_path):
    stops = []

    def make():
        signal.signal(
            signal.SIGTERM, lambda number, frame: stops.append(number) or sys.exit(number)
        )
        return Constant()

    terminate = lambda event: signal.raise_signal(signal.SIGTERM)  # noqa: E731
    with pytest.raises(SystemExit) as stop:
        train("ppo", make, 320, out=tmp_path, log_every=32, callback=terminate)
    assert stop.value.args == (143,) and stops == [signal.SIGTERM]
    assert (record(tmp_path)["status"], record(tmp_path)["checkpoint_step"]) == ("interrupted", 32)


@pytest.mark.parametrize("handler", [lambda *_: None, lambda *_: sys.exit(15)])
def test_a_signal_that_a_librarys_handler_got_still_counts(handler):
    with pytest.raises(SystemExit) as stop, signals.listening() as listener:
        signal.signal(signal.SIGTERM, handler)
        signal.raise_signal(signal.SIGTERM)
        while not listener._heard:
            time.sleep(0.001)
        listener.reclaim()
    assert stop.value.args == (143,)


def test_a_hang_up_stays_ignored_under_nohup(tmp_path):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    hang_up = lambda event: signal.raise_signal(signal.SIGHUP)  # noqa: E731
    assert train("ppo", Constant, 32, out=tmp_path, callback=hang_up).step == 32


def test_a_terminal_that_closes_leaves_a_saved_run(tmp_path):
    ours, theirs = pty.openpty()
    words = f"train ppo CartPole-v1 --hidden 4 --rollout-length 16 --epochs 1 --out {tmp_path}"
    process = start(words, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    wait_until(lambda: b"steps/s" in os.read(ours, 4096), process)
    os.close(ours)
    time.sleep(0.6)  # Long enough for the bar to be drawn into the void.
    process.send_signal(signal.SIGHUP)
    assert process.wait() == 129
    assert record(tmp_path)["status"] == "interrupted" and record(tmp_path)["checkpoint_step"] > 0


HANGS = """
import ctypes, time
from trimtab import signals
with signals.listening() as listener:
    listener.waiting_for = "the robot"
    print("hanging", flush=True)
    {}
"""
IN_C = (
    "m = ctypes.create_string_buffer(64); [ctypes.CDLL(None).pthread_mutex_lock(m) for _ in 'ab']"
)


@pytest.mark.parametrize("hang", ["time.sleep(600)", IN_C], ids=["in Python", "in C"])
def test_a_hang_is_named_and_a_second_sigterm_ends_it(hang):
    pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    with subprocess.Popen([sys.executable, "-c", HANGS.format(hang)], **pipes) as process:
        assert process.stdout.readline() == "hanging\n"
        time.sleep(0.2)
        process.terminate()
        time.sleep(0.02)
        process.terminate()  # As `timeout` sends it.
        said = process.stderr.readline()
        assert said.startswith("Waiting for the robot; now in") and "Another SIGTERM" in said
        assert process.poll() is None
        process.terminate()
        assert process.wait(30) == 143


@pytest.mark.slow
@pytest.mark.parametrize("more", ["", "--seeds 1"])
def test_a_command_whose_environment_hangs_ends_at_the_second_sigterm(more, tmp_path):
    kwargs = json.dumps({"fault": "hang"}, separators=",:")
    words = f"train td3 tests.probes:Faulty --env-kwargs {kwargs} --hidden 4 --quiet {more} --out "
    with (
        (tmp_path / "stdout.log").open("w") as log,
        start(f"{words}{tmp_path}/run", stdout=log, stderr=subprocess.PIPE, text=True) as process,
    ):
        # A seed of a study prints to its own output.log.
        wait_until(
            lambda: any("hanging" in p.read_text() for p in tmp_path.rglob("*.log")), process
        )
        time.sleep(0.2)
        process.terminate()
        assert process.stderr.readline().startswith("Waiting for ")
        process.terminate()
        assert process.wait(30) == 143


@pytest.mark.parametrize(
    ("env", "when"),
    [(lambda: Faulty("exit"), "at step 3"), (lambda: sys.exit(0), "while it was made")],
)
def test_an_environment_that_exits_is_a_failure(env, when):
    with pytest.raises(EnvError, match=rf"{when}: it called sys.exit\(0\)"):
        train("ppo", env, 32)


def test_a_module_that_exits_as_it_is_imported_is_a_failure(tmp_path, monkeypatch):
    (tmp_path / "quitter.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(EnvError, match="quitter, while its module was imported"):
        trimtab.train("td3", "quitter:make")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:os.fork")  # The child only resets its signals before its exec.
def test_signals_at_seeded_moments(tmp_path):
    assert [trial for trial in benchmark.run(tmp_path, 12, seed=1) if trial.fault] == []
