import json

import gymnasium as gym
import jax
import numpy as np
import onnxruntime
import pytest

import trimtab
from tests.helpers import box, slow_among, train
from tests.probes import Light, Sampled, structured
from trimtab.cli.main import main

BOUNDS = gym.spaces.Box(np.float32([2, -5, 0]), np.float32([3, 10, 0.1]))
IMAGES = gym.spaces.Tuple([box(2, 16, 16, 3, low=0, high=255, dtype=np.uint8), box(9, 9)])
LIVELY = dict(last_layer_init=0.5)
CASES = {
    "plain": ("td3", box(4), BOUNDS, dict(precision="bfloat16")),
    "gaussian, normalised": (
        "sac",
        box(4, low=90, high=110),
        box(2, 3, low=0.1, dtype=np.float64),
        dict(normalize_observations=True),
    ),
    "tanh": ("td3", box(4), BOUNDS, dict(activation="tanh")),
    "batch norm": ("ddpg-paper", box(), box(), dict(last_layer_init=None)),
    "everything": (
        "sac",
        structured(),
        BOUNDS,
        dict(normalize_observations=True, normalize_tails=True, layer_norm=True, batch_norm=True),
    ),
    "images alone": ("td3", IMAGES, BOUNDS, dict(encoder="conv")),
    "shared, unpadded": (
        "paac-nips",
        structured(),
        BOUNDS,
        LIVELY | dict(conv_kernels=(4, 2), conv_strides=(2, 2)),
    ),
    "squashed": ("paac", box(4), BOUNDS, LIVELY | dict(distribution="squashed_gaussian")),
    "mixture": ("paac", box(4), BOUNDS, LIVELY | dict(distribution="gaussian_mixture")),
    "categorical": ("paac", box(4), gym.spaces.MultiDiscrete([2, 5], start=[-1, 4]), LIVELY),
    "logistic": ("paac", box(4), box(2, low=-20, high=9, dtype=np.int16), LIVELY),
}


@pytest.mark.parametrize("case", slow_among(CASES, "images alone"))
def test_onnx_runtime_gives_the_policys_actions(case, tmp_path):
    agent, observations, actions, settings = CASES[case]
    run = train(agent, Sampled(observations, actions), 60, conv_filters=(3, 2), **settings)
    session = onnxruntime.InferenceSession(trimtab.export(run.policy, tmp_path / "policy.onnx"))
    for size in (1, 9):
        space = gym.vector.utils.batch_space(observations, size)
        space.seed(0)
        batch, feed = space.sample(), {}
        for part, declared in zip(run.policy._spec.spaces.parts, session.get_inputs(), strict=True):
            assert declared.name.endswith(part.name) and declared.shape == ["batch", *part.shape]
            feed[declared.name] = part.find(batch).astype(
                np.int64 if part.kind == "discrete" else part.dtype
            )
        (exported,) = session.run(["action"], feed)
        np.testing.assert_allclose(exported, run.policy(batch), atol=1e-5, rtol=0)
    assert np.ptp(exported, axis=0).max() > 1e-4


MIXED = gym.spaces.Dict(
    gear=gym.spaces.Discrete(3, start=-1),
    arm=gym.spaces.Tuple([BOUNDS, box(2, low=-20, high=9, dtype=np.int16)]),
)
WITH_STATE = gym.spaces.Dict(state=box(2, 2), key=gym.spaces.Discrete(3), secret=box(2))


@pytest.mark.parametrize(
    ("agent", "observations", "actions", "settings"),
    [
        ("sac", WITH_STATE, MIXED["arm"][:1] * 2, dict(history=3, critic_only="secret")),
        ("ppo", structured(), MIXED, LIVELY | dict(history=2, recurrent=True, critic_only="arm")),
    ],
)
def test_an_export_with_state_plays_whole_episodes(
    agent, observations, actions, settings, tmp_path
):
    env = Sampled(observations, gym.spaces.Tuple(actions) if type(actions) is tuple else actions)
    settings |= dict(conv_filters=(3, 2), normalize_observations=True)
    train(agent, env, 60, out=tmp_path, **settings)
    policy, path = trimtab.load(tmp_path), trimtab.export(tmp_path, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(path)
    *inputs, state = session.get_inputs()
    names = [one.name.removeprefix("observation/") for one in inputs]
    assert state.name == "state" and not any(settings["critic_only"] in name for name in names)
    space = gym.vector.utils.batch_space(observations, 4)
    space.seed(0)
    act, state = policy.start(), np.zeros((4, state.shape[1]), np.float32)
    for _ in range(12):
        batch, feed = space.sample(), {"state": state}
        del batch[settings["critic_only"]]
        for one, part in zip(inputs, map(policy._spec.spaces.part, names), strict=True):
            feed[one.name] = part.find(batch).astype(
                "i8" if part.kind == "discrete" else part.dtype
            )
        *exported, state = session.run(None, feed)
        for ours, theirs in zip(jax.tree.leaves(act(batch)), exported, strict=True):
            np.testing.assert_allclose(theirs, ours, atol=2e-5, rtol=0)
    assert np.abs(jax.tree.leaves(policy.start()(batch))[0] - exported[0]).max() > 1e-3


@pytest.mark.parametrize(
    ("agent", "env", "settings", "shape", "axis"),
    [
        ("td3", Light, dict(pixels=True, image_size=8, frame_stack=3), (8, 8, 3), 2),
        ("ppo", "ALE/Pong-v5", dict(continuous=True), (84, 84), 0),
    ],
)
def test_start_and_an_export_can_stack_the_frames(agent, env, settings, shape, axis, tmp_path):
    settings = settings if axis else LIVELY | dict(env_kwargs=settings)
    policy = train(agent, env, 16, conv_filters=(2,), out=tmp_path, **settings).policy
    assert main(["export", str(tmp_path), str(tmp_path / "a.onnx"), "--stack-frames"]) == 0
    session, act = onnxruntime.InferenceSession(tmp_path / "a.onnx"), policy.start()
    state = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32)
    frames = np.random.default_rng(0).integers(256, size=(6, *shape), dtype=np.uint8)
    for t, frame in enumerate(frames):
        last = frames[np.arange(t - (2 if axis else 3), t + 1).clip(0)]
        expected = policy(np.concatenate(last, axis) if axis else last)
        (exported,), state = session.run(None, {"observation": frame[None], "state": state})
        np.testing.assert_allclose([exported, act(frame)], [expected] * 2, atol=1e-5)


def test_an_export_states_its_preprocessing(tmp_path):
    train("ddpg-pixels", Light, 10, image_size=8, conv_filters=(2,), out=tmp_path)
    session = onnxruntime.InferenceSession(trimtab.export(tmp_path, tmp_path / "policy.onnx"))
    (frames,), metadata = session.get_inputs(), session.get_modelmeta()
    assert (frames.type, frames.shape) == ("tensor(uint8)", ["batch", 8, 8, 9])
    assert json.loads(metadata.custom_metadata_map["preprocessing"])["action_repeat"] == 3
    assert "Apply each action 3 times" in metadata.description
