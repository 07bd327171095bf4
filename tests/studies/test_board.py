import trimtab
from trimtab.studies.board import Board
from trimtab.studies.jobs import Job
from trimtab.studies.units import Message


def test_a_groups_warning_is_shown_after_its_first_run_has_ended(capsys):
    job = Job("a", trimtab.preset("td3"), "E", 0, 10, labels={"agent": "td3", "env": "E"})
    board = Board([job], {"a": 0}, 0, True)
    board.take(Message("a", "finished"))
    board.take(Message("a", "warning", "It is late."))
    board.close()
    assert "Warning: It is late." in capsys.readouterr().err
