"""What can be known of training on a GPU without one."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from helpers import NARROW, SAMPLE, TINY, fail, run, succeed


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_every_command_says_that_there_is_no_gpu(fashion_run, tmp_path):
    image = SAMPLE.parent / "sneaker.png"
    for arguments in (
        ["train", "--data", SAMPLE],
        ["eval", fashion_run, "--data", SAMPLE],
        ["predict", fashion_run, image],
        ["embed", fashion_run, "--data", SAMPLE, "--out", tmp_path / "out.npy"],
        ["neighbors", fashion_run, image, "--data", SAMPLE],
        ["report", fashion_run],
        ["bench"],
    ):
        assert "; or pass --device cpu" in fail(*arguments, "--device", "cuda")


@pytest.mark.parametrize("model", ["capsnet", "vb-capsnet"])
def test_the_cuda_kernels_arithmetic_trains_as_the_cpus(data, tmp_path, model):
    arguments = ["--data", data, "--model", model, "--steps", 6, "--precision", "fp32", *NARROW]
    off, host = (
        succeed("train", *arguments, "--out", tmp_path / x, env=os.environ | {"FLASHCAPS_CUDA_KERNELS": x})["best"]
        for x in ("off", "host")
    )
    assert host["val_loss"] == pytest.approx(off["val_loss"], rel=1e-3)
    assert host["val_loss"] != off["val_loss"]


DRIVER = r"""
#include <cstdlib>
#include <cstring>
extern "C" {
int cuDriverGetVersion(int* version) { *version = 13000; return 0; }
int cuInit(unsigned) { return std::atoi(std::getenv("STATUS")); }
int cuGetErrorName(int, const char** name) { *name = "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"; return 0; }
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
int cuDeviceGetName(char* name, int, int) { std::strcpy(name, "Mock T4"); return 0; }
}
"""


@pytest.mark.skipif(torch.version.cuda is not None, reason="this PyTorch would call the mock driver")
@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"STATUS": "0"}, "built for the CPU alone, so it cannot use your Mock T4. Install"),
        ({"STATUS": "803"}, "finds no GPU (CUDA_ERROR_SYSTEM_DRIVER_MISMATCH). Check"),
        ({"STATUS": "100", "CUDA_VISIBLE_DEVICES": ""}, 'CUDA_VISIBLE_DEVICES="" hides every GPU. Unset it'),
    ],
)
def test_an_unused_driver_is_explained(data, tmp_path, variables, cause):
    subprocess.run(
        ["c++", "-xc++", "-shared", "-fPIC", "-", "-o", tmp_path / "libcuda.so.1"], input=DRIVER.encode(), check=True
    )
    env = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    env |= variables | {"LD_LIBRARY_PATH": str(tmp_path)}
    train = ["train", "--data", data, "--steps", 1, *TINY, "--out"]
    assert cause in run(*train, tmp_path / "auto", env=env).stderr
    assert cause in fail(*train, tmp_path / "cuda", "--device", "cuda", env=env)
    chosen = run(*train, tmp_path / "cpu", "--device", "cpu", env=env).stderr
    assert "warning" not in chosen
    assert "device cpu (" in chosen


def test_a_run_resumes_in_another_precision(tmp_path):
    stopped = shutil.copytree(Path(__file__).parent.parent / "formats/v1", tmp_path / "run")
    assert (
        succeed("train", "--resume", stopped, "--data", SAMPLE, "--precision", "bf16", "--device", "cpu")["device"]
        == "cpu"
    )
    assert json.loads((stopped / "config.json").read_text())["precision"] == "bf16"
