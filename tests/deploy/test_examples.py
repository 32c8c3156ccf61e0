"""The Python examples. Those of ONNX and C++ run beside their features' tests."""

import json
import subprocess
import sys

import pytest

from helpers import EXAMPLES, NARROW, SAMPLE

pytestmark = pytest.mark.slow


def run_example(folder, name, *arguments):
    return subprocess.check_output([sys.executable, EXAMPLES / name, *map(str, arguments)], cwd=folder, text=True)


@pytest.mark.parametrize(
    "name", ["from_arrays.py", "own_network.py", "fgsm.py", "grad_cam.py", "with_lightning.py", "recommender.py"]
)
def test_ends_with_a_good_score(tmp_path, name):
    assert float(run_example(tmp_path, name).split()[-1]) > 0.65


@pytest.mark.parametrize("name", ["segcaps.py", "volumes.py"])
def test_segments_better_than_the_background_alone(tmp_path, name):
    assert float(run_example(tmp_path, name).split()[-1]) > 0.95


def test_own_routing_learns(tmp_path):
    settings = ["--set", "routing=Consensus", "--epochs", 3, "--lr", 0.003, *NARROW]
    run_example(tmp_path, "own_routing.py", "train", "--data", SAMPLE, "--out", "run", *settings)
    score = json.loads(run_example(tmp_path, "own_routing.py", "eval", "run", "--data", SAMPLE, "--json"))
    assert score["accuracy"] > 0.65
