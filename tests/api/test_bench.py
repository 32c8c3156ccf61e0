import pytest

from helpers import fail, succeed


@pytest.mark.slow
def test_check_compares_every_operator():
    rows = succeed("bench", "--check", "--batch-size", 2)
    assert [row["workload"] for row in rows] == ["dynamic10", "dynamic100", "vb", "em", "conv3x3", "conv9x9"]
    assert all(0 < row["error"] < (1e-3 if row["workload"] in ("vb", "em") else 1e-4) for row in rows)


def test_times_a_training_step_by_part():
    (row,) = succeed("bench", "capsnet", "--batch-size", 2, "--precision", "fp32")
    assert row["images_per_second"] == pytest.approx(2 / row["seconds"])
    assert list(row["parts"]) == ["data", "forward", "backward", "optimiser"]


def test_offers_the_nearest_workload():
    assert "did you mean 'capsnet'" in fail("bench", "capsnets", code=2)
