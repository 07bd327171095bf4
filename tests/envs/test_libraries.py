import contextlib
import functools
import multiprocessing
import subprocess
import sys

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers.vector import DictInfoToList

import trimtab
from tests.helpers import FAMILIES, assert_same, train
from tests.probes import Counter, Faulty
from trimtab import EnvError
from trimtab.envs.episodes import mean_infos
from trimtab.envs.opening import open_envs
from trimtab.envs.source import resolve
from trimtab.training.collector import Collector


@contextlib.contextmanager
def collecting(env, size=3, seed=0, kwargs=None, agent="td3", **settings):
    config = trimtab.preset(agent).replace(**settings)
    with contextlib.closing(open_envs(resolve(env, kwargs), config, size, seed)) as envs:
        collector = Collector(envs, seed, replayable=False)
        collector.reset()
        yield collector


def collect(collector, steps):
    actions = np.zeros((collector.size, collector.envs.traits.spaces.action.size), np.float32)
    return [collector.advance(actions) for _ in range(steps)]


def sync(mode):
    return SyncVectorEnv([Counter] * 3, autoreset_mode=mode, copy=False)


def in_processes(mode, **options):
    return AsyncVectorEnv([Counter] * 3, autoreset_mode=mode, context="spawn", **options)


VECTORS = {
    **{f"sync {mode.value}": functools.partial(sync, mode) for mode in AutoresetMode},
    # A wrapper stands for the user's own class: we cannot seed its episodes, so it autoresets.
    **{f"own {mode.value}": lambda mode=mode: VectorWrapper(sync(mode)) for mode in AutoresetMode},
    **{f"listed {m.value}": lambda m=m: DictInfoToList(sync(m)) for m in AutoresetMode},
    "async same step": lambda: in_processes(AutoresetMode.SAME_STEP),
    "async next step": lambda: in_processes(AutoresetMode.NEXT_STEP),
    "async, no shared memory": lambda: in_processes(AutoresetMode.NEXT_STEP, shared_memory=False),
}


@pytest.mark.parametrize("kind", VECTORS)
def test_no_transition_joins_two_episodes_and_no_ignored_action_counts(kind):
    with collecting(VECTORS[kind]) as collector:
        rows = collect(collector, 40)
    assert collector.step == sum(row.valid.sum() for row in rows)
    assert (collector.step < 120) == (
        kind in ("own NextStep", "listed NextStep", "async, no shared memory")
    )
    for env in range(3):
        expected_t = 0
        for row in (row for row in rows if row.valid[env]):
            tag, t = row.observations["observation"][env]
            assert t == expected_t and row.rewards[env] == t + 1
            assert row.next_observations["observation"][env].tolist() == [tag, t + 1]
            last = t + 1 == 2 + tag % 4
            assert (row.ended[env], row.terminated[env]) == (last, last and tag % 2 == 1)
            expected_t = 0 if last else t + 1
    for episode in collector.finished:
        usual, _ = mean_infos([episode])
        assert usual == {"t": (episode.length + 1) / 2, "is_success": episode.length % 2}


@pytest.mark.parametrize("kind", ["own NextStep", "own SameStep", "own Disabled"])
@FAMILIES
def test_training_and_evaluating_on_a_vector_environment(agent, kind):
    run = train(
        agent, VECTORS[kind], 90, eval_every=45, eval_episodes=7, normalize_observations=True
    )
    assert run.config.num_envs == 3 and 90 <= run.step < 93
    last = run.evaluations[-1]
    assert len(last.returns) == 7 and list(last.returns) == [n * (n + 1) / 2 for n in last.lengths]


def test_workers_and_vector_environments_give_the_same_transitions_as_a_loop():
    def transitions(env, **settings):
        with collecting(env, **settings) as collector:
            return collect(collector, 20)

    assert_same(transitions(Counter), transitions(Counter, num_workers=2))
    assert_same(transitions(Counter), transitions(VECTORS["sync SameStep"]))


