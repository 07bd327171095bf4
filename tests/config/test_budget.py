import datetime
import math

import pytest

from trimtab import UsageError
from trimtab.config.budget import UNLIMITED, as_duration, overlaid, parse_budget, parse_time


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        *[(90, 90), (0.5, 0.5), ("90", 90), ("90s", 90), (" 5M ", 300), ("1.5h", 5_400)],
        *[("1h30m", 5_400), ("1 hour 2 mins 3 sec", 3_723), ("5 minutes", 300), ("2d", 172_800)],
        (datetime.timedelta(minutes=2), 120),
    ],
)
def test_a_time_is_read_as_people_write_it(given, seconds):
    assert parse_time(given) == parse_time(as_duration(seconds)) == seconds


@pytest.mark.parametrize(
    "given",
    ["", "soon", "5ms", "1:30", "1h30", "30m1h", "-5m", "0s", 0, True, math.nan, "9999d", 9**400],
)
def test_what_is_no_time_or_is_ambiguous_is_refused(given):
    with pytest.raises(UsageError, match="time must be"):
        parse_time(given)


def test_a_time_lifts_the_default_steps_and_a_later_budget_replaces_an_earlier_one():
    assert parse_budget(None, None) == (1_000_000, None)
    assert parse_budget(None, "1m") == (UNLIMITED, 60)
    assert parse_budget("2k", "1m") == (2_000, 60)
    assert overlaid({"steps": 5, "tau": 1}, {"time": 2}, {"gamma": 0}) == dict(
        tau=1, time=2, gamma=0
    )
