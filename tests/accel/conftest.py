import pytest


@pytest.fixture(autouse=True)
def kernels_on_small_maps(monkeypatch):
    monkeypatch.delenv("FEWSIGHT_ACCEL", raising=False)
    monkeypatch.setattr("fewsight.accel.kernels._MIN_VALUES", 0)
