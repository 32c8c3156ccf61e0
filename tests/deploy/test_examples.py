"""The Python examples. Those of ONNX and C++ run beside their features' tests."""

import json
import subprocess
import sys

import pytest

from helpers import EXAMPLES, NARROW, SAMPLE

pytestmark = pytest.mark.slow


def run_example(folder, name, *arguments):
    return subprocess.check_output([sys.executable, EXAMPLES / name, *map(str, arguments)], cwd=folder, text=True)


@pytest.mark.parametrize("name", ["from_arrays.py", "own_network.py"])
def test_learns(tmp_path, name):
    assert float(run_example(tmp_path, name).split()[-1]) > 0.65


def test_own_routing_learns(tmp_path):
    settings = ["--set", "routing=self_attention", "--epochs", 3, "--lr", 0.003, *NARROW]
    run_example(tmp_path, "own_routing.py", "train", "--data", SAMPLE, "--out", "run", *settings)
    score = json.loads(run_example(tmp_path, "own_routing.py", "eval", "run", "--data", SAMPLE, "--json"))
    assert score["accuracy"] > 0.65
