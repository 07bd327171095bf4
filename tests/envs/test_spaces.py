import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import trimtab
from tests.helpers import FAMILIES, box, spaces_of, train, untrained_on_purpose
from tests.probes import Sampled, structured
from trimtab import UsageError
from trimtab.networks import features

WILD = {"td3": dict(exploration_sigma=5), "ppo": dict(initial_sigma=5)}


@FAMILIES
@untrained_on_purpose
def test_actions_and_their_noise_are_scaled_per_dimension(agent):
    env = Sampled(box(1), spaces.Box(np.float32([2, -50]), np.float32([3, 10])))
    if agent == "td3":
        train(agent, env, 1_000, random_steps=500, learning_starts=1_000, last_layer_init=0)
        random = np.array(env.actions[:500])
        np.testing.assert_allclose([random.min(0), random.max(0)], [[2, -50], [3, 10]], rtol=0.05)
    else:
        train(agent, env, 500, initial_sigma=0.1, actor_lr=0, last_layer_init=0)
    noisy = np.array(env.actions[-500:])
    np.testing.assert_allclose(noisy.mean(0), [2.5, -20], rtol=0.03)
    np.testing.assert_allclose(noisy.std(0), [0.05, 3], rtol=0.1)


@pytest.mark.parametrize(
    ("space", "distribution"),
    [
        (spaces.Discrete(3, start=-1), None),
        (spaces.MultiDiscrete([[2, 4]], start=[[5, -3]], dtype=np.int8), None),
        (spaces.MultiBinary([2, 1]), None),
        (spaces.Box(np.int32([-2, 7]), np.int32([2, 7]), dtype=np.int32), None),
        (box(low=250, high=255, dtype=np.uint8), "categorical"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*equal")
def test_every_value_of_a_discrete_action_space_is_tried(space, distribution, tmp_path):
    env = Sampled(box(1), space)
    run = train("paac", env, 200, distribution=distribution, out=tmp_path)
    space.seed(0)
    everything = {tuple(np.ravel(space.sample())) for _ in range(500)}
    assert {tuple(np.ravel(action)) for action in env.actions} == everything
    policy = trimtab.load(tmp_path)
    assert space.contains(policy([0.5])) and space.contains(policy([0.5], sample=True))
    assert policy([0.5]).dtype == space.dtype
    np.testing.assert_array_equal(policy(np.zeros((4, 1))), [run.policy([0])] * 4)


def test_a_discrete_action_can_be_a_key():
    run = train("paac", "FrozenLake-v1", 160, eval_every=160)
    assert run.policy(0) in {0, 1, 2, 3}


@pytest.mark.parametrize(
    "space",
    [
        box(),
        box(2, 3, low=0.1, high=0.7, dtype=np.float64),
        spaces.Box(np.float32([0.3, 0]), np.float32([0.3, 1])),
    ],
)
@pytest.mark.filterwarnings("ignore:.*equal")
@FAMILIES
def test_unusual_action_spaces(agent, space):
    run = train(agent, Sampled(box(), space), 40, **WILD[agent])
    assert space.contains(run.policy(0.5))
    assert run.policy(np.zeros(4)).shape == (4, *space.shape)


@pytest.mark.parametrize(
    ("agent", "observations", "actions", "message"),
    [
        ("td3", box(1), box(1, high=np.inf), "finite bounds"),
        ("ppo", box(1), box(1, high=np.inf), "finite bounds"),
        ("ppo", box(1), box(1, low=0, high=2**40, dtype=np.int64), "finite bounds"),
        ("td3", box(1), spaces.Discrete(2), "continuous actions.*ppo.*ActionWrapper"),
        ("td3", box(1), box(1, low=0, high=5, dtype=np.int64), "continuous actions"),
        ("ppo", box(1), spaces.Tuple([spaces.Text(3)]), "not Text.*ActionWrapper"),
        (
            "td3",
            box(1),
            spaces.Tuple([box(1), spaces.Discrete(2)]),
            "continuous actions.*has Tuple",
        ),
        ("ppo", box(1), spaces.Discrete(10**6), "65,536 logits"),
        ("td3", spaces.Text(4), box(1), "Text.*ObservationWrapper"),
        ("acktr", structured(), box(1), "K-FAC needs the built-in dense networks"),
        ("paac-nips", structured(), box(1), "too small for these convolutions"),
    ],
)
def test_unusable_spaces_are_refused_before_anything_is_written(
    agent, observations, actions, message, tmp_path
):
    with pytest.raises(UsageError, match=message):
        train(agent, lambda: Sampled(observations, actions), 10, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_discrete_observation_keeps_its_offset():
    ours = spaces_of(spaces.Discrete(3, start=-1))
    batch = ours.take_batch(np.array([-1, 0, 1]))
    np.testing.assert_array_equal(features.to_inputs(ours.parts, batch, {}).vector, np.eye(3))
    with pytest.raises(trimtab.spaces.Unusable, match="outside"):
        ours.take_batch(np.array([2]))


@pytest.mark.parametrize(
    ("shape", "encoder", "kind", "layout"),
    [
        ((32, 48, 3), "auto", "image", "HWC"),
        ((3, 32, 48), "auto", "image", "CHW"),
        ((32, 48), "auto", "image", "HW"),
        ((4, 32, 48, 3), "auto", "image", "SHWC"),
        ((128,), "auto", "vector", ""),
        ((7, 7, 3), "auto", "vector", ""),
        ((7, 7, 3), "conv", "image", "HWC"),
        ((32, 48, 3), "flat", "vector", ""),
    ],
)
def test_the_encoder_is_chosen_by_shape_and_can_be_overridden(shape, encoder, kind, layout):
    (part,) = spaces_of(box(*shape, low=0, high=255, dtype=np.uint8), encoder=encoder).parts
    assert (part.kind, part.layout, part.dtype) == (kind, layout, "uint8")


def test_channels_first_and_last_give_the_same_inputs():
    image = np.random.default_rng(0).integers(256, size=(1, 16, 20, 3), dtype=np.uint8)
    for array in (image, image.transpose(0, 3, 1, 2)):
        ours = spaces_of(box(*array.shape[1:], low=0, high=255, dtype=np.uint8))
        inputs = features.to_inputs(ours.parts, ours.take_batch(array), {})
        np.testing.assert_allclose(inputs.images["observation"], image / 255, atol=1e-6)


@FAMILIES
def test_nested_observations_are_matched_by_name(agent, tmp_path, capsys):
    settings = dict(conv_filters=(2,), normalize_observations=True, progress=True)
    run = train(agent, lambda: Sampled(structured()), 60, out=tmp_path, **settings)
    assert "camera (3, 17, 20) → convolutions CHW" in capsys.readouterr().err
    observation, policy = structured().sample(), trimtab.load(tmp_path)
    reordered = dict(reversed(observation.items())) | {
        "arm": dict(reversed(observation["arm"].items()))
    }
    np.testing.assert_array_equal(policy(reordered), run.policy(observation))
    assert policy(gym.vector.utils.batch_space(structured(), 3).sample()).shape == (3, 1)
    assert policy([observation] * 3).shape == (3, 1)
    with pytest.raises(UsageError, match="no 'camera'"):
        policy({key: value for key, value in observation.items() if key != "camera"})
