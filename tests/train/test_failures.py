"""Runs that are killed, stopped, starved or misconfigured."""

import json
import random
import resource
import shutil
import signal
import subprocess
import time

import pytest

from helpers import NARROW, SAMPLE, SMALL_DEFAULT, command, fail, patterns, succeed, write_folders, write_idx

STEPS = 600
LONG = ["--steps", STEPS, *SMALL_DEFAULT]
MODELS = ["best.safetensors", "last.safetensors"]


def contents(folder, names=MODELS):
    return [(folder / name).read_bytes() for name in names]


def start(*arguments):
    return subprocess.Popen(command(*arguments), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def wait_for(process, condition):
    while not condition() and process.poll() is None:
        time.sleep(0.001)


def interrupt(data, out):
    """Presses Ctrl-C once steps are under way. Returns the exit code and what was printed from then on."""
    with start("train", "--data", data, "--out", out, *LONG) as process:
        next(line for line in process.stderr if line.startswith("epoch 2"))
        process.send_signal(signal.SIGINT)
        printed = process.stderr.read()
    return process.returncode, printed


@pytest.fixture(scope="module")
def undisturbed(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    succeed("train", "--data", data, "--out", out, *LONG)
    return out


@pytest.fixture
def stopped(data, tmp_path):
    interrupt(data, tmp_path / "stopped")
    return tmp_path / "stopped"


def test_a_run_that_read_no_split_from_its_table_resumes_as_it_began(tmp_path):
    images, labels = patterns(96)
    paths = write_folders(tmp_path / "data", images, labels, "{index}.png")
    lines = [f"{path},{label},{at % 4 == 0}\n" for at, (path, label) in enumerate(zip(paths, labels, strict=True))]
    (tmp_path / "data/labels.csv").write_text("path,label,checked\n" + "".join(lines))
    interrupt(tmp_path / "data", tmp_path / "run")
    before = (tmp_path / "run/split.csv").read_text()
    (tmp_path / "data/labels.csv").write_text("path,label,is_test\n" + "".join(lines))
    succeed("train", "--resume", tmp_path / "run")
    assert (tmp_path / "run/split.csv").read_text() == before


@pytest.mark.slow
def test_resume_after_kills_ends_with_the_same_weights(data, undisturbed, tmp_path):
    state = tmp_path / "resume.safetensors"
    delays = random.Random(0)
    with start("train", "--data", data, "--out", tmp_path, *LONG) as process:
        wait_for(process, (tmp_path / "config.json").exists)
        process.kill()
    # Just after the first checkpoint, then in the middle of writing one, then at any time.
    moments = [state.exists, lambda: any(tmp_path.glob("*.partial")), lambda: delays.random() < 0.002]
    for moment in moments:
        with start("train", "--resume", tmp_path) as process:
            wait_for(process, moment)
            process.kill()
    succeed("train", "--resume", tmp_path)
    assert contents(tmp_path) == contents(undisturbed)

    def without_seconds(folder):
        return [line.rpartition(",")[0] for line in (folder / "metrics.csv").read_text().splitlines()]

    assert without_seconds(tmp_path) == without_seconds(undisturbed)


@pytest.mark.slow
def test_ctrl_c_saves_and_says_how_to_resume(data, undisturbed, tmp_path):
    code, printed = interrupt(data, tmp_path)
    assert code == 1
    assert printed.endswith(f"continue with: flashcaps train --resume {tmp_path}\n")
    assert 6 < succeed("inspect", tmp_path / "last.safetensors")["steps"] < STEPS
    succeed("train", "--resume", tmp_path)
    assert contents(tmp_path) == contents(undisturbed)


@pytest.mark.slow
def test_ctrl_c_after_the_last_step_stops_the_scoring(tmp_path):
    arguments = ["--data", SAMPLE, "--steps", 1, "--val-fraction", 0, "--image-size", 64, "--batch-size", 8]
    with start("train", *arguments, "--out", tmp_path / "run", "--result", tmp_path / "result.json") as process:
        wait_for(process, (tmp_path / "run/resume.safetensors").exists)
        process.send_signal(signal.SIGINT)
        assert "not yet scored; continue with" in process.stderr.read()
    assert (process.returncode, (tmp_path / "run/report.html").exists()) == (1, False)


@pytest.mark.slow
def test_resumes_on_the_stored_split_whatever_the_rules(stopped, undisturbed):
    config = json.loads((stopped / "config.json").read_text())
    (stopped / "config.json").write_text(json.dumps(config | {"split_seed": 9, "val_fraction": 0.3}))
    succeed("train", "--resume", stopped)
    assert contents(stopped, [*MODELS, "split.csv"]) == contents(undisturbed, [*MODELS, "split.csv"])


def test_a_full_disk_keeps_the_last_checkpoint(stopped):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    files = [*MODELS, "resume.safetensors"]
    before = contents(stopped, files)
    assert "cannot write" in fail("train", "--resume", stopped, preexec_fn=fill_disk)
    assert contents(stopped, files) == before
    assert not list(stopped.glob("*.partial"))


def test_divergence_stops_the_run_and_overwrites_nothing(stopped):
    config = json.loads((stopped / "config.json").read_text())
    (stopped / "config.json").write_text(json.dumps(config | {"lr": 1e30}))
    before = contents(stopped)
    message = fail("train", "--resume", stopped)
    assert "not finite at step" in message
    assert "--lr" in message
    assert contents(stopped) == before


def test_divergence_in_the_last_step_writes_no_model(data, tmp_path):
    arguments = ["--steps", 1, "--lr", 1e30, "--val-fraction", 0, *NARROW]
    assert "not finite at step 1" in fail("train", "--data", data, "--out", tmp_path, *arguments)
    assert not list(tmp_path.glob("*.safetensors"))


def test_resume_refuses_what_would_change_the_run(stopped, data, tmp_path):
    assert "cannot change lr" in fail("train", "--resume", stopped, "--lr", 1, code=2)
    images, labels = patterns(200)
    relabelled = write_idx(tmp_path / "relabelled", images, labels[::-1])
    assert "the data has changed" in fail("train", "--resume", stopped, "--data", relabelled)
    assert "no run to resume" in fail("train", "--resume", shutil.copytree(data, tmp_path / "copy"))


def test_two_processes_cannot_share_a_run(data, tmp_path):
    with start("train", "--data", data, "--out", tmp_path, "--epochs", 100_000, *NARROW) as process:
        wait_for(process, (tmp_path / "config.json").exists)
        try:
            assert "another process" in fail("train", "--resume", tmp_path)
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--model", "capsnet", "--set", "primary_types=100000", "--set", "channels=100000"], "primary_types"),
        (["--image-size", 9000], "size"),
    ],
)
def test_refuses_a_model_too_large_for_memory(data, tmp_path, arguments, advice):
    message = fail("train", "--data", data, "--out", tmp_path / "run", *arguments)
    assert "of memory" in message
    assert advice in message
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--model", "capsnt"], "did you mean 'capsnet'"),
        (["--set", "iteration=2"], "did you mean 'iterations'"),
        (["--epoch", 2], "did you mean '--epochs'"),
        (["--set", "lr"], "KEY=VALUE"),
        (["--lr", "0,001"], "lr"),
        (["--epochs", 2, "--steps", 2], "only one of"),
        (["--time", "soon"], "soon"),
        (["--image-size", 4], "at least 8"),
        (["--device", "gpu"], "auto, cpu or cuda"),
    ],
)
def test_a_wrong_call_exits_with_two(data, tmp_path, arguments, cause):
    assert cause in fail("train", "--data", data, "--out", tmp_path / "run", *arguments, code=2)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b'{"lr": 0.1,}', "not valid JSON"),
        (b'{"lr": 0.1, "lr": 0.2}', "twice"),
        (b"[1]", "JSON object"),
        ('{"lr": 0.1}'.encode("utf-16"), "UTF-8"),
        (b'{"format_version": 99}', "upgrade flashcaps"),
    ],
)
def test_names_what_is_wrong_with_a_config_file(data, tmp_path, text, cause):
    (tmp_path / "config.json").write_bytes(text)
    assert cause in fail("train", "--data", data, "--config", tmp_path / "config.json", cwd=tmp_path)
