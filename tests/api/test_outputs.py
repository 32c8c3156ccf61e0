"""Outputs replace only their own kind, and appear whole."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from helpers import SAMPLE, TINY, command, fail, succeed

QUERY = SAMPLE.parent / "sneaker.png"


@pytest.fixture(params=["result.json", "grid.png", "rows.npy", "page.html", "model.onnx"])
def output(request, fashion_run, data, tmp_path):
    """A command's arguments, which end with the file that it writes."""
    if request.param == "result.json":
        succeed("train", "--data", data, "--out", tmp_path / "run", "--steps", 1, "--test-fraction", 0.2, *TINY)
    return [
        *{
            "result.json": ["train", "--resume", tmp_path / "run", "--result"],
            "grid.png": ["neighbors", fashion_run, QUERY, "--data", data, "--grid"],
            "rows.npy": ["embed", fashion_run, "--data", data, "--out"],
            "page.html": ["report", fashion_run, "--out"],
            "model.onnx": ["export", fashion_run, "--out"],
        }[request.param],
        tmp_path / "new" / request.param,
    ]


def test_replaces_its_own_kind_and_nothing_else(output):
    path = output[-1]
    succeed(*output)
    bystander = path.with_name(path.name + ".partial")
    bystander.write_text("mine")
    succeed(*output)
    path.write_text('{"mine": 1}')
    assert "not replaced" in fail(*output)
    assert (path.read_text(), bystander.read_text()) == ('{"mine": 1}', "mine")
    assert not list(path.parent.glob(".*"))


def test_an_edited_output_is_the_user_s(fashion_run, data, tmp_path):
    grid = ["neighbors", fashion_run, QUERY, "--data", data, "--grid", tmp_path / "grid.png"]
    succeed(*grid)
    Image.open(tmp_path / "grid.png").rotate(180).save(tmp_path / "grid.png")
    assert "not replaced" in fail(*grid)
    embed = ["embed", fashion_run, "--data", data, "--out", tmp_path / "rows.npy"]
    succeed(*embed)
    np.save(tmp_path / "rows.npy", np.load(tmp_path / "rows.npy") * 2)
    assert "not replaced" in fail(*embed)
    (tmp_path / "rows.npy").unlink()
    (tmp_path / "rows.npy.json").write_text('{"mine": 1}')
    assert "rows.npy.json exists" in fail(*embed)


@pytest.mark.parametrize(
    ("name", "code"), [("run/config.json", 2), ("run", 2), ("recipe.json", 1), ("recipe.json/result.json", 1)]
)
def test_a_result_is_checked_before_training(tmp_path, name, code):
    (tmp_path / "recipe.json").write_text('{"steps": 1}')
    fail(
        "train", "--data", SAMPLE, "--config", "recipe.json", "--out", "run", "--result", name, code=code, cwd=tmp_path
    )
    assert [path.name for path in tmp_path.iterdir()] == ["recipe.json"]


def test_racing_embeddings_leave_one_whole_pair(fashion_run, data, tmp_path):
    arguments = ["embed", fashion_run, "--data", data, "--out", tmp_path / "rows.npy", "--threads", 1, "--limit"]
    processes = [subprocess.Popen(command(*arguments, limit)) for limit in range(20, 26)]
    assert [process.wait() for process in processes] == [0] * 6
    succeed("neighbors", fashion_run, QUERY, "--data", tmp_path / "rows.npy", "--grid", tmp_path / "grid.png")


def test_an_embedding_s_lock_does_not_follow_its_file(fashion_run, data, tmp_path, monkeypatch):
    """A racing writer changes what the name leads to, as this one does when it replaces a link."""
    embed = ["embed", fashion_run, "--data", data, "--limit", 20, "--out"]
    succeed(*embed, tmp_path / "rows.npy")
    for suffix in (".npy", ".npy.json"):
        (tmp_path / f"link{suffix}").symlink_to(f"rows{suffix}")
    monkeypatch.setenv("FLASHCAPS_DATA", str(tmp_path / "cache"))
    for _ in range(2):
        succeed(*embed, tmp_path / "link.npy")
    assert len(list((tmp_path / "cache/outputs").iterdir())) == 1


def test_a_refused_resume_changes_nothing(data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    succeed("train", "--data", data, "--out", tmp_path / "run", "--steps", 2, *TINY)
    before = {path: (path.read_bytes(), path.stat().st_ino) for path in (tmp_path / "run").iterdir()}
    for name in ("train-labels-idx1-ubyte", "train-images-idx3-ubyte"):
        (copy / name).write_bytes((copy / name).read_bytes()[:-1] + b"\1")
        assert "the data has changed" in fail("train", "--resume", tmp_path / "run", "--data", copy, "--threads", 1)
        assert {path: (path.read_bytes(), path.stat().st_ino) for path in (tmp_path / "run").iterdir()} == before


@pytest.mark.parametrize("form", [[], ["--csv"], ["--json"]])
def test_a_full_stdout_is_an_error(fashion_run, form):
    images = SAMPLE / "train-images-idx3-ubyte.gz"
    with open("/dev/full", "w") as full:
        result = subprocess.run(command("predict", fashion_run, images, *form), stdout=full, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (1, b"error: cannot write the result: No space left on device\n")


@pytest.mark.parametrize("stderr", ["full", "closed", "unread"])
def test_training_outlives_its_stderr(data, tmp_path, stderr):
    def spoil():
        if stderr == "closed":
            return os.close(2)
        reader, writer = os.pipe()
        os.close(reader)
        return os.dup2(os.open("/dev/full", os.O_WRONLY) if stderr == "full" else writer, 2)

    arguments = command("train", "--data", data, "--out", tmp_path, "--steps", 20, "--json", *TINY)
    result = subprocess.run(arguments, stdout=subprocess.PIPE, preexec_fn=spoil, check=True)
    assert json.loads(result.stdout)["steps"] == succeed("inspect", tmp_path / "last.safetensors")["steps"] == 20
