"""The loss of a worker, without a cluster."""

import functools
import pickle

import numpy as np
import pytest

import trimtab
from tests.helpers import assert_same_run, everything, table, train
from tests.probes import Counter
from trimtab import ray_client
from trimtab.envs.serving import Served


class RayError(Exception):
    pass


class Ray:
    """As much of Ray as workers use, in this process. The actors die at some requests."""

    class exceptions:
        RayError, GetTimeoutError = RayError, TimeoutError

    def __init__(self, fatal):
        self.fatal, self.requests = fatal, 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def available_resources(self):
        return {"CPU": 1}

    def remote(self, *name, **options):
        return Actor(self, *name) if name else lambda _: self

    def options(self, num_cpus):
        return self

    def get(self, pending, timeout):
        return [one() for one in pending] if isinstance(pending, list) else pending()

    def kill(self, actor):
        pass


class Actor:
    def __init__(self, ray, name):
        self.ray, self.served = ray, Served(name)

    def __getattr__(self, method):
        def call(*arguments):
            if method == "answer" and pickle.loads(arguments[0])[0] != "replay":
                self.ray.requests += 1
                if self.ray.requests in self.ray.fatal:
                    raise RayError("the node died")
            return getattr(self.served, method)(*arguments)

        return type("Method", (), {"remote": lambda *given: functools.partial(call, *given)})


def trained(out, fatal, monkeypatch, **settings):
    monkeypatch.setattr(ray_client, "joined", lambda _: Ray(fatal))
    sizes = dict(num_envs=5, num_workers=2, eval_every=60, eval_episodes=4, learning_starts=20)
    train("td3", Counter, 300, out=out, ray="a", normalize_observations=True, **sizes | settings)
    return trimtab.runs.folder.RunFolder(out).read_record().get("lost_workers", [])


def test_a_replayed_episode_goes_on_as_if_nothing_had_happened(tmp_path, monkeypatch):
    assert not trained(tmp_path / "whole", (), monkeypatch, replayable=True)
    losses = trained(tmp_path / "hit", range(7, 999, 7), monkeypatch, replayable=True)
    assert (
        sum(one["replayed"] for one in losses) > 20 > sum(one["cut_short"] for one in losses) == 0
    )
    assert_same_run(tmp_path / "whole", tmp_path / "hit")


def test_an_episode_that_is_cut_short_joins_no_other(tmp_path, monkeypatch):
    losses = trained(tmp_path / "hit", range(23, 999, 23), monkeypatch)
    assert sum(one["cut_short"] for one in losses) > 5
    named = everything(tmp_path / "hit")[0]
    steps, finals = named["steps0"], named["finals0"]["observation"]
    seen, episodes = steps["observations/observation"], steps["episodes"]
    for row, env in np.argwhere(steps["rewards"] > 0):
        last = episodes[row + 1, env] != episodes[row, env]
        following = finals[episodes[row, env], env] if last else seen[row + 1, env]
        assert (following - seen[row, env]).tolist() == [0, 1]
    trained(tmp_path / "whole", (), monkeypatch)
    whole, hit = (
        table(tmp_path / x / "evaluations.csv", ("wall_time", "step")) for x in ("whole", "hit")
    )
    assert hit == whole


def test_a_worker_that_keeps_dying_ends_the_run(tmp_path, monkeypatch):
    with pytest.raises(trimtab.EnvError, match=r"Worker \d of .* failed on Ray: the node died"):
        trained(tmp_path, range(9, 999), monkeypatch)


def test_a_single_run_on_ray_needs_workers():
    with pytest.raises(trimtab.UsageError, match="needs num_workers"):
        train("td3", Counter, 10, ray="127.0.0.1:1")
