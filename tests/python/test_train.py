"""flashcaps.train, and routing rules of the user's own."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import capsules
import flashcaps
from helpers import NARROW, fail, patterns, relative_error, rows, run, succeed, write_npz

SMALL = {"model": "capsnet", "channels": 16, "primary_types": 4, "decoder": False, "batch_size": 32}
IMAGES, LABELS = patterns(200)


def weights(run):
    return (Path(run) / "last.safetensors").read_bytes()


def test_is_the_command(data, tmp_path, capsys):
    expected = succeed("train", "--data", data, "--out", tmp_path / "command", "--steps", 9, "--fold", "2/4", *NARROW)
    with torch.no_grad(), torch.autocast("cpu"):
        summary = flashcaps.train(data, out=tmp_path / "python", steps=9, fold=(2, 4), time=None, **SMALL)
    assert weights(summary["run"]) == weights(expected["run"])
    assert (summary.keys(), Path(summary["report"]).exists()) == (expected.keys(), True)
    assert "epoch 1" in capsys.readouterr().err  # sys.stderr, which a notebook shows.


@pytest.mark.parametrize(
    "arrays",
    [
        (IMAGES, LABELS),
        (torch.tensor(IMAGES).permute(0, 3, 1, 2) / 255, torch.tensor(LABELS)),
        (IMAGES[..., 0], np.array(["0", "1", "2", "3"], object)[LABELS]),
        {"x_train": IMAGES[:150], "y_train": list(LABELS[:150]), "x_test": IMAGES[150:], "y_test": LABELS[150:]},
    ],
    ids=["arrays", "tensors", "text-labels", "splits"],
)
def test_takes_arrays(arrays, tmp_path):
    flashcaps.train(arrays, out=tmp_path, steps=60, **SMALL)
    predicted = [int(prediction["label"]) for prediction in flashcaps.load(tmp_path).predict(IMAGES)]
    assert np.mean(predicted == LABELS) > 0.9


def test_takes_arrays_without_labels_and_leaves_the_threads_alone(tmp_path):
    threads = torch.get_num_threads()
    small = {"model": "infomax-capsnet", "width": 4, "code_dims": 16, "threads": threads + 1}
    flashcaps.train(IMAGES[:100], unlabeled=IMAGES[100:], out=tmp_path, steps=2, image_size=(8, 12), **small)
    assert flashcaps.load(tmp_path).embed(IMAGES).shape == (200, 16)
    assert torch.get_num_threads() == threads


def test_is_the_same_under_any_default_type_and_in_inference_mode(data, tmp_path):
    flashcaps.train(data, out=tmp_path / "plain", steps=3, **SMALL)
    expected = flashcaps.load(tmp_path / "plain").predict(IMAGES[:2])
    with torch.inference_mode():
        flashcaps.train(data, out=tmp_path / "inference", steps=3, **SMALL)
    torch.set_default_dtype(torch.float64)
    try:
        flashcaps.train(data, out=tmp_path / "double", steps=3, **SMALL)
        assert flashcaps.load(tmp_path / "double").predict(IMAGES[:2]) == expected
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert weights(tmp_path / "plain") == weights(tmp_path / "inference") == weights(tmp_path / "double")


def test_a_callback_sees_each_epoch_and_may_end_the_run(data, tmp_path, capsys):
    seen = []
    summary = flashcaps.train(
        data, out=tmp_path, epochs=9, quiet=True, on_epoch=lambda x: seen.append(x) or len(seen) == 2, **SMALL
    )
    assert capsys.readouterr().err == ""
    assert [row["epoch"] for row in seen] == [1, 2]
    assert summary["steps"] == seen[-1]["step"] == flashcaps.train(resume=tmp_path)["steps"]
    assert flashcaps.load(tmp_path).predict(IMAGES[0])[0]["probabilities"] is not None
    assert "not finished" not in Path(succeed("report", tmp_path)["report"]).read_text()


def test_patience_ends_a_run_and_quiet_keeps_warnings(tmp_path):
    noise = write_npz(tmp_path / "noise.npz", images=IMAGES, labels=np.random.default_rng(0).integers(4, size=200))
    flags = ["--epochs", 40, "--patience", 2, "--quiet", "--set", "shift=0.1", "--augment", "none", "--json", *NARROW]
    result = run("train", "--data", noise, "--out", tmp_path / "run", *flags)
    assert [line.split(":")[0] for line in result.stderr.splitlines()] == ["warning"]
    assert len(rows(tmp_path / "run/metrics.csv")) == json.loads(result.stdout)["best"]["epoch"] + 2 < 40


def test_errors_are_pythons(data, tmp_path):
    with pytest.raises(ValueError, match="did you mean 'epochs'"):
        flashcaps.train(data, epoch=3)
    with pytest.raises(ValueError, match="labels"):
        flashcaps.train((IMAGES, LABELS[:7]))
    with pytest.raises(FileNotFoundError):
        flashcaps.train(tmp_path / "nothing")
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError):
        flashcaps.train(data, out=tmp_path / "file/run")


def test_ctrl_c_saves_the_run_and_reaches_python(tmp_path):
    np.savez(tmp_path / "data.npz", images=IMAGES, labels=LABELS)
    program = f"""