@pytest.mark.parametrize("width", [1_000, 300_000])
def test_a_worker_gives_the_same_observations_whether_or_not_they_fit_its_shared_memory(width):
    def wide():
        space = gym.spaces.Box(-np.inf, np.inf, (width,))
        widen = lambda seen: np.arange(width, dtype=np.float32) + seen.sum()  # noqa: E731
        return gym.wrappers.TransformObservation(Counter(), widen, space)

    def transitions(**settings):
        with collecting(wide, size=1, **settings) as collector:
            return collect(collector, 3)

    assert_same(transitions(num_workers=1), transitions())


def test_runs_share_no_environment_seeds():
    seeds = []

    class Spy(Counter):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    for seed in (0, 1):
        with collecting(Spy, size=4, seed=seed) as collector:
            collect(collector, 50)
    assert len(set(seeds)) == len(seeds) > 100 and all(type(seed) is int for seed in seeds)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", r"(?s)probes.py.*ZeroDivisionError: the gripper jammed"),
        ("die", "died with exit code 7"),
        ("hang", "no answer in 2 s"),
        ("nan observation", "at step 3: the observation holds NaN"),
    ],
)
def test_a_failing_worker_is_reported_and_leaves_no_process(fault, message):
    options = dict(size=1, kwargs={"fault": fault}, num_workers=1, worker_timeout=2)
    with pytest.raises(EnvError, match=message), collecting(Faulty, **options) as collector:
        collect(collector, 5)
    assert not multiprocessing.active_children()


def test_a_hung_worker_ends_when_its_parent_is_killed():
    script = (
        "from tests.envs.test_libraries import *\n"
        "with collecting(Faulty, 1, kwargs={'fault': 'hang'}, num_workers=1) as c: collect(c, 5)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"hanging\n"
        assert psutil.Process(parent.pid).children()
        parent.kill()
        parent.communicate(timeout=30)  # The pipe closes only once the worker has ended too.


def test_dm_control():
    run = train("td3", "dm_control/cartpole-swingup-v0", 60, eval_every=60, eval_episodes=1)
    assert run.evaluations[-1].lengths == (1000,)
    assert run.policy({"velocity": [0, 0], "position": [0, 1, 0]}).dtype == np.float64


def test_envpool():
    kwargs = {"max_episode_steps": 9}
    runs = [
        train(
            "td3",
            "envpool/Pendulum-v1",
            60,
            num_envs=2,
            env_kwargs=kwargs,
            eval_every=60,
            seed=seed,
        )
        for seed in (0, 0, 1)
    ]
    first, same, other = (run.evaluations[-1] for run in runs)
    assert first.lengths == (9,) * 10 and first.returns == same.returns != other.returns


def test_envpool_keeps_a_termination_on_the_last_allowed_step():
    def first_end(limit):
        kwargs = {"max_episode_steps": limit}
        with collecting("envpool/InvertedPendulum-v4", size=1, kwargs=kwargs) as collector:
            rows = collect(collector, 200)
        return next((t + 1, row.terminated[0]) for t, row in enumerate(rows) if row.ended[0])

    falls, terminated = first_end(1_000)
    assert (
        terminated
        and first_end(falls) == (falls, True)
        and first_end(falls - 1) == (falls - 1, False)
    )


def test_a_users_own_pool():
    import envpool

    make = functools.partial(
        envpool.make, "Pendulum-v1", env_type="gymnasium", num_envs=2, max_episode_steps=4
    )
    with collecting(make) as collector:
        rows = collect(collector, 12)
    assert [t for t, row in enumerate(rows) if row.ended.all()] == [
        3,
        7,
        11,
    ] and collector.step == 24


def test_a_registered_id_after_a_colon(tmp_path, monkeypatch):
    (tmp_path / "registers.py").write_text(
        "import gymnasium\ngymnasium.register('Mine-v0', 'tests.probes:Match')"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert resolve("registers:Mine-v0").spec is gym.registry.pop("Mine-v0")
