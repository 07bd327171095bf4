"""The loss of a worker, without a cluster."""

import collections
import functools
import os
import pickle
import time
from contextlib import closing, nullcontext
from unittest import mock

import numpy as np
import pytest

import trimtab
from tests.helpers import assert_same_run, everything, table, train
from tests.probes import Counter
from trimtab import ray_client
from trimtab.envs import ray_workers
from trimtab.envs.opening import open_envs
from trimtab.envs.processes import WorkerDied
from trimtab.envs.serving import Served, pickled, unpickled
from trimtab.envs.source import resolve


class RayError(Exception):
    pass


class Ray:
    """As much of Ray as workers use, in this process. The hosts die at some requests."""

    class exceptions:
        RayError, GetTimeoutError = RayError, TimeoutError

    util = mock.Mock()

    def __init__(self, fatal):
        self.fatal, self.requests = fatal, 0

    def remote(self, *arguments, **options):
        return Actor(self, *arguments) if arguments else lambda _: self

    def options(self, scheduling_strategy):
        return self

    def get(self, pending, timeout):
        return [one() for one in pending] if isinstance(pending, list) else pending()

    def kill(self, actor):
        pass


class Actor:
    def __init__(self, ray, *arguments):
        self.ray, self.host = ray, ray_workers.Host(*arguments)

    def __getattr__(self, method):
        def call(*arguments):
            if method == "ask" and pickle.loads(min(arguments[0].values()))[0] != "replay":
                self.ray.requests += 1
                if self.ray.requests in self.ray.fatal:
                    raise RayError("the node died")
            return getattr(self.host, method)(*arguments)

        return type("Method", (), {"remote": lambda *given: functools.partial(call, *given)})


class InThisProcess:
    def __init__(self, name, timeout, needs_script):
        self.workers = collections.defaultdict(lambda: Served(name))

    def launch(self, recipes):
        return {i: self.workers[i].start(recipe) for i, recipe in recipes.items()}

    def exchange(self, requests, steps):
        return {i: self.workers[i].answer(request) for i, request in requests.items()}

    def close(self):
        pass


def trained(out, fatal, monkeypatch, **settings):
    """Workers 0 and 2 share a node."""
    monkeypatch.setattr(ray_client, "joined", lambda _: nullcontext(Ray(fatal)))
    monkeypatch.setattr(ray_client, "reserved", lambda *_: nullcontext("aba"))
    monkeypatch.setattr(ray_workers, "Processes", InThisProcess)
    sizes = dict(num_envs=5, num_workers=3, eval_every=60, eval_episodes=4, learning_starts=20)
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
    with pytest.raises(trimtab.EnvError, match=r"workers of .* failed on Ray: the node died"):
        trained(tmp_path, range(9, 999), monkeypatch)


class Crashing(Counter):
    def crash(self):
        os._exit(3)

    pause = staticmethod(time.sleep)


def test_a_host_raises_for_a_dead_worker_and_replies_for_a_silent_one():
    """Ray's errors bring a new host, which would not help an environment that is too slow."""
    source, host = resolve(Crashing), ray_workers.Host("it", timeout=0.2)
    recipe = pickled(functools.partial(open_envs, source, trimtab.preset("td3"), 1, 0), "it")
    with closing(host):
        assert not any(
            x.error
            for x in unpickled(host.start({4: recipe, 6: recipe}, trimtab.__version__)).values()
        )
        slow = unpickled(host.ask({4: pickle.dumps(("call", "pause", [9], {}))}, 2))
        assert "Worker 4 of it gave no answer in 0.4 s" in str(slow[4].error)
        with pytest.raises(WorkerDied, match="Worker 6 of it died with exit code 3"):
            host.ask({6: pickle.dumps(("call", "crash", [], {}))}, 300)


def test_a_node_with_another_version_is_named():
    (reply,) = unpickled(ray_workers.Host("it", 1).start({0: b""}, "0.0.1")).values()
    assert "and the driver 0.0.1" in str(reply.error)


def test_a_single_run_on_ray_needs_workers():
    with pytest.raises(trimtab.UsageError, match="needs num_workers"):
        train("td3", Counter, 10, ray="127.0.0.1:1")
