import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trimtab.comparison import numbers
from trimtab.comparison.table_file import read_curves
from trimtab.errors import UsageError

HEADER = "agent,env,seed,step,return\n"


def read(tmp_path, content):
    path, warnings = tmp_path / "curves.csv", []
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_curves(path, warnings), warnings


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "a,E,1,5000,-1.5\na,E,1,10000,1234.5\n",
        "\ufeffAgent, Env, Seed, Step, Return\r\n a , E, 1, 1e4, 1234.5\r\n\r\na,E,1,5k,−1.5",
        "Results\nsep=;\nagent;env;seed;step;return\na;E;1;5.000;-1,5\n;;;;\na;E;1;10.000;1.234,5\n",
        HEADER + 'a,E,1.0,"5,000",(1.50)\n# more\n' + HEADER + 'a,E,1,"10,000","1,234.50"\n',
        "\treturn\tnote\tstep\tseed\tenv\tagent\n0\t-1.5\t\t5000.0\t1\tE\ta\n"
        "1\t1 234.5\tx\t10000.0\t1\tE\ta\n2\t-1.5\t\t5000.0\t1\tE\ta\n",
    ],
)
def test_files_as_people_save_them_give_the_same_curve(tmp_path, text):
    (curve,), warnings = read(tmp_path, text)
    assert (curve.agent, curve.env, curve.seed, warnings) == ("a", "E", "1", [])
    assert (curve.steps.tolist(), curve.returns.tolist()) == ([5000, 10_000], [-1.5, 1234.5])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("agent,env,step,return\na,E,1,2", "It lacks: seed"),
        ("", "needs a header"),
        (HEADER, "no rows"),
        (HEADER + "a,E,0,1,high", "line 2: the return 'high' is not a number"),
        (HEADER + 'a,E,0,1,"1,234"', "line 2: .* decimal mark or a thousands mark"),
        (HEADER + 'a,E,0,1,1.5\na,E,0,2,"1,5"', "line 3: .* another decimal mark"),
        (HEADER + "a,E,0,1,1,234.5", "line 2: 6 cell.* in quotes"),
        (HEADER + "a,E,0,1.5,2", "not a whole number"),
        (HEADER + "a,E,0,1,2\n,E,0,2,2", "line 3: the agent is empty"),
        (HEADER + "a,E,0,1,2\na,E,0,1,3", "line 3: line 2 gives another return"),
        ((HEADER + "a,E,0,1,2").encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_unclear_file_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, content)


def test_a_curve_that_ends_in_nan_has_diverged_and_gaps_are_reported(tmp_path):
    (curve,), (warning,) = read(tmp_path, HEADER + "a,E,0,1,\na,E,0,2,5\na,E,0,3,NaN\n")
    assert (curve.status, curve.returns.tolist()) == ("diverged", [5])
    assert "line 2" in warning


CELLS = [
    "1",
    "-2.5",
    "1.234",
    "1,234",
    "1,5",
    "1e3",
    "1.5E-2",
    "nan",
    "-inf",
    "",
    "2k",
    "1e",
    " 7 ",
]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.lists(st.sampled_from(CELLS), min_size=1, max_size=3), min_size=1, max_size=3))
def test_reading_plain_chunks_at_once_changes_no_number_and_no_refusal(chunks):
    column = numbers.Column()
    for chunk in chunks:
        column.add(chunk)
    try:
        expected = numbers._read_cells(sum(chunks, []), whole=False, point=".")  # noqa: RUF017
    except numbers.Unreadable:
        with pytest.raises(numbers.Unreadable):
            column.read(whole=False, point=".")
    else:
        values, empty = column.read(whole=False, point=".")
        assert empty.tolist() == [value is None for value in expected]
        finite = np.where(np.isfinite(values), values, np.nan)
        np.testing.assert_array_equal(finite, np.array(expected, float))


def test_a_line_far_down_is_named_after_cells_with_line_breaks(tmp_path):
    rows = [f'"a\nb",E,0,{step},1.5\n' for step in range(2_000)]
    with pytest.raises(UsageError, match="line 4002: the return '1,5' has another decimal mark"):
        read(tmp_path, HEADER + "".join(rows) + 'a,E,0,1,"1,5"\n')
