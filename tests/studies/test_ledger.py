"""What a study does to, and takes from, the runs that are already in its folder."""

import dataclasses
import json
import shutil

import pytest

import trimtab
from tests.helpers import contents, train
from tests.studies.running import record
from trimtab import UsageError
from trimtab.cli.main import main
from trimtab.runs.folder import RunFolder
from trimtab.studies import transfer
from trimtab.studies.jobs import Job
from trimtab.studies.ledger import Ledger
from trimtab.studies.units import Message
from trimtab.text import as_cut_file_name

SETTINGS = dict(hidden=(16, 16), batch_size=32, diagnostics_every=0, eval_episodes=1)
WORDS = "train td3 tests.probes:Constant --hidden 16 16 --batch-size 32 --diagnostics-every 0"
WORDS += " --eval-episodes 1"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("seeds")
    for seed in range(2):
        trimtab.train(
            "td3", "tests.probes:Constant", 60, seed=seed, out=root / f"seed-{seed}", **SETTINGS
        )
    return root


@pytest.fixture
def root(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "s")


def command(root, more):
    return main([*WORDS.split(), *more.split(), "--out", str(root)])


def jobs(steps=60, **settings):
    config = trimtab.preset("td3").replace(**SETTINGS | settings)
    return [Job(f"seed-{seed}", config, "tests.probes:Constant", seed, steps) for seed in range(2)]


@pytest.mark.parametrize(
    ("more", "code", "message"),
    [
        ("--init-from {root}/seed-0", 2, "which these runs would replace"),
        ('--env-kwargs {{"lenght":1}}', 2, "env_kwargs do not fit"),
        ('--env-kwargs {{"reward":"a"}}', 1, "the reward must be one number"),
    ],
)
def test_old_seeds_stay_when_the_new_ones_cannot_start(root, more, code, message, capsys):
    before = contents(root)
    assert command(root, f"--steps 60 --seeds 1 --overwrite {more.format(root=root)}") == code
    assert message in capsys.readouterr().err
    (root / "seed-0/output.log").unlink(missing_ok=True)
    assert contents(root) == before and not dict(trimtab.compare(root))["flagged"]


def test_old_runs_are_not_mixed_with_those_that_have_begun_to_replace_them(root):
    ledger = Ledger(jobs(), root, overwrite=True)
    ledger.check_free()
    assert [job.overwrite for job in ledger.begin()] == [True, True]
    assert not Ledger(jobs(), root, overwrite=False).todo
    ledger.take(Message("seed-0", "works"))
    (flagged,) = dict(trimtab.compare(root))["flagged"]
    assert (flagged["seed"], flagged["counted"]) == ("1", False) and trimtab.load(root / "seed-1")
    later = Ledger(jobs(), root, overwrite=False)
    later.check_free()
    assert [(job.seed, job.overwrite) for job in later.begin()] == [(1, True)]
    trimtab.resume(root / "seed-1", 70)  # The user wants it after all.
    assert not Ledger(jobs(), root, overwrite=False).todo


def test_a_nodes_files_replace_only_ours_and_only_when_committed(root, tmp_path):
    new = train("ppo", "tests.probes:Constant", 16, out=tmp_path / "new").path
    folder = RunFolder(root / "seed-0")
    (mine := folder.checkpoint / "best_at_600.safetensors").touch()
    before = contents(folder.path)
    assert mine.name not in str(transfer.whole(folder.path).present)
    transfer.apply(transfer.whole(new), folder, staged=True)
    assert contents(folder.path) == before
    transfer.apply(transfer.whole(new), folder)
    assert [path.name for path in sorted(folder.checkpoint.iterdir())] == [
        mine.name,
        "state.safetensors",
    ]


def test_new_seeds_take_the_settings_of_their_siblings(root):
    shutil.rmtree(root / "seed-1")
    assert command(root, "--steps 70 --seeds 2") == 0
    assert record(root / "seed-1")["settings"] == record(root / "seed-0")["settings"]
    assert [(one["agent"], one["seeds"]) for one in dict(trimtab.compare(root))["scores"]] == [
        ("td3", 2)
    ]
    assert not Ledger(jobs(70), root, overwrite=False).todo


def test_a_shorter_siblings_defaults_are_not_fitted_again(root):
    shutil.rmtree(root / "seed-1")
    (job,) = Ledger(jobs(30), root, overwrite=False).begin()
    assert job.config._fit_to_run(30).random_steps == 6


@pytest.mark.parametrize("from_format_1", [False, True])
@pytest.mark.parametrize("chosen", [dict(random_steps=3), dict(num_envs=8)])
def test_a_setting_that_is_no_longer_given_is_noticed(chosen, from_format_1, tmp_path):
    settings = SETTINGS | dict(eval_every=0)
    trimtab.train("td3", "Pendulum-v1", 40, out=tmp_path / "seed-0", **settings | chosen)
    if from_format_1:
        older = {
            key: value for key, value in record(tmp_path / "seed-0").items() if key != "defaults"
        }
        (tmp_path / "seed-0/run.json").write_text(json.dumps(older))

    def ledger(**given):
        job = dataclasses.replace(jobs(40, eval_every=0, **given)[0], env="Pendulum-v1")
        return Ledger([job], tmp_path, overwrite=False)

    assert not ledger(**chosen).todo
    ((name, value),) = chosen.items()
    with pytest.raises(UsageError, match=f"{name} {value}, and this leaves it at its default"):
        ledger()


SWEEP = {
    "agents": ["td3"],
    "envs": ["Pendulum-v1"],
    "seeds": 1,
    "sweep": {
        "exploration_sigma": [0.125],
        "normalize_observations": [True],
        "updates_per_step": [0.125],
        "smoothing_sigma": (0.1, 0.2),
    },
}


def test_a_dict_is_a_study_and_long_names_get_folders_of_their_own(root, tmp_path):
    first, second = trimtab.study(SWEEP, tmp_path, dry_run=True).runs
    assert first.path != second.path and len(first.path.parts[-3]) == 80
    earlier = RunFolder(tmp_path / as_cut_file_name(first.agent) / "Pendulum-v1/seed-5")
    labels = {"study": {"agent": first.agent, "env": first.env}}
    earlier.write_record(RunFolder(root / "seed-0").read_record() | labels)
    again = trimtab.study(SWEEP, tmp_path, dry_run=True).runs
    assert [run.path for run in again] == [earlier.path.with_name("seed-0"), second.path]
