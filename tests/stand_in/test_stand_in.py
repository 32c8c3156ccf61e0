"""Every model and command on an accelerator that is as strict as a GPU. stand_in.cpp describes it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import flashcaps
from flashcaps.check import commands
from helpers import NARROW, SAMPLE, TINY

pytestmark = pytest.mark.slow

# A process that has an accelerator behaves differently in other ways too, so each test starts its own.
PRELUDE = f"""
import json, sys, torch, flashcaps
from flashcaps.check import commands
torch.ops.load_library({str(Path(flashcaps.__file__).parent.parent / "tests/libflashcaps_stand_in.so")!r})
arguments = sys.argv[1:]
"""


def python(code, *arguments):
    return [sys.executable, "-c", PRELUDE + code, *map(str, arguments)]


def evaluated(expression, *arguments):
    result = subprocess.run(python(f"print(json.dumps({expression}))", *arguments), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("name", commands.variants())
def test_every_command_gives_what_the_cpu_does(name):
    differences = evaluated("commands.differences(*arguments)", name, "standin")
    assert all(difference < 1e-4 for difference in differences.values()), differences


def counts(folder, arguments, *lengths):
    """The host's waits, the uploaded bytes and the replays, in a run of each length."""
    train = "commands.run('train', *arguments[1:], '--steps', steps, '--out', f'{arguments[0]}/{steps}')"
    every = f"[({train}, torch.ops.standin.take_counts())[1] for steps in {lengths}]"
    return evaluated(every, folder, "--device", "standin", "--set", "val_fraction=0", *arguments)


@pytest.mark.parametrize("model", ["deep-capsnet", "em-capsnet", "infomax-capsnet"])
def test_a_step_never_waits_for_the_device(data, tmp_path, model):
    arguments = ["--data", data, "--model", model, "--batch-size", 4, "--augment", "flip", "--set", "erase=0.3"]
    (short, _, _), (long, _, _) = counts(tmp_path, [*arguments, "--set", "decoys=0.3"], 3, 12)
    assert long == short


def test_steps_are_replayed_on_batches_of_bytes(tmp_path):
    (_, short, few), (_, long, more) = counts(tmp_path, ["--data", SAMPLE, *NARROW, "--augment", "none"], 4, 14)
    assert (few, more) == (2, 12)
    assert (long - short) / (10 * 32 * 28 * 28) == pytest.approx(1, abs=0.02)


def test_the_memory_check_asks_the_device(data, tmp_path):
    train = ["train", "--data", data, "--device", "standin", "--out", tmp_path]
    code = "torch.ops.standin.set_memory(2**20); flashcaps.main()"
    result = subprocess.run(python(code, *train), capture_output=True, text=True)
    assert "and there is 1.0 MiB free on standin; lower" in result.stderr


def test_more_ranks_than_devices_is_an_error(data, tmp_path):
    train = ["train", "--data", data, *TINY, "--device", "standin", "--dist-url", f"file://{tmp_path}/meeting"]
    ranks = [
        subprocess.Popen(
            python("flashcaps.main()", *train, "--out", tmp_path / "run"),
            env=os.environ | {"RANK": rank, "WORLD_SIZE": "2"},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    for rank in ranks:
        assert "ranks 0 and 1 would share one GPU" in rank.communicate(timeout=120)[1]
        assert rank.returncode == 2
