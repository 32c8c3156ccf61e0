"""What can be known of training on a GPU without one."""

import os

import pytest
import torch

from flashcaps import _native
from helpers import NARROW, SAMPLE, fail, succeed


@pytest.mark.parametrize("model", _native.model_names())
def test_a_step_never_waits_for_the_device(data, model):
    settings = {"data": str(data), "model": model, "augment": "flip", "decoys": "0.3", "batch_size": "8"}
    _native.take_steps_on_meta(settings | {"erase": "0.3"}, False)


def test_the_meta_device_notices_a_wait(data):
    with pytest.raises((ValueError, NotImplementedError), match="meta"):
        _native.take_steps_on_meta({"data": str(data), "model": "cnn"}, True)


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
        assert "sees 0 GPUs; pass --device cpu" in fail(*arguments, "--device", "cuda")


@pytest.mark.parametrize("model", ["capsnet", "vb-capsnet"])
def test_the_cuda_kernels_arithmetic_trains_as_the_cpus(data, tmp_path, model):
    arguments = ["--data", data, "--model", model, "--steps", 6, "--precision", "fp32", *NARROW]
    off, host = (
        succeed("train", *arguments, "--out", tmp_path / x, env=os.environ | {"FLASHCAPS_CUDA_KERNELS": x})["best"]
        for x in ("off", "host")
    )
    assert host["val_loss"] == pytest.approx(off["val_loss"], rel=1e-3)
    assert host["val_loss"] != off["val_loss"]
