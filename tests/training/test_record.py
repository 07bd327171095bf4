"""What is recorded is what ran."""

import collections
import enum
import json
import subprocess
import sys

import gymnasium as gym
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trimtab
from tests.helpers import box, spaces_of, stop_at, train
from tests.probes import Constant, Gambler, Picky
from tests.studies.running import record
from trimtab import UsageError
from trimtab.agents.off_policy.model import Model
from trimtab.agents.policy import PolicySpec
from trimtab.envs import arguments
from trimtab.envs.source import resolve

SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)
KEYS = SCALARS | st.sampled_from(["$tuple", "$dict", "1", 1])
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.dictionaries(KEYS, inner, max_size=3)
    ),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.dictionaries(st.sampled_from(["a", "b", "$tuple"]), VALUES))
def test_arguments_round_trip(kwargs):
    stored = json.loads(json.dumps(arguments.stored(kwargs)))
    assert repr(arguments.restored(stored)) == repr(kwargs)


@pytest.mark.parametrize(
    "value",
    [
        enum.IntEnum("Level", "easy").easy,
        collections.namedtuple("Point", "x y")(1, 2),
        collections.defaultdict(int),
        np.ones(2),
        {(1, 2): 3},
        {1, 2},
    ],
)
def test_what_would_not_come_back_is_not_recorded(value):
    assert not resolve(Picky, {"goal": [value]}).record()["importable"]


def test_arguments_are_recorded_as_given_and_not_as_the_environment_left_them():
    source = resolve(Picky, {"goal": (goal := [1, 2])})
    goal.pop()
    assert source.record()["kwargs"] == {"goal": [1, 2]}


@pytest.fixture
def picky(tmp_path):
    kwargs = {"goal": (1, 2), "bonus": {1: 5}}
    watched = dict(eval_every=20, eval_episodes=1, callback=stop_at(20))
    return train("td3", Picky, 40, out=tmp_path, env_kwargs=kwargs, replayable=True, **watched)


@pytest.mark.parametrize("env", [None, Picky, "tests.probes:Picky"])
def test_a_run_comes_back_on_the_same_task(picky, env):
    assert trimtab.evaluate(picky.path, episodes=1).mean == 30
    assert [one.mean for one in trimtab.resume(picky, env=env).evaluations] == [30, 30]
    (resumed,) = record(picky.path)["resumes"]
    assert resumed["exact"] and resumed["before"] == {}


def test_arguments_that_are_dropped_are_named(picky):
    with pytest.warns(UserWarning, match=r"recorded with \{'bonus': \{1: 5\}\}, and now gets no"):
        assert trimtab.evaluate(picky, env_kwargs={"goal": (1, 2)}, episodes=1).mean == 5
    with pytest.warns(UserWarning, match="'goal'.*'bonus'"):
        trimtab.evaluate(picky, Picky, episodes=1)


def test_a_resume_on_another_task_keeps_the_old_one_on_record(picky):
    old = record(picky.path)["env"]
    with pytest.warns(UserWarning, match="replay still holds the old rewards"):
        trimtab.resume(picky, 60, env_kwargs={"goal": None, "bonus": None})
    now = record(picky.path)
    assert now["env"]["kwargs"] == {"goal": None, "bonus": None} and not now["resumes"][0]["exact"]
    assert now["resumes"][0]["before"] == {"steps": 40, "env": old}


def scaled_rewards():
    return gym.wrappers.NormalizeReward(Constant())


def scaled_observations():
    return gym.wrappers.NormalizeObservation(Constant())


@pytest.mark.filterwarnings("ignore::trimtab.errors.TrimtabWarning")
@pytest.mark.parametrize(
    ("env", "exact"),
    [(Constant, True), (scaled_rewards, False), (scaled_observations, False), (Gambler, False)],
)
def test_a_resume_is_exact_only_if_nothing_carries_over_between_episodes(env, exact, tmp_path):
    train("ppo", env, 40, out=tmp_path, replayable=True, log_every=20, callback=stop_at(20))
    trimtab.resume(tmp_path)
    assert record(tmp_path)["resumes"][0]["exact"] is exact


TASKS = """
import gymnasium
gymnasium.register("Mine-v0", "tests.probes:Gambler", kwargs={"reward": 3})
"""
SCRIPT = """
import my_tasks, trimtab
settings = dict(hidden=[4], rollout_length=16, epochs=1, eval_episodes=1)
study = {"agents": ["ppo"], "envs": ["Mine-v0"], "seeds": 2, "steps": 16, "settings": settings}
assert not trimtab.study(study, progress=False).failed
"""


def test_the_module_that_registers_an_id_reaches_workers_and_later_commands(tmp_path):
    (tmp_path / "my_tasks.py").write_text(TASKS)
    here = dict(cwd=tmp_path, capture_output=True, text=True, check=True)
    trained = subprocess.run([sys.executable, "-c", SCRIPT], **here)
    assert trained.stderr.count("Warning: Mine-v0 draws from the global generator") == 1
    words = ["eval", "runs/study/ppo/Mine-v0/seed-0", "--episodes", "1"]
    played = subprocess.run([sys.executable, "-m", "trimtab", *words], **here)
    assert "Return 15.0" in played.stdout and "'Mine-v0' from 'my_tasks'" in played.stderr


def test_bfloat16_is_for_training_and_a_policy_acts_in_float32():
    config = trimtab.preset("td3").replace(precision="bfloat16", hidden=(4,), kernels="xla")
    spaces = spaces_of(box(1))
    policy = PolicySpec(config, spaces, None, {})

    def rounds(model):
        return "bf16" in str(
            jax.make_jaxpr(model.action)(
                model.policy_weights(policy.compiled.template), spaces.zeros(1)
            )
        )

    assert rounds(Model(config, spaces)) and not rounds(policy.model)
    (help,) = (field.metadata["help"] for field in config._settings() if field.name == "precision")
    assert "training's matrix products" in help and "saved policies stay float32" in help


def test_a_run_stands_for_its_policy_and_its_folder(picky):
    tuned = train("td3", Picky, 10, init_from=picky)
    again = train("td3", Picky, 10, init_from=tuned, out=picky.path / "again")
    assert record(again.path)["init_from"] == "<Policy of td3 at step 10>"
    with pytest.raises(UsageError, match="no folder, since it was trained without `out`"):
        trimtab.resume(tuned)
