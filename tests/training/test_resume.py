import errno
import functools
import json
import os
import shutil
import signal
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import trimtab
from benchmarks import kills
from tests.helpers import FAMILIES, assert_same_run, slow_among, stop_at, table, train
from tests.probes import Counter
from trimtab import StorageError, UsageError
from trimtab.runs import checkpoint

WATCHED = dict(eval_every=100, eval_episodes=1, log_every=10, checkpoint_every=70)
SHORT = {"max_episode_steps": 40}


def vector():
    return gym.vector.SyncVectorEnv([lambda: gym.make("InvertedPendulum-v5")] * 3)


CASES = {
    "noise and batch norm": ("ddpg-paper", "Pendulum-v1", dict(env_kwargs=SHORT, buffer_size=100)),
    "chunks": (
        "sprint",
        "Hopper-v5",
        dict(
            num_envs=3,
            chunk_updates=4,
            diagnostics_every=100,
            value_bias=True,
            value_bias_samples=3,
            gamma=0.5,
        ),
    ),
    "dm_control": (
        "td3",
        "dm_control/reacher-easy-v0",
        dict(env_kwargs={"task_kwargs": {"time_limit": 1}}),
    ),
    "Box2D": ("td3", "BipedalWalker-v3", dict(env_kwargs={"max_episode_steps": 50})),
    "pixels": (
        "td3",
        "Pendulum-v1",
        dict(
            env_kwargs={"max_episode_steps": 20},
            pixels=True,
            image_size=8,
            frame_stack=2,
            conv_filters=(2,),
        ),
    ),
    "declared replayable": ("td3", Counter, dict(replayable=True, normalize_observations=True)),
    "vector": ("td3", vector, {}),
    "inside a rollout, annealed": ("ppo", vector, dict(anneal=True, rollout_length=7)),
    "discrete, with momentum": ("acktr", "CartPole-v1", {}),
    "priorities that wrap, stale gradients": (
        "gorila",
        "CartPole-v1",
        dict(num_envs=3, chunk_updates=4, gradient_lag=3, prioritized=True, buffer_size=100),
    ),
    "priorities, continuous": ("td3", "Pendulum-v1", dict(env_kwargs=SHORT, prioritized=True)),
    "masks": ("sac", "tests.probes:Doors", dict(replayable=True, num_envs=2)),
    "a stale actor": ("ga3c", "CartPole-v1", dict(num_envs=2, rollout_length=7, acting_lag=3)),
    "stale gradients": ("a3c", "CartPole-v1", dict(num_envs=3, rollout_length=4, gradient_lag=2)),
    "Atari in replay": (
        "dqn-nature",
        "ALE/Breakout-v5",
        dict(conv_filters=(2, 2, 2), batch_size=4, env_kwargs={"max_episode_steps": 400}),
    ),
    "Atari": (
        "paac-nips",
        "ALE/Breakout-v5",
        dict(num_envs=1, num_workers=0, conv_filters=(2, 2), env_kwargs={"max_episode_steps": 400}),
    ),
}


def record(folder):
    return json.loads((folder / "run.json").read_text())


@pytest.mark.parametrize(
    "case",
    slow_among(
        CASES,
        "dm_control",
        "Box2D",
        "vector",
        "pixels",
        "priorities, continuous",
        "Atari in replay",
    ),
)
def test_a_resumed_run_is_identical(case, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "BLOCK_BYTES", 2_000)
    agent, env, settings = CASES[case]
    train(agent, env, 300, out=tmp_path / "whole", **WATCHED | settings)
    assert (
        train(
            agent, env, 300, out=tmp_path / "parts", callback=stop_at(130), **WATCHED | settings
        ).step
        < 150
    )
    (tmp_path / "parts").rename(tmp_path / "moved")
    trimtab.resume(tmp_path / "moved", callback=stop_at(230))
    assert trimtab.resume(tmp_path / "moved").step >= 300
    assert [one["exact"] for one in record(tmp_path / "moved")["resumes"]] == [True, True]
    assert_same_run(tmp_path / "whole", tmp_path / "moved")


@pytest.fixture(scope="module", params=["td3", "ppo"])
def pendulum(request):
    return functools.partial(train, request.param, "Pendulum-v1", 300, env_kwargs=SHORT, **WATCHED)


