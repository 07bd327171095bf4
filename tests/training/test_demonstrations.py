import json
import shutil

import gymnasium as gym
import jax
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

import trimtab
from tests.helpers import FAST, assert_same, assert_same_run, stop_at, train
from tests.probes import Constant, Counter, Match, Sampled, box, structured
from tests.training.test_hindsight import sampled
from trimtab.cli.main import main

STATES = np.float32([[-0.5, 0], [0.5, 0], [-0.5, 1], [0.5, 1]])
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


def expert(observation):
    return observation[:1]


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    """Noisy, so that a critic can tell which actions are better."""
    out, rng = tmp_path_factory.mktemp("data") / "shown", np.random.default_rng(0)
    trimtab.record(lambda seen: expert(seen) + rng.normal(0.2, 0.3), Match, 200, out=out)
    return out


@pytest.fixture
def logged(tmp_path, monkeypatch):
    """Writes one episode of `Match` with Minari's own function, and returns its id."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def write(action_space=Match.action_space, **changes):
        episode = dict(observations=STATES[:3], actions=np.zeros((2, 1)), rewards=[1.0, 2.0])
        episode |= dict(terminations=[False, False], truncations=[False, False]) | changes
        spaces = dict(observation_space=Match.observation_space, action_space=action_space)
        minari.create_dataset_from_buffers("rig/log-v0", [EpisodeBuffer(**episode)], **spaces)
        return "rig/log-v0"

    return write


def learner(env, **settings):
    spaces = env.observation_space, env.action_space
    return trimtab.Learner(settings.pop("agent", "td3-bc"), *spaces, hidden=(8,), **settings)


def test_minari_reads_what_was_played(tmp_path):
    action_space = gym.spaces.Dict(b=box(2, low=1, high=3), a=gym.spaces.Discrete(3, start=4))
    env, seen = Sampled(structured(), action_space), []

    def controller(observation):
        seen.append(observation)
        return {"a": 5, "b": [0, 1 + len(seen) / 10]}

    scores = trimtab.record(controller, env, 2, out=tmp_path)
    episodes = list(minari.MinariDataset(tmp_path / "data"))
    assert [one.rewards.sum() for one in episodes] == pytest.approx(scores.returns)
    assert episodes[1].truncations.tolist() == [False] * 6 + [True]
    assert_same(jax.tree.map(lambda x: x[6], episodes[1].observations), seen[-1])
    assert len(episodes[1].observations["camera"]) == 8
    assert episodes[0].actions["b"][0] == pytest.approx([1, 1.1])  # It was clipped.


def test_the_command_records_a_policy_and_replaces_a_dataset_only_when_told(
    finished, tmp_path, capsys
):
    words = ["record", str(finished.path), "--episodes", "1", "--out", str(tmp_path)]
    assert [main(words), main(words), main([*words, "--overwrite", "--seed", "1"])] == [0, 2, 0]
    assert "already holds a dataset" in capsys.readouterr().err
    (episode,) = minari.MinariDataset(tmp_path / "data")
    np.testing.assert_allclose(
        episode.actions, finished.policy(episode.observations[:-1]), atol=1e-5
    )


def test_a_recording_that_fails_leaves_the_old_one(shown, tmp_path):
    out = shutil.copytree(shown, tmp_path / "copy")
    with pytest.raises(ZeroDivisionError):
        trimtab.record(lambda _: 1 / 0, Match, out=out, overwrite=True)
    assert [path.name for path in out.iterdir()] == ["data"]
    assert minari.MinariDataset(out / "data").total_episodes == 200


def test_demonstrations_keep_their_share_and_their_steps_after_replay_has_wrapped(tmp_path):
    for name, action in (("a", 0.25), ("b", 0.5)):
        trimtab.record(lambda _, a=action: [a], Counter, 6, int(8 * action), out=tmp_path / name)
    settings = dict(demonstrations=[tmp_path / "a", tmp_path / "b"], demonstration_share=0.75)
    settings |= dict(n_step=2, gamma=0.5, history=2, buffer_size=5, batch_size=800)
    own = learner(Counter, agent="td3", **settings)
    for t in range(12):
        own.observe([0, t], [-1], -1, [0, t + 1], False, False)
    batch = sampled(own)
    assert (batch.actions[:200] == -1).all() and set(batch.actions[200:, 0]) == {0.25, 0.5}
    batch = jax.tree.map(lambda x: x[200:], batch._replace(indices=None))
    tag, t = batch.observations["observation"][:, 2:].T
    left = 2 + tag % 4 - t
    assert len(set(tag)) == 12
    np.testing.assert_allclose(batch.rewards, t + 1 + 0.5 * (t + 2) * (left > 1))
    terminal = (left <= 2) & (tag % 2 == 1)
    np.testing.assert_allclose(batch.discounts, 0.5 ** left.clip(max=2) * ~terminal)
    np.testing.assert_array_equal(batch.observations["observation"][:, 1], (t - 1).clip(0))
    np.testing.assert_array_equal(
        batch.observations["trimtab:actions"], batch.actions * (t > 0)[:, None]
    )


class Untouchable(Match):
    def reset(self, **_):
        raise AssertionError("the robot moved")


def test_offline_training_improves_on_the_data(shown):
    """Its actions are 0.2 too high."""
    settings = FAST | dict(demonstrations=shown, cloning=0.02, smoothing_sigma=0.05)
    run = train("td3-bc", Untouchable, 3_000, anneal=True, **settings)
    assert np.abs(run.policy(STATES) - STATES[:, :1]).mean() < 0.1


def test_online_the_cloning_gives_a_warm_start_and_then_lets_go(tmp_path):
    trimtab.record(lambda _: [0.6], Match, 20, out=tmp_path)
    settings = FAST | dict(demonstrations=tmp_path, cloning=100, cloning_updates=500, actor_lr=1e-3)
    actions = {}

    def note(event):
        actions[event.step] = event.policy(STATES)

    train(
        "td3",
        Match,
        4_000,
        learning_starts=0,
        log_every=400,
        exploration_sigma=0.5,
        callback=note,
        **settings,
    )
    assert np.abs(actions[400] - 0.6).max() < 0.1
    assert np.abs(actions[4_000] - STATES[:, :1]).mean() < 0.2


@pytest.mark.parametrize("agent", ["td3-bc", "sprint"])
def test_a_resume_is_exact_and_needs_no_dataset(agent, shown, tmp_path):
    data = shutil.copytree(shown, tmp_path / "data")
    settings = dict(demonstrations=data, cloning=0.4, log_every=100, eval_every=100)
    settings |= dict(replayable=True, eval_episodes=2, diagnostics_every=100, chunk_updates=4)
    train(agent, Match, 300, out=tmp_path / "whole", **settings)
    train(agent, Match, 300, out=tmp_path / "cut", callback=stop_at(100), **settings)
    shutil.rmtree(data)
    trimtab.resume(tmp_path / "cut", progress=False)
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


def test_an_offline_learner_needs_no_environment_and_normalises_by_the_data(logged, tmp_path):
    whole, cut = (learner(Match, demonstrations=name) for name in [logged()] * 2)
    whole.update(130)
    cut.update(70)
    cut.save(tmp_path / "run")
    (cut := trimtab.Learner.load(tmp_path / "run")).update(60)
    assert_same(whole.policy._weights, cut.policy._weights)
    assert whole.step == whole.metrics["updates"] == 130
    assert whole.policy._weights.normalizer["observation"].variance == pytest.approx([0.25, 0])
    assert (sampled(whole).discounts > 0).all()  # A log that just stops has not terminated.


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(action_space=box(1, high=2)), r"does not fit.*between \(-1.0,\) and \(2.0,\)"),
        (dict(observations=STATES[:2]), "episode 0 .* 2 steps need 3 observations"),
        (dict(observations=STATES[:3] * np.nan), "observation holds NaN"),
        (dict(rewards=[0, np.inf]), "rewards hold NaN or infinity"),
        (dict(actions=np.float32([[0], [7]])), "the action is 7.0, and should lie between"),
        (dict(terminations=[True, False]), "goes on after a termination at step 1"),
    ],
)
def test_data_that_does_not_fit_is_refused_before_anything_is_written(
    changes, message, logged, tmp_path
):
    with pytest.raises(trimtab.UsageError, match=message):
        train("sac", Match, 10, demonstrations=logged(**changes), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_data_that_is_missing_foreign_or_damaged_is_named(logged, tmp_path):
    def refused(message, env=Match, **settings):
        with pytest.raises(trimtab.UsageError, match=message):
            learner(env, **settings)

    refused("offline needs demonstrations")
    refused("minari download rig/log-v0", demonstrations="rig/log-v0")
    name, data = logged(), tmp_path / "rig/log-v0/data"
    refused(r"observation \(2,\).*not.*observation \(1,\)", Constant, demonstrations=name)
    (data / "main_data.hdf5").write_text("torn")
    refused("Cannot read the dataset rig/log-v0", demonstrations=name)
    (data / "metadata.json").write_text(json.dumps({"env_spec": '{"entry_point": "os:abort"}'}))
    refused("does not state its spaces", demonstrations=name)
