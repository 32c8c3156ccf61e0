"""Data-parallel training, with ranks that meet through a file and talk on loopback."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from helpers import NARROW, SMALL_DEFAULT, SMALL_INFOMAX, fail, patterns, relative_error, rows, succeed, write_idx

pytestmark = pytest.mark.slow
EXACT = ["--precision", "fp32", "--threads", 1]


@pytest.fixture
def start(tmp_path):
    """Starts `train` with each rank's arguments. Each has a folder of its own, as on machines that share none."""
    with contextlib.ExitStack() as stack:

        def start(*each, program=(sys.executable, "-m", "flashcaps")):
            url, processes = (tmp_path / uuid.uuid4().hex).as_uri(), []
            for rank, arguments in enumerate(each):
                (tmp_path / str(rank)).mkdir(exist_ok=True)
                process = subprocess.Popen(
                    [*program, "train", "--dist-url", url, "--json", *map(str, arguments)],
                    env=os.environ | {"RANK": str(rank), "WORLD_SIZE": str(len(each))},
                    cwd=tmp_path / str(rank),
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    text=True,
                )
                processes.append(stack.enter_context(process))
                stack.callback(process.kill)
            return processes

        yield start


def finish(processes):
    """The leader's result. The others must say nothing."""
    (result, log), *others = (process.communicate(timeout=120) for process in processes)
    assert [process.returncode for process in processes] == [0] * len(processes), (log, others)
    assert all(out == "" and "epoch" not in err for out, err in others)
    return json.loads(result)


def last_words(process):
    log = process.communicate(timeout=60)[1]
    assert process.returncode in (1, 2), log
    return log.splitlines()[-1]


def without_seconds(run):
    return [{name: float(x) for name, x in row.items() if name != "seconds"} for row in rows(run / "metrics.csv")]


def test_a_rules_own_parameters_are_reduced(data, tmp_path, start):
    program = (sys.executable, Path(__file__).parent.parent / "python/test_rule_modules.py")
    arguments = ["--data", data, "--steps", 1, "--set", "routing=Mine", *NARROW, *EXACT]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
        finish(start([*arguments, "--out", "one"], program=program))
        finish(start(*[[*arguments, "--out", "two"]] * 2, program=program))
    one, two = (load_file(tmp_path / f"0/{run}/resume.safetensors") for run in ("one", "two"))
    assert relative_error(*(state["first_moment.routing.rule.route"] for state in (two, one))) < 1e-4


def test_first_gradients_are_those_of_one_process(data, tmp_path, start):
    arguments = ["--data", data, "--steps", 1, *NARROW[:6], "--batch-size", 31, *EXACT]
    succeed("train", *arguments, "--out", tmp_path / "one")
    finish(start(*[[*arguments, "--out", "run"]] * 2))
    one, two = (load_file(tmp_path / run / "resume.safetensors") for run in ("one", "0/run"))
    # After one step, AdamW's first moment is a tenth of the gradient.
    errors = [relative_error(two[name], one[name]) for name in one if name.startswith("first_moment.")]
    print(f"largest error of a gradient: {max(errors):.1e}")
    assert (len(errors), max(errors) < 1e-5) == (11, True)
    assert list((tmp_path / "1").iterdir()) == []


# An epoch ends with a batch of 7; or of 1, which leaves two ranks without an image.
@pytest.mark.parametrize(("ranks", "images"), [(2, 103), (3, 97)])
def test_twenty_steps_are_those_of_one_process(tmp_path, start, ranks, images):
    data = write_idx(tmp_path / "data", *patterns(images + 21))
    arguments = ["--data", data, "--steps", 20, "--val-fraction", 21 / (images + 21), *NARROW, *EXACT]
    succeed("train", *arguments, "--out", tmp_path / "one")
    assert (tmp_path / "one/split.csv").read_text().count(",train\n") == images
    finish(start(*[[*arguments, "--out", "run"]] * ranks))
    one, many = (load_file(tmp_path / run / "last.safetensors") for run in ("one", "0/run"))
    differences = torch.cat([(many[name] - x).abs().flatten() for name, x in one.items() if x.is_floating_point()])
    print(f"mean difference of the weights: {differences.mean():.1e}")
    assert differences.mean() < 1e-4
    # So every image counts once.
    assert without_seconds(tmp_path / "0/run") == [
        pytest.approx(row, rel=1e-3) for row in without_seconds(tmp_path / "one")
    ]


def test_a_budget_and_batch_norm_with_the_executable(data, tmp_path, start):
    arguments = ["--data", data, "--out", "run", "--time", "10s", *SMALL_INFOMAX, *EXACT]
    best = finish(start(arguments, arguments, program=["flashcaps"]))["best"]
    assert succeed("eval", tmp_path / "0/run", "--data", data)["accuracy"] == best["val_accuracy"]


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT], ids=["killed", "interrupted"])
def test_losing_a_rank_ends_the_other_and_the_run_resumes(data, tmp_path, start, sent):
    arguments = ["--data", data, "--steps", 300, *SMALL_DEFAULT, *EXACT]
    leader, other = start(*[[*arguments, "--out", "run"]] * 2)
    while not (tmp_path / "0/run/resume.safetensors").exists() and leader.poll() is None:
        time.sleep(0.01)
    other.send_signal(sent)
    message = last_words(leader)
    assert ("lost contact" if sent == signal.SIGKILL else "stopped after step") in message
    assert "--resume" in message

    finish(start(*[["--resume", "run"]] * 2))
    finish(start(*[[*arguments, "--out", "whole"]] * 2))
    assert len({(tmp_path / "0" / run / "last.safetensors").read_bytes() for run in ("run", "whole")}) == 1


def test_a_failing_rank_does_not_wait_for_the_others(data, start):
    """With NCCL, leaving the group is a collective call. Here it is made to hang, as it then would."""
    hanging = "import time, torch, flashcaps; torch.distributed.destroy_process_group = lambda: time.sleep(600)"
    program = (sys.executable, "-c", f"{hanging}; flashcaps.main()")
    (rank,) = start(["--data", data / "missing"], program=program)
    assert "missing" in last_words(rank)


def test_ranks_must_agree(data, tmp_path, start):
    usual = ["--data", data, "--steps", 1, *NARROW]
    assert all("differ in seed" in last_words(rank) for rank in start(usual, [*usual, "--seed", 1]))
    other = write_idx(tmp_path / "other", *patterns(201))
    assert all("different images" in last_words(rank) for rank in start(usual, [*usual, "--data", other]))
    assert "RANK and WORLD_SIZE" in fail("train", *usual, "--dist-url", (tmp_path / "meet").as_uri())
