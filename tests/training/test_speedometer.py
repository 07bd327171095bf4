from types import SimpleNamespace

from trimtab.training import speedometer


def test_a_steady_speed_counts_no_compilation(monkeypatch):
    times = iter([0, 1, 21, *range(22, 40)])
    monkeypatch.setattr(speedometer, "time", SimpleNamespace(monotonic=lambda: next(times)))
    meter = speedometer.Speedometer(60)
    readings = [(meter.read(steps), meter.steady) for steps in range(100, 1300, 100)]
    assert {speed for speed, steady in readings if steady} == {100}