@pytest.fixture(scope="module")
def whole(pendulum, tmp_path_factory):
    return pendulum(out=tmp_path_factory.mktemp("whole")).path


OFF_POLICY_ONLY = pytest.mark.parametrize("pendulum", ["td3"], indirect=True)


@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_saves_first(pendulum, number, raised, whole, tmp_path):
    before = signal.getsignal(number)
    with pytest.raises(raised):
        pendulum(
            out=tmp_path, callback=lambda event: event.step == 120 and signal.raise_signal(number)
        )
    assert (record(tmp_path)["status"], trimtab.load(tmp_path).step) == ("interrupted", 120)
    assert signal.getsignal(number) is before
    trimtab.resume(tmp_path)
    assert_same_run(whole, tmp_path)


def test_an_evaluation_that_a_signal_cuts_short_is_made_up(pendulum, whole, tmp_path, monkeypatch):
    real = trimtab.training.loop.play
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            trimtab.training.loop,
            "play",
            lambda *a, **k: signal.raise_signal(signal.SIGINT) or real(*a, **k),
        )
        pendulum(out=tmp_path)
    assert record(tmp_path)["step"] == 100 and table(tmp_path / "evaluations.csv") == []
    trimtab.resume(tmp_path)
    assert_same_run(whole, tmp_path)


def test_a_run_that_crashed_before_its_first_checkpoint_starts_over(pendulum, whole, tmp_path):
    with pytest.raises(ZeroDivisionError):
        pendulum(out=tmp_path, callback=lambda event: 1 / 0)
    trimtab.resume(tmp_path)
    assert_same_run(whole, tmp_path)


@pytest.mark.parametrize(
    ("pendulum", "victim"),
    [("td3", "steps-"), ("td3", "state"), ("td3", "policy"), ("ppo", "state")],
    indirect=["pendulum"],
)
def test_a_full_disk_leaves_the_previous_checkpoint(pendulum, victim, whole, tmp_path, monkeypatch):
    real = Path.write_bytes

    def full(path, content):
        if victim not in path.name:
            return real(path, content)
        real(path, content[:100])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with (
        monkeypatch.context() as patch,
        pytest.raises(StorageError, match=f"{victim}.*No space left"),
    ):
        pendulum(
            out=tmp_path,
            callback=lambda event: event.step == 130 and patch.setattr(Path, "write_bytes", full),
        )
    assert trimtab.load(tmp_path).step >= 100 and not list(tmp_path.rglob("*partial*"))
    trimtab.resume(tmp_path)
    assert record(tmp_path)["resumes"][0]["step"] == 70
    assert_same_run(whole, tmp_path)


@pytest.mark.slow
@FAMILIES
def test_kill_9_at_random_moments(agent, tmp_path):
    flags = f"{agent} Pendulum-v1 --steps 1500 --hidden 8 --eval-every 300 --eval-episodes 1"
    flags += " --checkpoint-every 50 "
    flags += "--diagnostics-every 0" if agent == "td3" else "--rollout-length 64"
    assert kills.run(tmp_path, flags.split(), kills=3).kills == 3
    assert_same_run(tmp_path / "whole", tmp_path / "killed")


def test_an_unknown_environment_is_never_replayed(tmp_path, capsys):
    steps = []

    class Robot(Counter):
        def step(self, action):
            steps.append(self.t)
            return super().step(action)

    train(
        "td3",
        Robot,
        60,
        out=tmp_path,
        log_every=1,
        callback=lambda e: e.step > 30 and steps[-1] == 0 and e.stop(),
    )
    cut = len(steps)
    with pytest.raises(UsageError, match="no importable name"):
        trimtab.resume(tmp_path)
    trimtab.resume(tmp_path, env=Robot)
    assert len(steps) == 60 and steps[cut] == 0 and not record(tmp_path)["resumes"][0]["exact"]
    assert "cut short" in capsys.readouterr().err
    (block,) = (tmp_path / "checkpoint").glob("steps-*")
    stored, _ = trimtab.runs.arrays.read(block, checkpoint.BLOCK_FORMAT)
    assert (
        np.diff(stored["episodes"][cut - 1 : cut + 1, 0]) == 1 and not stored["terminated"][cut - 1]
    )


