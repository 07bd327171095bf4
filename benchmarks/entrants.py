"""One run of the suite, by Trimtab or by a peer. It prints a JSON line for each evaluation."""

import importlib
import json
import sys
import time

EVAL_EPISODES = 10
_PEER_EVALUATIONS = 5
# Their defaults, and the warm-up that RL Baselines3 Zoo or the CrossQ paper gives them on MuJoCo.
PEERS = {
    "sb3-sac": ("stable_baselines3", "SAC", dict(learning_starts=10_000)),
    "sbx-sac": ("sbx", "SAC", dict(learning_starts=10_000)),
    "sbx-crossq": ("sbx", "CrossQ", dict(learning_starts=5_000)),
}


def _report(step: int, mean: float, wall_time: float) -> None:
    print(json.dumps({"step": step, "return": round(mean, 2), "wall_time": round(wall_time, 1)}))


def _trimtab(label: str, env: str, seed: int, steps: int, seconds: float, launched: float) -> None:
    """With a time, it keeps a run folder as a user would."""
    from benchmarks.learning import read_label
    from trimtab import train

    agent, settings = read_label(label)
    start_up = time.time() - launched
    if seconds:
        settings |= {"time": seconds - start_up, "out": sys.argv[-1]}
    else:
        settings |= {"steps": steps, "eval_every": -(-steps // 2), "diagnostics_every": 0}
    for one in train(agent, env, seed=seed, progress=False, **settings).evaluations:
        _report(one.step, one.mean, start_up + one.wall_time)


def _peer(label: str, env: str, seed: int, steps: int, seconds: float, launched: float) -> None:
    """Evaluations are not charged to its time, as Trimtab's are."""
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    library, name, settings = PEERS[label]
    model = getattr(importlib.import_module(library), name)("MlpPolicy", env, seed=seed, **settings)
    eval_env, done, uncharged = make_vec_env(env, EVAL_EPISODES, seed=seed + 1_000), 0, 0.0

    def evaluate_if_due(*_: object) -> bool:
        nonlocal done, uncharged
        used = time.time() - launched - uncharged
        share = used / seconds if seconds else model.num_timesteps / steps
        if share >= (done + 1) / _PEER_EVALUATIONS:
            _report(model.num_timesteps, evaluate_policy(model, eval_env, EVAL_EPISODES)[0], used)
            done, uncharged = done + 1, time.time() - launched - used
        return done < _PEER_EVALUATIONS

    model.learn(steps or 10**9, callback=evaluate_if_due)


def unit_of_time() -> float:
    """T: the seconds that Stable-Baselines3's SAC, as it comes, needs for 15,000 steps."""
    from stable_baselines3 import SAC

    model, begun = SAC("MlpPolicy", "HalfCheetah-v5", seed=0), time.perf_counter()
    model.learn(15_000)
    return time.perf_counter() - begun


if __name__ == "__main__":
    order = json.loads(sys.argv[1])
    (_peer if order["label"] in PEERS else _trimtab)(**order)
