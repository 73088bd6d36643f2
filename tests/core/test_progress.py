import logging

from fewsight.core import progress


def test_a_slow_first_step_does_not_enter_the_estimate(monkeypatch, caplog):
    times = iter([0, 100, 110])
    monkeypatch.setattr(progress.time, "monotonic", lambda: next(times))
    with caplog.at_level(logging.INFO, "fewsight"), progress.track("Training", 31) as advance:
        advance(1, "loss 2")
        advance(10, "loss 1")
    assert caplog.messages == ["Training 1/31  loss 2", "Training 11/31  loss 1  0:00:20 left"]
