"""Messages name the cause."""

import os
import subprocess
import sys

import gymnasium as gym
import jax.numpy as jnp
import pytest

import trimtab
from tests.helpers import box, spaces_of, train
from tests.probes import Constant
from trimtab import EnvError, UsageError
from trimtab.cli.main import main

LONG = "x" * 300


@pytest.mark.parametrize("nest", [lambda old: old, lambda old: gym.spaces.Tuple([box(1)])])
def test_a_space_of_the_old_gym(nest):
    old = type("Box", (), {"__module__": "gym.spaces.box"})()
    with pytest.raises(UsageError, match=r"its Box is from the old gym package. Use gymnasium"):
        spaces_of(nest(old), old)


def test_spaces_that_print_alike_are_told_apart():
    five, seven = (spaces_of(gym.spaces.Discrete(n)) for n in (5, 7))
    assert five.mismatch(seven).endswith("numbers of values of 'observation': (7,), not (5,)")
    one, many = (
        spaces_of(box(1), s, "ppo")
        for s in (gym.spaces.MultiDiscrete([2]), box(1, low=0, dtype=int))
    )
    assert "as a Box, and should" in one.mismatch(many)


class NoOptions(Constant):
    def reset(self, seed=None):
        return super().reset(seed=seed)


class Chatty(Constant):
    def step(self, action):
        return *super().step(action)[:4], "all is well"


class ChattyReset(Constant):
    def reset(self, **options):
        return super().reset(**options)[0], "ready"


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda: gym.wrappers.TimeLimit(NoOptions(), 5), EnvError, "must accept seed and options"),
        (lambda: gym.vector.SyncVectorEnv([NoOptions]), EnvError, "must accept seed and options"),
        (Chatty, EnvError, "at step 1: info must be a dict, not 'all is well'"),
        (ChattyReset, EnvError, "info must be a dict, not 'ready'"),
        (lambda: gym.wrappers.ClipAction(Constant()), UsageError, "in ClipAction.* remove that"),
    ],
)
def test_a_faulty_environment(make, kind, message):
    with pytest.raises(kind, match=message):
        train("ppo", make, 16)


def test_init_from_with_other_networks():
    def network(role, outputs):
        return trimtab.Network(
            lambda key, inputs: (jnp.ones((1, outputs)), {}),
            lambda params, state, inputs, training: (inputs.vector @ params, state),
        )

    built_in = train("ppo", Constant, 16).policy
    with pytest.raises(UsageError, match=r"built-in networks, .* not fit a custom network"):
        train("ppo", Constant, 16, init_from=built_in, network=network)


def test_the_cut_off_warning_advises_no_setting_that_is_set(finished):
    with pytest.warns(UserWarning, match=r"cut off\. For whole episodes, raise max_steps\.$"):
        trimtab.evaluate(finished, episodes=1, max_steps=3)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train td3 Pendulum-v1 --learning-rate 1", "Did you mean '--actor-lr' or '--critic-lr'?"),
        ("train td3 Pendulum-v1 --total_timesteps 1", "Did you mean '--steps'?"),
        ("train td3 FetchReach-v4", "name it as gymnasium_robotics:FetchReach-v4"),
        *(
            (words.format(LONG), "has 30")
            for words in (
                "train td3 Pendulum-v1 --out {}",
                "train td3 Pendulum-v1 --seeds 2 --out new/{}",
                "train td3 Pendulum-v1 --config {}",
                "train td3 Pendulum-v1 --seeds 2 --init-from {}",
                "resume {}",
                "eval {}",
                "export {} policy.onnx",
                "study {}",
                "compare {}",
                "report runs --out {}.html",
            )
        ),
    ],
    ids=lambda text: text[:50],
)
def test_a_mistake_in_a_command(command, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_another_librarys_name_for_a_setting():
    with pytest.raises(UsageError, match=r"Did you mean 'entropy_weight'\?"):
        trimtab.preset("ppo").replace(ent_coef=0.1)


@pytest.mark.parametrize("words", ["agents", "--help"])
def test_a_closed_pipe_is_no_error(words):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "trimtab", words]
    ran = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (ran.returncode, ran.stderr) == (0, b"")
