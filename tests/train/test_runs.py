"""Runs that go well."""

import json
import os
import pty
import subprocess
from collections import Counter

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

from helpers import NARROW, SAMPLE, command, fail, rows, run, succeed


def weights(data, out, *arguments):
    succeed("train", "--data", data, "--out", out, "--steps", 9, *NARROW, *arguments)
    return load_file(out / "last.safetensors")["routing.weight"]


def test_learns_real_images(fashion_run):
    score = succeed("eval", fashion_run, "--data", SAMPLE)
    assert (score["count"], score["split"]) == (400, "test")
    assert score["accuracy"] > 0.65


def test_the_best_model_scores_as_its_epoch_did(fashion_run):
    metrics = rows(fashion_run / "metrics.csv")
    assert [row["step"] for row in metrics] == ["45", "90", "135"]
    best = {int(row["step"]): float(row["val_accuracy"]) for row in metrics}[succeed("inspect", fashion_run)["steps"]]
    assert succeed("eval", fashion_run, "--data", SAMPLE, "--split", "val")["accuracy"] == pytest.approx(best)


def test_validation_split_is_stratified(fashion_run):
    held_out = Counter(row["label"] for row in rows(fashion_run / "split.csv") if row["split"] == "val")
    assert list(held_out.values()) == [16] * 10


def test_safetensors_opens_the_model(fashion_run):
    with safe_open(fashion_run / "best.safetensors", "pt") as model:
        assert model.get_tensor("features.weight").shape == (16, 1, 9, 9)
        assert json.loads(model.metadata()["classes"])[7] == "Sneaker"
        assert model.metadata()["format_version"] == "3"


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_seed_fixes_the_weights(data, tmp_path, precision):
    first, again, other = (
        weights(data, tmp_path / name, "--seed", seed, "--precision", precision)
        for name, seed in {"first": 1, "again": 1, "other": 2}.items()
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert (tmp_path / "first/split.csv").read_text() == (tmp_path / "other/split.csv").read_text()


@pytest.mark.parametrize("change", ["augment=none", "augment=flip", "precision=bf16", "weight_decay=1", "warmup=0.5"])
def test_a_setting_takes_effect(data, tmp_path, change):
    usual = weights(data, tmp_path / "usual", "--set", "precision=fp32")
    assert not torch.equal(weights(data, tmp_path / "changed", "--set", "precision=fp32", "--set", change), usual)


@pytest.mark.slow
def test_fast_convolutions_change_only_rounding(tmp_path):
    def losses(switch):
        settings = [*NARROW[:2], "--set", f"fast_conv={switch}", "--set", "channels=64", "--precision", "fp32"]
        return succeed("train", "--data", SAMPLE, "--out", tmp_path / switch, "--steps", 4, *settings)["best"][
            "val_loss"
        ]

    on, off = losses("on"), losses("off")
    assert on != off
    assert on == pytest.approx(off, rel=1e-3)


def test_config_repeats_a_timed_run(data, tmp_path):
    timed, repeat = tmp_path / "timed", tmp_path / "repeat"
    summary = succeed("train", "--data", data, "--out", timed, "--time", "2s", *NARROW)
    config = json.loads((timed / "config.json").read_text())
    assert (config["steps"], config["time"]) == (summary["steps"], None)
    succeed("train", "--config", timed / "config.json", "--out", repeat)
    assert (repeat / "last.safetensors").read_bytes() == (timed / "last.safetensors").read_bytes()


def test_flags_override_the_config_file(data, tmp_path):
    (tmp_path / "recipe.json").write_text('\ufeff{"epochs": 50, "lr": 0.01, "seed": 3}\r\n')
    succeed("train", "--data", data, "--config", "recipe.json", "--steps", 1, "--seed", 4, *NARROW, cwd=tmp_path)
    config = json.loads((tmp_path / "runs/capsnet-1/config.json").read_text())
    assert (config["steps"], config["lr"], config["seed"]) == (1, 0.01, 4)


def test_small_data_gets_more_than_ten_epochs(data, tmp_path):
    assert succeed("train", "--data", data, "--out", tmp_path, *NARROW)["steps"] == 200


def test_without_validation_best_is_last(data, tmp_path):
    weights(data, tmp_path, "--val-fraction", 0)
    assert (tmp_path / "best.safetensors").read_bytes() == (tmp_path / "last.safetensors").read_bytes()
    assert {row["split"] for row in rows(tmp_path / "split.csv")} == {"train"}


def test_records_a_result(tmp_path):
    record = tmp_path / "results/short.json"
    succeed("train", "--data", SAMPLE, "--out", tmp_path / "run", "--steps", 20, "--result", record, *NARROW)
    result = json.loads(record.read_text())
    assert result["accuracy"] == succeed("eval", tmp_path / "run", "--data", SAMPLE)["accuracy"]
    expected = {"recipe": "short", "model": "capsnet", "dataset": "fashion-sample", "published": None, "steps": 20}
    assert result.items() >= (expected | {"split_seed": 0, "batch_norm": False}).items()
    assert result.keys() >= {"seconds", "seed", "hardware", "commit"}


def test_never_overwrites_a_run(data, fashion_run):
    before = (fashion_run / "config.json").read_text()
    assert "never overwritten" in fail("train", "--data", data, "--out", fashion_run)
    assert (fashion_run / "config.json").read_text() == before


def test_progress_is_a_bar_only_on_a_terminal(data, tmp_path):
    arguments = ["train", "--data", data, "--steps", 3, *NARROW]
    piped = run(*arguments, "--out", tmp_path / "piped").stderr
    assert "images/s" in piped
    assert "\x1b" not in piped
    screen, terminal = pty.openpty()
    subprocess.run(command(*arguments, "--out", tmp_path / "shown"), stderr=terminal, check=True)
    assert "\r\x1b[K[=====           ] step 1/3" in os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