import flashcaps, numpy, signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
try:
    flashcaps.train(dict(numpy.load("data.npz")), out="stopped", steps=600, **{SMALL})
except KeyboardInterrupt:
    print("interrupted")
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, **pipes) as process:
        next(line for line in process.stderr if line.startswith("epoch 2"))
        process.send_signal(signal.SIGINT)
        assert "--resume" in process.stderr.read()
        assert process.stdout.read() == "interrupted\n"
    assert int(rows(tmp_path / "stopped/metrics.csv")[-1]["step"]) < 600
    flashcaps.train(resume=tmp_path / "stopped")
    flashcaps.train((IMAGES, LABELS), out=tmp_path / "whole", steps=600, **SMALL)
    assert weights(tmp_path / "stopped") == weights(tmp_path / "whole")


def test_a_rule_of_ones_own_trains_in_the_same_loop(data, tmp_path):
    @flashcaps.routing_rule
    def oracle(u, weight, iterations):
        return capsules.dynamic_routing(u, weight, iterations)

    @torch.library.custom_op("lab::fused", mutates_args=())
    def fused(u: torch.Tensor, weight: torch.Tensor, iterations: int) -> torch.Tensor:
        return flashcaps.dynamic_routing(u, weight, iterations)

    def backward(context, grad):
        _, pull_back = torch.func.vjp(capsules.dynamic_routing, *context.saved_tensors)
        return *pull_back(grad), None

    fused.register_autograd(backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs[:2]))

    def capsules_after(rule):
        out = tmp_path / rule.replace(":", "")
        flashcaps.train(data, out=out, steps=8, routing=rule, precision="fp32", **SMALL)
        return torch.tensor(flashcaps.load(out).embed(IMAGES))

    ours = capsules_after("dynamic")
    assert max(relative_error(capsules_after(rule), ours) for rule in ("oracle", "lab::fused")) < 1e-2
    assert "only in a Python program" in fail("eval", tmp_path / "oracle", "--data", data, code=2)
    groups = succeed("report", tmp_path / "dynamic", tmp_path / "oracle", "--out", tmp_path / "both.html")["groups"]
    assert [group["name"] for group in groups] == ["capsnet routing=dynamic", "capsnet routing=oracle"]


def test_a_faulty_rule_is_named(data, tmp_path):
    def train(name, rule):
        flashcaps.train(data, out=tmp_path / name, steps=1, routing=rule, **SMALL)

    @flashcaps.routing_rule
    def faulty(u, weight, iterations):
        return u

    with pytest.raises(ValueError, match=r"faulty must give \[batch, 4, 16\]"):
        train("shape", "faulty")
    with pytest.raises(ValueError, match="did you mean 'faulty'"):
        train("name", "fautly")
    with pytest.raises(ValueError, match="must take"):
        train("name", "aten::matmul")
    assert not (tmp_path / "name").exists()

    @flashcaps.routing_rule
    def faulty(u, weight, iterations):  # noqa: F811, as when a notebook's cell runs again
        raise KeyError("its own")

    with pytest.raises(KeyError, match="its own"):
        train("raises", "faulty")


def test_the_module_is_the_command(fashion_run):
    def module(*arguments):
        return subprocess.run([sys.executable, "-m", "flashcaps", *arguments], capture_output=True, text=True)

    assert json.loads(module("inspect", fashion_run, "--json").stdout) == succeed("inspect", fashion_run)
    wrong = module("trian")
    assert (wrong.returncode, "did you mean 'train'" in wrong.stderr) == (2, True)


def test_another_pytorch_gets_a_clear_message():
    program = "import torch; torch.__version__ = '2.99.0'; import flashcaps"
    last = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr.splitlines()[-1]
    assert last.startswith("ImportError: this flashcaps was built for PyTorch")
    assert "2.99.0 is installed" in last
