"""Runs stored by every format version still open, score the same and resume. Never regenerate these files."""

import json
import shutil
from pathlib import Path

import pytest

from helpers import SAMPLE, succeed

STORED = sorted(path.parent for path in Path(__file__).parent.glob("*/config.json"))
pytestmark = pytest.mark.parametrize("stored", STORED, ids=lambda path: path.name)


def test_model_scores_the_same(stored):
    expected = json.loads((stored / "expected.json").read_text())
    (prediction,) = succeed("predict", stored, SAMPLE.parent / "sneaker.png", "--topk", 10)
    assert prediction["scores"] == pytest.approx(expected["scores"], abs=1e-5)
    assert succeed("eval", stored, "--data", SAMPLE, "--split", "val")["confusion_matrix"] == expected["confusion"]


def test_run_gets_a_report(stored, tmp_path):
    run = shutil.copytree(stored, tmp_path / "run")
    succeed("report", run, "--data", SAMPLE)
    assert all(words in (run / "report.html").read_text() for words in ("Confusion matrix", "has not finished"))


def test_run_resumes_with_the_same_split(stored, tmp_path):
    run = shutil.copytree(stored, tmp_path / "run")
    steps = json.loads((stored / "config.json").read_text())["steps"]
    assert succeed("inspect", run / "last.safetensors")["steps"] < steps
    succeed("train", "--resume", run, "--data", SAMPLE)
    assert succeed("inspect", run / "last.safetensors")["steps"] == steps
    # An ELU capsnet's rates follow this setting, and these runs were begun without it.
    assert succeed("inspect", run / "last.safetensors")["settings"].get("elu_gain", 1) == 1
    assert (run / "split.csv").read_text() == (stored / "split.csv").read_text()
    assert (run / "metrics.csv").read_text().startswith((stored / "metrics.csv").read_text())
