import dataclasses

import pytest

import trimtab
from tests.curves import write_run
from trimtab.cli.main import main
from trimtab.config.budget import UNLIMITED
from trimtab.config.editions import edition
from trimtab.studies import design
from trimtab.studies.jobs import Job
from trimtab.studies.standing import Standing, like_siblings, standing
from trimtab.studies.units import make_units

BASE = 'agents = ["td3"]\nenvs = ["Pendulum-v1"]\n'


def jobs_of(tmp_path, text, settings=None, **overrides):
    (path := tmp_path / "my.toml").write_text(text)
    return design.read_jobs(path, overrides, settings or {})


def test_a_study_is_the_product_and_the_nearest_table_wins(tmp_path):
    text = """
        agents = ["td3", "wide"]
        envs = ["Pendulum-v1", "moon"]
        seeds = [7, 3]
        steps = "10k"
        settings = { batch-size = 1, n_step = 2 }
        sweep.tau = [0.1, 0.2]
        agent.wide = { agent = "sac", batch_size = 2, hidden = [512] }
        [env.moon]
        env = "Pendulum-v1"
        env_kwargs.g = 1.6
        steps = 500
        batch_size = 3
        agent.td3.batch_size = 4
    """
    jobs = {job.folder: job for job in jobs_of(tmp_path, text)}
    assert len(jobs) == 16
    sizes = [job.config.batch_size for key, job in jobs.items() if "0.1" in key and job.seed == 7]
    assert sizes == [1, 2, 4, 3]
    job = jobs["wide-tau=0.2/moon/seed-3"]
    assert (job.env, job.options, job.steps) == ("Pendulum-v1", {"env_kwargs": {"g": 1.6}}, 500)
    assert job.config == trimtab.preset("sac").replace(batch_size=3, n_step=2, tau=0.2, hidden=512)
    shrunk = jobs_of(tmp_path, text, {"n_step": 5}, envs=["moon"], agents="wide", seeds=1, steps=9)
    assert [(job.steps, job.seed, job.config.n_step) for job in shrunk] == [(9, 0, 5)] * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "step = 5", "Did you mean 'steps'"),
        (BASE + "tau = 0.1", r"Settings go under \[settings\]"),
        (BASE + "[settings]\nbatchsize = 8", "td3 on Pendulum-v1: .* Did you mean 'batch_size'"),
        (BASE + "[env.Pendulum-v0]\ntau = 0.1", "Did you mean 'Pendulum-v1'"),
        (BASE + "[env.Pendulum-v1.agent.sac]\ntau = 0.1", "matches nothing listed"),
        (BASE + "[sweep]\ntau = 0.1", "needs a list"),
        (BASE + "[sweep]\ntau = [0.1, 0.1]", "would share the folder"),
        (BASE + "seeds = [1, 1]", "different seeds"),
        (BASE + "seeds = 5000\n[sweep]\nn_step = [1, 2, 3]", "15,000 runs"),
        (BASE + "steps = 1M", "need quotes"),
        ('agent = "td3"', r"agents = \[...\]"),
        ('agents = ["td3"]', "names no envs"),
        ('agents = ["td3"]\nenvs = ["Pendulun-v1"]', "Did you mean 'Pendulum-v1'"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, text, message):
    (tmp_path / "my.toml").write_text(text)
    with pytest.raises(trimtab.UsageError, match=message):
        trimtab.study(tmp_path / "my.toml", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_name_cannot_lead_out_of_the_folder(tmp_path):
    (job,) = jobs_of(tmp_path, 'envs = "E"\nseeds = 1\nagent."../../a b".agent = "td3"')
    assert (job.folder, job.agent_label) == ("a-b/E/seed-0", "../../a b")


@pytest.mark.parametrize("name", design.BUILT_IN)
def test_a_dry_run_lists_a_built_in_study(name, tmp_path, capsys):
    assert main(["study", name, "--dry-run", "--seeds", "1", "--out", str(tmp_path / "out")]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert sum(line.endswith(" new") for line in lines) == int(lines[-1].split()[0]) >= 10
    assert not list(tmp_path.iterdir())


def test_the_sprint_ablation_undoes_every_change_that_affects_learning():
    jobs = design.read_jobs(design.BUILT_IN["sprint-ablation"], {"seeds": 1}, {})
    sprint, sac = (trimtab.preset(name).to_dict() for name in ("sprint", "sac"))
    changed = {name for name in sac if sprint[name] != sac[name] and not name.endswith("_every")}
    undone = {name for job in jobs for name in changed if getattr(job.config, name) == sac[name]}
    assert undone == changed


def test_seeds_keep_their_group_and_new_ones_form_their_own(tmp_path):
    jobs = jobs_of(tmp_path, BASE + "seeds = 6")
    found = {job.folder: Standing("new") for job in jobs}
    found[jobs[0].folder] = Standing("finished", seed_group=(0, 1, 2))
    units = make_units(jobs[1:], found, 2)
    assert [([job.seed for job in unit.jobs], unit.seed_group) for unit in units] == [
        ([1, 2], (0, 1, 2)),
        ([3, 4], (3, 4)),
        ([5], None),
    ]


def test_a_folder_that_began_with_another_start_or_annealing_is_refused(tmp_path):
    folder = write_run(tmp_path, "ppo", 0, {}, anneal=True, anneal_steps="200k")
    folder.write_record(folder.read_record() | {"init_from": "runs/old/"})

    def status(start, length):
        config = trimtab.preset("ppo").replace(anneal=True, anneal_steps=length)
        return standing(Job("", config, "E", 0, 100_000, {"init_from": start}), folder).status

    assert status("runs/old", "200k") == "finished"
    with pytest.raises(trimtab.UsageError, match="anneal_steps 200000, and this asks for 300000"):
        status("runs/old", "300k")
    with pytest.raises(trimtab.UsageError, match='init_from "runs/old", and this asks for null'):
        status(None, "200k")


def test_a_time_replaces_the_steps_of_the_tables_above_it(tmp_path, capsys):
    text = 'agents = ["td3", "sac"]\nenvs = ["Pendulum-v1"]\nseeds = 1\ntime = "5m"\n'
    text += "agent.sac.steps = 500"
    budgets = [(job.steps, job.seconds) for job in jobs_of(tmp_path, text)]
    assert budgets == [(UNLIMITED, 300), (500, None)]
    assert {(job.steps, job.seconds) for job in jobs_of(tmp_path, text, time=9)} == {(UNLIMITED, 9)}
    assert main(["study", str(tmp_path / "my.toml"), "--dry-run"]) == 0
    assert "2 run(s) and 500 steps and 5m," in capsys.readouterr().out
    with pytest.raises(trimtab.UsageError, match="vmap needs steps"):
        trimtab.study(tmp_path / "my.toml", tmp_path / "out", vmap=2)


def test_a_timed_run_is_finished_until_it_is_given_more_time(tmp_path):
    folder = write_run(tmp_path, "td3", 0, {}, more=dict(steps=UNLIMITED, time=60, defaults=[]))

    def status(steps, seconds):
        return standing(Job("", trimtab.preset("td3"), "E", 0, steps, seconds=seconds), folder)[0]

    assert [status(UNLIMITED, seconds) for seconds in (60, 90)] == ["finished", "unfinished"]
    with pytest.raises(trimtab.UsageError, match="a time, and this for steps"):
        status(100_000, None)


def test_a_study_of_an_earlier_sprint_goes_on_and_its_new_seeds_match(tmp_path):
    old = edition("sprint", 1).replace(actor_lr=0.5)
    settings = old._fit_to_run(100_000).to_dict()
    del settings["bins"], settings["cooldown"]
    more = dict(edition=1, settings=settings)
    folder = write_run(tmp_path / "a/seed-0", "sprint", 0, {}, more=more)
    asked = trimtab.preset("sprint").replace(actor_lr=0.5)
    assert asked != old
    first, added = (Job(f"a/seed-{seed}", asked, "E", seed, 100_000) for seed in (0, 1))
    assert standing(first, folder).status == "finished"
    assert like_siblings([added], tmp_path)[0].config == old._fit_to_run(100_000)
    with pytest.raises(trimtab.UsageError, match=r"tau 0\.02, and this asks for 0\.3"):
        standing(dataclasses.replace(first, config=asked.replace(tau=0.3)), folder)
