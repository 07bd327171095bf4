import json
import subprocess
import sys

import pytest

import trimtab
from tests.curves import write_run
from trimtab.cli.main import main
from trimtab.config.file import read_settings
from trimtab.config.presets import PRESETS


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train td4 Pendulum-v1", "Did you mean 'td3'"),
        ("train td3 Pendulun-v1", "Did you mean 'Pendulum-v1'"),
        ("train Pendulum-v1 td3", "The agent comes first"),
        ("train td3 Hopper-v3", "newest version is Hopper-v5"),
        ("train td3 CartPole-v1", "continuous actions"),
        ("train ppo CartPole-v1 --tau 0.1", "'tau' for an on-policy agent"),
        ("train ppo CartPole-v1 --distribution full-gaussian", "does not fit discrete actions"),
        ("train td3 nowhere:make", "No module 'nowhere'"),
        ("train td3 robot.py:make", "no module name"),
        ("train td3 tests.probes:Konstant", "Did you mean 'Constant'"),
        ("train td3 tests.probes:Faulty", "missing a required argument: 'fault'"),
        ("train td3 Pendulum-v1 --gamma 1.5", "gamma must be at most 1"),
        ("train td3 Pendulum-v1 --batch-size 0", "batch_size must be at least 1"),
        ("train td3 Pendulum-v1 --batchsize 8", "Did you mean '--batch-size'"),
        ("train td3 Pendulum-v1 --steps lots", "steps must be a whole number"),
        ("train td3 Pendulum-v1 --time soon", "90s"),
        ("train td3 Pendulum-v1 --seed -1", "seed must be at least 0"),
        ("train td3 Pendulum-v1 --env-kwargs g=1", "JSON object"),
        ('train td3 Pendulum-v1 --env-kwargs {"mass":1}', "no argument 'mass'"),
        ("train td3 Pendulum-v1 --config none.toml", "Cannot read none.toml"),
        ("train td3", "required: env"),
        ("eval nothing", "no run folder or policy file nothing"),
        ("resume nothing", "holds no run"),
        ("agents sax", "Did you mean 'sac'"),
    ],
)
def test_a_mistake_exits_2_with_one_line_and_writes_nothing(command, message, capsys, tmp_path):
    assert main(command.split()) == 2
    out, err = capsys.readouterr()
    assert message in err and err.count("\n") == 1 and not out
    assert not list(tmp_path.iterdir())


def test_from_a_users_module_to_onnx(tmp_path, capsys):
    (tmp_path / "my_robot.py").write_text(
        "from tests.probes import Constant\nmake_env = lambda mass: Constant(reward=mass)"
    )
    (tmp_path / "my.toml").write_text(
        "batch_size = 8\nhidden = [4]\ntau = 0.5\nsteps = 60\ndiagnostics_every = 0"
    )
    flags = '--env-kwargs {"mass":2} --config my.toml --hidden 8 8'
    flags += " --n_step 2 --no-target-actor --layer-norm"
    assert main(["train", "TD3", "my_robot:make_env", *flags.split()]) == 0
    out, err = capsys.readouterr()
    assert "Return 10.0" in out and "steps/s" in err and "steps/s" not in out
    (run,) = map(str, (tmp_path / "runs").iterdir())
    assert main(["resume", run, "--steps", "1e2"]) == 0
    assert "Importing the recorded environment 'my_robot:make_env'" in capsys.readouterr().err
    config = trimtab.resume(run).config
    assert (config.hidden, config.tau, config.n_step, config.target_actor, config.layer_norm) == (
        (8, 8),
        0.5,
        2,
        False,
        True,
    )
    assert main(["eval", run, "--episodes", "3", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["returns"], result["mean"], result["step"]) == ([10] * 3, 10, 100)
    assert main(["export", run, "policy.onnx"]) == 0
    assert "input observation: float32 [batch, 1]" in capsys.readouterr().out


def test_time_comes_from_a_flag_or_a_file_and_resume_takes_a_new_total(tmp_path):
    def recorded():
        found = json.loads((tmp_path / "run/run.json").read_text())
        return found["time"], found["step"]

    (tmp_path / "my.toml").write_text('time = "2h"\nsteps = 20\nhidden = [8]\neval_every = 0\n')
    command = "train td3 tests.probes:Constant --config my.toml --out run --quiet"
    assert main(command.split()) == 0 and recorded() == (7_200, 20)
    assert main([*command.split(), "--overwrite", "--time", "1h30m", "--steps", "20"]) == 0
    assert recorded() == (5_400, 20)
    assert main(["resume", "run", "--time", "3h", "--steps", "30", "--quiet"]) == 0
    assert recorded() == (10_800, 30)


def test_a_file_or_a_folder_of_runs_gets_the_name_that_was_meant(tmp_path, capsys):
    (tmp_path / "my_robot.py").touch()
    write_run(tmp_path / "many/seed-0", "td3", 0, {})
    for command in ("train td3 my_robot", "train td3 my_robot.py", "eval many"):
        assert main(command.split()) == 2
    err = capsys.readouterr().err
    assert err.count("as in my_robot:make_env") == 2 and "such as many/seed-0" in err


def test_an_error_in_the_users_environment_keeps_its_traceback():
    with pytest.raises(ZeroDivisionError, match="gripper"):
        main(
            [
                "train",
                "td3",
                "tests.probes:Faulty",
                "--env-kwargs",
                '{"fault":"raise"}',
                "--hidden",
                "4",
            ]
        )


def test_a_missing_extra_is_named_with_its_install_command(finished, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert main(["export", str(finished.path), "policy.onnx"]) == 2
    assert 'pip install "trimtab[onnx]"' in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "dm_control", None)
    assert main(["eval", str(finished.path), "--env", "dm_control/cartpole-swingup-v0"]) == 2
    assert "pip install --no-deps dm-control" in capsys.readouterr().err


def test_agents_lists_all_and_prints_one_as_a_settings_file(capsys, tmp_path):
    main(["agents"])
    assert [
        line.split()[0] for line in capsys.readouterr().out.splitlines()[: len(PRESETS)]
    ] == list(PRESETS)
    main(["agents", "SAC"])
    (tmp_path / "sac.toml").write_text(capsys.readouterr().out, encoding="utf-8")
    config = trimtab.preset("td3").replace(**read_settings(tmp_path / "sac.toml"))
    assert config.to_dict() == trimtab.preset("sac").to_dict()


def test_help_does_not_import_jax():
    command = [sys.executable, "-X", "importtime", "-m", "trimtab", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (
        "--batch-size" in result.stdout
        and "argparse" in result.stderr
        and " jax" not in result.stderr
    )
