import json

import numpy as np
import pytest

import trimtab
from trimtab import UsageError
from trimtab.config.fields import parse
from trimtab.config.file import read_settings
from trimtab.config.presets import PRESETS


@pytest.mark.parametrize(
    "text", ["1e6", "1_000_000", "1000k", "1M", "1m", " 1,000,000", 1e6, np.int64(10**6)]
)
def test_spellings_of_a_count(text):
    assert parse("steps", text) == 1_000_000


@pytest.mark.parametrize(
    "text", ["1.5", "ten", "", "1e99", "1,5", True, None, float("nan"), "1.0001k"]
)
def test_other_text_is_no_count(text):
    with pytest.raises(UsageError, match="steps"):
        parse("steps", text)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(gamma=1.5), "gamma must be at most 1"),
        (dict(gamma="nan"), "gamma must be a finite number"),
        (dict(batch_size=0), "batch_size must be at least 1"),
        (dict(tau=0), "tau must be above 0"),
        (dict(hidden=()), "hidden must list"),
        (dict(hidden=(64, -1)), "hidden must be at least 1"),
        (dict(batchsize=3), "Did you mean 'batch_size'"),
        (dict(precision="half"), "float32, bfloat16"),
        (dict(batch_norm="maybe"), "true or false"),
        (dict(entropy="learned"), "policy='gaussian'"),
        (dict(critic_target="crossed", critics=3), "critics=2"),
        (dict(action_layer=2), "action_layer"),
        (dict(frame_stack=3), "need pixels"),
        (dict(chunk_updates=100, buffer_size=50), "buffer_size must be at least 100"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(UsageError, match=message):
        trimtab.preset("td3").replace(**settings)


@pytest.mark.parametrize(
    ("agent", "settings", "message"),
    [
        ("ppo", dict(tau=0.1), "'tau' for an on-policy agent"),
        ("ppo", dict(entropy="fixed"), "Did you mean 'entropy_weight'"),
        ("td3", dict(gae_lambda=1), "'gae_lambda' for an off-policy agent"),
        ("ppo", dict(distribution="beta"), "categorical, logistic_mixture"),
        ("trpo", dict(shared_network=True), "needs shared_network=False"),
        ("paac-nips", dict(critic_lr=1e-3), "one rate"),
        ("paac-nips", dict(conv_filters=(8,)), "equally many"),
        ("ppo", dict(anneal_steps=100), "needs anneal"),
    ],
)
def test_a_setting_must_fit_its_agent(agent, settings, message):
    with pytest.raises(UsageError, match=message):
        trimtab.preset(agent).replace(**settings)


@pytest.mark.parametrize("name", PRESETS)
def test_presets_round_trip_through_json(name):
    config = trimtab.preset(name.upper())
    assert config.from_dict(json.loads(json.dumps(config.to_dict())), name) == config


def test_no_two_presets_are_the_same():
    assert len({json.dumps(trimtab.preset(name).to_dict()) for name in PRESETS}) == len(PRESETS)


def test_a_short_run_cuts_defaults_but_never_the_users_values():
    td3 = trimtab.preset("td3")
    short = td3._fit_to_run(5_000)
    assert (short.random_steps, short.learning_starts, short.eval_every) == (500, 500, 1_000)
    assert td3._fit_to_run(10**6) == td3
    chosen = td3.replace(random_steps=10_000, eval_every=5_000)._fit_to_run(5_000)
    assert (chosen.random_steps, chosen.eval_every) == (10_000, 5_000)


def test_a_settings_file_as_windows_saves_it(tmp_path):
    path = tmp_path / "my.toml"
    path.write_bytes(b'\xef\xbb\xbfbatch-size = 64\r\nHidden = [8, 8]\r\nbuffer_size = "1k"\r\n')
    config = trimtab.preset("td3").replace(**read_settings(path))
    assert (config.batch_size, config.hidden, config.buffer_size) == (64, (8, 8), 1_000)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"tau = ", "not valid TOML"),
        ("tau = 1".encode("utf-16"), "UTF-8"),
        (b"n-step=1\nn_step=2", "twice"),
    ],
)
def test_an_unreadable_settings_file_is_named(tmp_path, content, message):
    (tmp_path / "my.toml").write_bytes(content)
    with pytest.raises(UsageError, match=f"my.toml.*{message}"):
        read_settings(tmp_path / "my.toml")
