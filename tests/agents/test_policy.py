import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

import trimtab
from trimtab import UsageError
from trimtab.agents.policy import POLICY_FORMAT
from trimtab.runs import arrays

OBSERVATIONS = np.random.default_rng(0).normal(size=(6, 3))


def test_one_observation_or_a_batch(finished):
    one = finished.policy(list(OBSERVATIONS[0]))
    assert type(one) is np.ndarray and one.shape == (1,)
    np.testing.assert_allclose(one, finished.policy(OBSERVATIONS)[0], atol=1e-6)
    assert isinstance(finished.value(OBSERVATIONS[0]), float)


def test_sampling_repeats_with_a_seed_only(finished):
    def draw(**options):
        return finished.policy(OBSERVATIONS, sample=True, **options).tolist()

    assert draw(seed=1) == draw(seed=1) != draw(seed=2)
    assert draw() != draw()


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        (np.zeros(4), r"shape \(4,\)"),
        ([0, np.nan, 0], "NaN"),
        ((np.zeros(3), {}), "observation"),
        (None, "numbers"),
    ],
)
def test_a_bad_observation_is_refused(finished, observation, message):
    with pytest.raises(UsageError, match=message):
        finished.policy(observation)


def test_the_best_policy_is_that_of_the_best_evaluation(finished):
    best = max(finished.evaluations, key=lambda evaluation: evaluation.mean)
    policy = trimtab.load(finished.path, which="best")
    assert policy.step == best.step
    assert trimtab.evaluate(policy, "Pendulum-v1", episodes=2).returns == best.returns


def rewrite(source, target, change):
    named, metadata = arrays.read(source, POLICY_FORMAT)
    change(named, metadata)
    arrays.write(target, POLICY_FORMAT, named, metadata)


def test_a_moved_policy_loads_without_importing_its_environment(finished, tmp_path):
    (tmp_path / "trap.py").write_text("raise SystemExit('imported')")
    rewrite(
        finished.path / "policy.safetensors",
        tmp_path / "moved",
        lambda _, m: m["env"].update(name="trap:make"),
    )
    script = "import sys, trimtab; action = trimtab.load('moved')([0, 1, 0]).tolist()\n"
    script += "print(action, 'gymnasium' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.strip() == f"{finished.policy([0, 1, 0]).tolist()} False"


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-20] ^= 1
    path.write_bytes(content)


def make_huge(path):
    with path.open("r+b") as file:
        file.truncate(2**30 + 1)


def changed(change):
    return lambda path: rewrite(path, path, change)


DAMAGE = {
    "empty": (lambda path: path.write_bytes(b""), "damaged"),
    "cut off": (lambda path: path.write_bytes(path.read_bytes()[:-9]), "damaged"),
    "one bit": (flip_a_bit, "checksum"),
    "zip file": (lambda path: path.write_bytes(b"PK\x03\x04" + b"x" * 99), "no safetensors header"),
    "foreign": (
        lambda path: safetensors.numpy.save_file({"w": np.ones(2)}, path),
        "do not describe a policy",
    ),
    "oversized": (make_huge, "may have 1,073,741,824"),
    "newer": (changed(lambda _, metadata: metadata.update(version=2)), "newer Trimtab"),
    "missing array": (changed(lambda named, _: named.pop("log_alpha")), "log_alpha is missing"),
    "NaN": (changed(lambda named, _: named["log_alpha"].fill(np.nan)), "not finite"),
    "vast network": (
        changed(lambda _, m: m["settings"].update(hidden=[16384] * 32)),
        "not float32",
    ),
    "no spaces": (changed(lambda _, metadata: metadata.update(spaces=[])), "damaged"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_file_is_refused_by_name(finished, tmp_path, damage):
    spoil, message = DAMAGE[damage]
    spoil(shutil.copy(finished.path / "policy.safetensors", tmp_path / "mine.safetensors"))
    with pytest.raises(UsageError, match=f"mine.safetensors.*{message}"):
        trimtab.load(tmp_path / "mine.safetensors")


def test_the_file_is_ordinary_safetensors_with_json(finished):
    with safetensors.safe_open(finished.path / "policy.safetensors", "numpy") as file:
        assert json.loads(file.metadata()["trimtab"])["step"] == 400
        assert file.get_tensor("actors/0/params/dense0/weight").shape == (3, 16)