@pytest.mark.filterwarnings("ignore:.*replay still holds the old rewards")
def test_a_replay_that_goes_astray_is_recorded_as_inexact(pendulum, tmp_path):
    pendulum(out=tmp_path, callback=stop_at(130))
    trimtab.resume(tmp_path, env_kwargs={"g": 1.0, **SHORT})
    assert not record(tmp_path)["resumes"][0]["exact"]


@OFF_POLICY_ONLY
def test_an_extension_repeats_keeps_its_warm_up_and_grows_the_buffer(whole, tmp_path):
    for name in "ab":
        run = trimtab.resume(shutil.copytree(whole, tmp_path / name), steps="0.5k")
    assert_same_run(tmp_path / "a", tmp_path / "b")
    assert [one.step for one in run.evaluations] == [
        100,
        200,
        300,
        400,
        500,
    ] and run.config.random_steps == 30
    assert (
        checkpoint.Checkpoints(run.path / "checkpoint").load().metadata["rings"]["steps"]["rows"]
        == 501
    )
    assert trimtab.resume(run.path).evaluations == run.evaluations
    with pytest.raises(UsageError, match="already at step 500"):
        trimtab.resume(run.path, steps=400)


@OFF_POLICY_ONLY
def test_a_checkpoint_writes_only_new_blocks(pendulum, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "BLOCK_BYTES", 500)
    pendulum(out=tmp_path, callback=stop_at(250))
    before = {path.name for path in (tmp_path / "checkpoint").glob("steps-*")}
    trimtab.resume(tmp_path)
    after = {path.name for path in (tmp_path / "checkpoint").glob("steps-*")}
    assert len(before) > 10 and len(before - after) == 1


@pytest.mark.parametrize(
    ("file", "spoil", "message"),
    [
        (
            "checkpoint/state*",
            lambda path: path.write_bytes(path.read_bytes()[:-5]),
            "state.safetensors is damaged",
        ),
        ("checkpoint/state*", Path.unlink, "state.safetensors is missing"),
        ("checkpoint/steps*", Path.unlink, "no replay block file"),
        ("run.json", lambda path: path.write_text("{"), "run.json is damaged"),
        ("run.json", lambda path: path.write_text('{"format_version": 2}'), "newer Trimtab"),
    ],
)
@OFF_POLICY_ONLY
def test_a_damaged_run_is_refused_and_its_policy_still_opens(file, spoil, message, whole, tmp_path):
    copy = shutil.copytree(whole, tmp_path / "copy")
    spoil(next(copy.glob(file)))
    with pytest.raises(UsageError, match=message):
        trimtab.resume(copy, steps=400)
    assert trimtab.load(copy).step == 300


def test_an_episode_that_is_cut_inside_a_rollout_bootstraps(tmp_path):
    run = train("ppo", Counter, 60, out=tmp_path, log_every=1, callback=stop_at(17))
    before = checkpoint.Checkpoints(tmp_path / "checkpoint").load().named
    assert not before["learner/rollout/ended"][0, 0]
    trimtab.resume(tmp_path, callback=stop_at(18))
    after = checkpoint.Checkpoints(tmp_path / "checkpoint").load().named
    weights = run.policy._weights
    value = run.value(before["collector/observations/observation"][0])
    expected = value * float(run.policy._spec.model.reward_factor(weights))
    assert after["learner/rollout/ended"][0, 0]
    assert after["learner/rollout/bootstraps"][0, 0] == pytest.approx(expected, rel=1e-4)


def test_an_extension_never_trains_at_a_rate_of_zero(tmp_path):
    paces = []
    watch = dict(callback=lambda event: paces.append(event.metrics["learner/pace"]))
    train("ppo", "Pendulum-v1", 64, out=tmp_path, anneal=True, log_every=16, **watch)
    with pytest.warns(UserWarning, match="reach zero before step 128"):
        trimtab.resume(tmp_path, 128, **watch)
    assert paces == [1, 3 / 4, 2 / 4, 1 / 4, 4 / 8, 3 / 8, 2 / 8, 1 / 8]
    assert record(tmp_path)["settings"]["anneal_steps"] == 128
    with pytest.raises(UsageError, match="anneal_steps must be at least steps"):
        train("ppo", "Pendulum-v1", 64, anneal=True, anneal_steps=32)
