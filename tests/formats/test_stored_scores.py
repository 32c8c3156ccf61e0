"""The score that a finished run stored still serves a comparison. Never regenerate these files."""

from pathlib import Path

from helpers import succeed

HERE = Path(__file__).parent


def test_a_finished_run_compares_without_its_model(tmp_path):
    finished, stopped = succeed("report", HERE / "finished/v1", HERE / "v1-em", cwd=tmp_path)["groups"]
    assert (finished["split"], finished["mean"], stopped["mean"]) == ("val", 0.78, 0.525)
