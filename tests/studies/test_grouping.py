import contextlib
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import trimtab
from tests.helpers import assert_close, assert_same, box, slow_among, spaces_of, train
from tests.probes import Match
from tests.studies.running import record
from trimtab.agents.compiled import compile_agent
from trimtab.agents.policy import PolicySpec
from trimtab.cli.main import main
from trimtab.envs.opening import open_envs
from trimtab.envs.source import resolve
from trimtab.packing import pack
from trimtab.replay import ring
from trimtab.runs.arrays import nest, under
from trimtab.runs.checkpoint import Checkpoints
from trimtab.training.collector import Collector
from trimtab.training.engine import Engine
from trimtab.training.group import Group, Lane
from trimtab.training.loop import advance

SETTINGS = {
    "td3": dict(learning_starts=30, random_steps=34, diagnostics_every=0),
    "sprint": dict(learning_starts=8, random_steps=8, num_envs=2, chunk_updates=1),
    "ppo": dict(rollout_length=16, epochs=2),
    "trpo": dict(rollout_length=32, epochs=2),
}


@pytest.mark.parametrize("agent", slow_among(SETTINGS, "sprint", "ppo", "trpo"))
def test_seeds_in_one_program_match_single_runs_and_resume_alone(agent, tmp_path):
    settings = SETTINGS[agent] | dict(batch_size=32, eval_every=0)
    words = f"train {agent} Pendulum-v1 --steps 40 --seed 3 --seeds 2 --vmap 2 --hidden 16 16"
    flags = [f"--{name}={value}" for name, value in settings.items()]
    assert main([*words.split(), *flags, "--out", str(tmp_path)]) == 0
    for seed in (3, 4):
        alone = train(agent, "Pendulum-v1", 40, seed=seed, **settings).policy
        assert_close(trimtab.load(tmp_path / f"seed-{seed}")._weights, alone._weights, atol=1e-5)
        assert record(tmp_path / f"seed-{seed}")["seed_group"] == [3, 4]
    assert trimtab.resume(tmp_path / "seed-4", 48, progress=False).step == 48
    assert record(tmp_path / "seed-4")["resumes"][0]["seed_group"] is None


@pytest.mark.slow
def test_a_study_takes_goals_demonstrations_and_history_in_one_program(tmp_path):
    env = "tests.probes:StoppingSlider"
    trimtab.record(
        lambda seen: seen["desired_goal"] - seen["achieved_goal"], env, out=tmp_path / "a b"
    )
    settings = dict(demonstrations=str(tmp_path / "a b"), hindsight=True, history=2, batch_size=8)
    settings |= dict(
        critic_only="observation", learning_starts=20, eval_every=0, diagnostics_every=0
    )
    flags = [f"--{name}={value}" for name, value in settings.items()]
    words = f"train td3 {env} --steps 40 --seeds 2 --vmap 2 --hidden 16 16"
    assert main([*words.split(), *flags, "--out", str(tmp_path / "runs")]) == 0
    alone = train("td3", env, 40, seed=1, **settings).policy
    assert_close(trimtab.load(tmp_path / "runs/seed-1")._weights, alone._weights, atol=1e-5)


def test_the_delayed_update_is_still_a_branch_under_vmap():
    config, spaces = trimtab.preset("td3").replace(hidden=(4,), batch_size=2), spaces_of(box(1))
    compiled = compile_agent(config, spaces, None)
    one = (
        jax.eval_shape(pack, compiled.template),
        jax.eval_shape(lambda: ring.init(spaces, 1, 4, 2)),
        np.zeros(compiled.messages.learn_size, np.uint8),
    )
    *state, inputs = jax.tree.map(lambda x: jax.ShapeDtypeStruct((2, *x.shape), x.dtype), one)
    traced = compiled.learn(1, in_group=True).trace(*state, np.zeros(2, np.int32), inputs)
    assert " cond[" in str(traced.jaxpr)


def test_a_buffer_that_grows_in_one_seed_grows_in_all_and_keeps_its_contents():
    spaces, group = spaces_of(box(1)), Group((0, 1), (0, 1))
    small = ring.init(spaces, 1, 4, 2)
    finals = {name: x.at[0].set(8).at[1].set(7) for name, x in small.finals.items()}
    small = small._replace(finals=finals, episode=np.int32([5]))  # It holds episodes 3 and 4.
    Lane(group, 0).change_buffer(lambda _: small)
    Lane(group, 1).change_buffer(lambda _: ring.init(spaces, 1, 6, 3))
    (finals,) = group.buffers.finals.values()
    assert np.array(finals).reshape(2, 3).tolist() == [[7, 8, 0], [0] * 3]
    assert group.buffers.steps.rewards.shape == (2, 7, 1)


@pytest.mark.parametrize("agent", slow_among(["td3", "sprint", "ppo"], "sprint"))
def test_a_seed_that_is_ahead_waits_and_learns_the_same(agent, tmp_path):
    """As after a kill that fell between the seeds' checkpoints."""
    config = trimtab.preset(agent).replace(hidden=(16, 16), batch_size=32, **SETTINGS[agent])
    spec = PolicySpec(config.replace(num_envs=1), spaces_of(box(2), agent=agent), None, {})

    def together(ends, name):
        group = Group((0, 1), (0, 1))

        def member(seed):
            engine = Engine(spec, 64, Lane(group, seed))
            with contextlib.closing(engine.device):
                checkpoints = Checkpoints(tmp_path / name / str(seed))
                collector = Collector(open_envs(resolve(Match), config, 1, 0), seed, True)
                if checkpoints.state.exists():
                    engine.restore(saved := checkpoints.load(), checkpoints, [])
                    collector.restore(under("collector", saved.named))
                else:
                    engine.start(seed, None)
                    collector.reset()
                while engine.step < ends[seed]:
                    advance(engine, collector, ends[seed])
                engine.save(checkpoints, nest("collector", collector.snapshot()), {})
                return engine.policy._weights

        with ThreadPoolExecutor(2) as threads:
            return list(threads.map(member, (0, 1)))

    together((56, 24), "apart")
    assert_same(together((64, 64), "apart"), together((64, 64), "level"))
