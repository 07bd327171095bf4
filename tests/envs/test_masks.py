"""`Doors` raises at a forbidden action, so a run that ends has taken none."""

import functools

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

import trimtab
from tests.envs.test_libraries import collecting
from tests.helpers import learn, slow_among, stop_at, train
from tests.probes import Doors, Sampled, box
from trimtab import EnvError, UsageError, masks
from trimtab.spaces import MASK

MASKS = np.array([[1, 1, 0, 0], [1, 0, 1, 0], [0, 0, 0, 1], [1, 1, 1, 0]], np.int8)
STATES = np.float32(np.hstack([MASKS, np.zeros((4, 1))]))
# Of the best door that a state allows: two doors are set, and each other is open half the time.
EXPECTED_BEST = 1 / 2 + 19 / 24 + 15 / 16
LEARNERS = {
    "dqn": ("dqn", "info", dict(n_step=1, updates_per_step=1)),
    "dqn with bins": ("dqn", "observation", dict(bins=51, normalize_rewards=True, n_step=1)),
    "sac": ("sac", "method", dict(alpha=0.01, entropy_share=0.05)),
    "ppo": ("ppo", "info", {}),
}


@pytest.mark.parametrize("case", slow_among(LEARNERS, "dqn", "sac"))
def test_the_best_allowed_action_and_its_value_are_learned_and_exported(case, tmp_path):
    agent, where, settings = LEARNERS[case]
    steps = 12_000 if agent == "ppo" else 4_000
    options = dict(env_kwargs={"where": where}, eval_every=steps, anneal=True, out=tmp_path)
    run = learn(agent, Doors, steps, **options | settings)
    seen, beside = STATES, {"action_mask": MASKS}
    if where == "observation":
        seen, beside = {"state": STATES, "action_mask": MASKS}, {}
    best = np.array([1, 2, 3, 2])
    np.testing.assert_array_equal(trimtab.load(tmp_path)(seen, **beside), best + 2)
    np.testing.assert_allclose(run.value(seen, **beside), best + 0.9 * EXPECTED_BEST, atol=0.3)
    session = onnxruntime.InferenceSession(trimtab.export(run, tmp_path / "policy.onnx"))
    feed = {"observation": STATES, "action_mask": MASKS > 0}
    if where == "observation":
        feed = {"state": STATES, "action_mask": np.uint8(MASKS)}
    np.testing.assert_array_equal(session.run(None, feed)[0], best + 2)
    if beside:
        with pytest.warns(UserWarning, match="Pass action_mask"):
            unmasked = run.policy(STATES)
        np.testing.assert_array_equal(session.run(None, {"observation": STATES})[0], unmasked)


OBEYING = {
    "correlated warm-up, chunks": ("sprint", {}, dict(chunk_updates=4, diagnostics_every=100)),
    "workers, history": ("dqn", {"where": "method"}, dict(num_envs=3, num_workers=2, history=2)),
    "elements, recurrent": ("ppo", {"elements": 3}, dict(recurrent=True, recurrent_size=4)),
    "history of masks": ("paac", {"where": "observation"}, dict(history=3)),
    "trpo": ("trpo", {"truncated": True}, {}),
    "acktr": ("acktr", {}, {}),
}


@pytest.mark.parametrize(
    "case", slow_among(OBEYING, "trpo", "acktr", "workers, history", "history of masks")
)
def test_no_forbidden_action_is_taken(case):
    agent, kwargs, settings = OBEYING[case]
    evaluating = dict(eval_every=200, eval_episodes=20, eval_sample=True)
    assert train(agent, Doors, 400, env_kwargs=kwargs, **evaluating, **settings).evaluations


@pytest.mark.parametrize("where", ["observation", "info", "method"])
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("seeded", [True, False])
def test_a_vector_environments_masks_belong_to_their_states(where, mode, seeded):
    def make():
        env = SyncVectorEnv([functools.partial(Doors, where, True)] * 3, autoreset_mode=mode)
        return env if seeded else VectorWrapper(env)

    name = "state" if where == "observation" else "observation"
    with collecting(make, agent="dqn") as collector:
        spaces = collector.envs.traits.spaces
        for _ in range(7):
            new = collector.advance(masks.first_allowed(spaces, collector.observations[MASK]))
            # The method is asked too late about a final state that was reset in the same step.
            known = new.valid & ~(new.ended & (where == "method") & (mode == mode.SAME_STEP))
            for seen in (new.observations, new.next_observations):
                np.testing.assert_array_equal(seen[MASK][known], seen[name][known, :4])
        collector.reset()
        collector.envs.step(np.zeros((3, 1), np.float32), np.zeros(3, bool))  # All are idle.


def test_an_empty_mask_names_the_step():
    with pytest.raises(EnvError, match="at step 5: the action mask allows no action"):
        train("dqn", Doors, 20, env_kwargs={"empty_at": 5})


@pytest.mark.parametrize(
    ("size", "actions", "why"),
    [(3, gym.spaces.Discrete(4), "it has 3 values"), (1, box(1, low=0, dtype=int), "are for")],
)
def test_a_mask_that_cannot_apply_is_ignored_with_a_warning(size, actions, why):
    observations = gym.spaces.Dict(action_mask=gym.spaces.MultiBinary(size))
    opening = collecting(lambda: Sampled(observations, actions), agent="ppo")
    with pytest.warns(UserWarning, match=f"is ignored: .*{why}"), opening as collector:
        assert MASK not in collector.observations


def test_a_run_without_masks_goes_on_without_them(tmp_path):
    """As one does that an earlier release began."""
    settings = dict(eval_every=20, eval_episodes=1, eval_max_steps=200, callback=stop_at(20))
    train("ppo", "Taxi-v4", 40, out=tmp_path, action_masks=False, **settings)
    record = tmp_path / "run.json"
    record.write_text(record.read_text().replace('"action_masks": false,', ""))
    run = trimtab.resume(tmp_path, progress=False)
    assert run.config.action_masks and run.step == 40 and 0 <= run.policy(3) < 6
    with pytest.raises(UsageError, match="trained without action masks"):
        run.policy(3, action_mask=np.ones(6))


def test_a_learner_takes_masks_from_the_observation():
    env = Doors("observation")
    spaces = env.observation_space, env.action_space
    learner = trimtab.Learner("dqn", *spaces, hidden=(8,), learning_starts=4, random_steps=4)
    for seed in range(10):
        (seen, _), terminated = env.reset(seed=seed), False
        while not terminated:
            following, reward, terminated, truncated, _ = env.step(action := learner.act(seen))
            learner.observe(seen, action, reward, following, terminated, truncated)
            seen = following
    with pytest.raises(UsageError, match="step 21: the action mask allows no action"):
        learner.act(seen)
