import json

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest

import trimtab
from tests.helpers import box, slow_among, train
from tests.probes import Light, Sampled, structured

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


def test_an_export_states_its_preprocessing(tmp_path):
    train("ddpg-pixels", Light, 10, image_size=8, conv_filters=(2,), out=tmp_path)
    session = onnxruntime.InferenceSession(trimtab.export(tmp_path, tmp_path / "policy.onnx"))
    (frames,), metadata = session.get_inputs(), session.get_modelmeta()
    assert (frames.type, frames.shape) == ("tensor(uint8)", ["batch", 8, 8, 9])
    assert json.loads(metadata.custom_metadata_map["preprocessing"])["action_repeat"] == 3
    assert "Apply each action 3 times" in metadata.description
