import runpy
from pathlib import Path

import pytest

import trimtab
from tests.helpers import train
from tests.probes import Constant

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def test_own_network(example):
    names = example("own_network.py")
    assert set(names["policy"]._weights.critics[1].params) == {"in", "block", "out"}
    for reopen in (trimtab.load, trimtab.resume):
        with pytest.raises(trimtab.UsageError, match="pass it again: network="):
            reopen("runs/residual")
    assert trimtab.resume("runs/residual", 1_010, network=names["residual"]).step == 1_010
    with pytest.raises(trimtab.UsageError, match="built-in networks"):
        trimtab.export(names["policy"], "policy.onnx")
    shared = train("paac", Constant, 32, shared_network=True, network=names["residual"])
    assert shared.policy._weights.actor.net.params.keys() == {"in", "block", "out"}
    with pytest.raises(trimtab.UsageError, match=r"K-FAC needs.*custom"):
        train("acktr", Constant, 32, network=names["residual"])
    with pytest.raises(trimtab.UsageError, match=r"actor network returns shape \(2, 5\)"):
        train("td3", Constant, 10, network=lambda role, outputs: names["residual"](role, 5))


@pytest.mark.slow
def test_own_wrapper(example):
    metrics = example("own_wrapper.py")["run"].evaluations[-1].metrics
    assert metrics.keys() == {"torque", "is_success"} and 0 < metrics["torque"] <= 2


@pytest.mark.slow
def test_own_callback(example):
    run = example("own_callback.py")["run"]
    assert run.step < 100_000 and run.evaluations[-1].mean >= 50
    assert trimtab.load("runs/good.safetensors").step == run.step


@pytest.mark.slow
def test_curriculum(example):
    run = example("curriculum.py")["run"]
    assert run.evaluations[-1].metrics["is_success"] >= 0.8 and run.config.actor_lr == 3e-4


@pytest.mark.slow
def test_the_notebook_has_live_bars_workers_curves_and_tables(tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(EXAMPLES / "notebook.ipynb", 4)
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    assert not [one.text for own in outputs for one in own if one.output_type == "stream"]
    _, run, comparison, study = ("".join(one.data["text/html"] for one in own) for own in outputs)
    assert run.count("<progress") == 1 and 'value="1.000"' in run and "success 100%" in run
    assert "4/4 runs" in study and "Compared by is_success" in comparison
    assert all('class="mean' in page and "<table>" in page for page in (run, comparison, study))
