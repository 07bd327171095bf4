"""Runs stored in each released format. They are never regenerated: every release must open them."""

import shutil
from pathlib import Path

import pytest

import trimtab

RELEASED = Path(__file__).parent / "released"


def test_format_1_loads_and_resumes(tmp_path):
    folder = shutil.copytree(RELEASED / "format-1", tmp_path / "run")
    assert trimtab.load(folder, "best").step == 48
    assert trimtab.load(folder)([0, 1, 0]) == pytest.approx([0.195963], abs=1e-5)
    assert trimtab.resume(folder).value([0, 1, 0]) == pytest.approx(9.28568, abs=1e-3)
    run = trimtab.resume(folder, steps=120)
    assert [one.step for one in run.evaluations] == [48, 80, 120]
    assert run.evaluations[0].mean == -110.78293204195475
