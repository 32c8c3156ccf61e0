"""Every model through every command that takes a device, against the same on the CPU."""

import csv
import json
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

import fashion
import flashcaps
from flashcaps._command import run_command
from flashcaps._libraries import native
from flashcaps.check.tables import print_head, print_row


class ComputePath(NamedTuple):
    precision: str
    kernels: str  # As FLASHCAPS_CUDA_KERNELS.
    training_tolerance: float


# What a run takes without being asked, the exact form, and the plain operators. In training, a difference of
# rounding grows with every step, and a GPU's own precision may be bf16. The other commands are always in fp32.
PATHS = {
    "default": ComputePath(precision="auto", kernels="", training_tolerance=1e-1),
    "fp32": ComputePath(precision="fp32", kernels="", training_tolerance=1e-2),
    "without the kernels": ComputePath(precision="auto", kernels="off", training_tolerance=1e-1),
}
TOLERANCE = 1e-3
IMAGES = 100
BACKBONE = "dinov2.safetensors"
SIGNALS = "signal-capsnet"
SEVERAL_LABELS = "deep-capsnet on several labels"
# Long enough that steps are replayed. The CPU's fast convolutions round more, and would break a pool's ties otherwise.
SHORT_RUN = ["steps=6", "batch_size=16", "val_fraction=0.2", "fast_conv=off"]


def variants() -> dict[str, list[str]]:
    """The settings of every model, and of each part that no model has by default."""
    named = {name: [f"model={name}", "lr=1e-4"] for name in native().model_names()}
    named["em-capsnet"] += ["primary_types=4", "hidden_types=17"]  # The CPU would take minutes.
    named[SIGNALS] += ["axes=ncl", "filters=128"]  # An image's rows serve as channels.
    named["inception-v3"][-1] = "lr=1e-8"  # On so few images, rounding alone changes the course of so deep a network.
    for model, settings in (
        ("deep-capsnet", "width=16 head=capsules routing=self augment=flip erase=0.3 mirror=on"),
        ("deep-capsnet", "width=16 head=capsules routing=inverted decoys=0.2 attention=bam"),
        ("deep-capsnet", "width=16 routing=variational primary_dims=16"),
        ("deep-capsnet", "width=16 head=tokens"),
        ("attention-capsnet", "weights=tiny-imagenet views=2"),
        ("attention-capsnet", "backbone=dinov2 blocks=2 head=tokens attention=none"),
        ("attention-capsnet", f"weights={BACKBONE} freeze=on views=2 head=depths depths=2 cross_fit=on image_size=294"),
    ):
        named[f"{model} {settings}"] = [*named[model], *settings.split()]
    return named | {SEVERAL_LABELS: named["deep-capsnet"]}


def run(*arguments: object) -> Any:
    """The command's result. It runs within this process, since starting CUDA takes seconds."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as messages:
        streams = {1: os.dup(1), 2: os.dup(2)}
        os.dup2(output.fileno(), 1)
        os.dup2(messages.fileno(), 2)
        try:
            code = run_command([*map(str, arguments), "--json"])
        finally:
            for number, original in streams.items():
                os.dup2(original, number)
                os.close(original)
        output.seek(0)
        messages.seek(0)
        if code != 0:
            raise RuntimeError(f"{arguments[0]}: {messages.readlines()[-1].decode().strip()}")
        return json.load(output)


def write_data(folder: Path, several_labels: bool) -> None:
    """A part of the embedded sample, with three classes."""
    arrays: dict[str, Any] = {}
    for split, stored, count in (("train", "train", IMAGES), ("test", "t10k", 20)):
        images, kinds = (x[:count] for x in fashion.read(stored))
        arrays |= {
            f"x_{split}": images,
            f"y_{split}": kinds[:, None] >> np.arange(3) & 1 if several_labels else kinds % 3,
        }
    np.savez(folder / "data.npz", allow_pickle=False, **arrays)
    np.save(folder / "queries.npy", arrays["x_test"][:3])


def train(settings: list[str], folder: Path, on: list[str], name: str) -> list[float]:
    options = (f"--set={setting}".replace(BACKBONE, str(folder / BACKBONE)) for setting in [*SHORT_RUN, *settings])
    best = run("train", "--data", folder / "data.npz", "--out", folder / name, *options, *on)["best"]
    return [best["loss"], best["val_loss"]]


def use(model: Path, folder: Path, on: list[str], variant: str) -> dict[str, Any]:
    """What each command gives. Counts and ranks are left out, since a tie may fall either way."""
    data, queries = ["--data", folder / "data.npz"], folder / "queries.npy"
    results = {}
    if variant == SEVERAL_LABELS:
        chosen = run("threshold", model, *data, "--sensitivity", 0.5, "--out", folder / "chosen.safetensors", *on)
        results["threshold"] = [row["threshold"] for row in chosen["thresholds"]]
    elif variant != SIGNALS:
        run("eval", model, *data, "--pairs", "--robustness", "--probes", "--limit", 6, *on)
    run("eval", model, *data, "--predictions", folder / "eval.csv", *on)
    run("embed", model, *data, "--split", "test", "--out", folder / "embedded.npy", *on)
    run("report", model, *on)
    found = run("neighbors", model, queries, *data, "--split", "test", *on)
    explained = run("explain", model, queries, "--label", 0, "--out", folder / "explained.png", *on)
    return results | {
        "eval": [float(row["p_1"]) for row in csv.DictReader((folder / "eval.csv").read_text().splitlines())],
        "predict": [[row["scores"][name] for name in "012"] for row in run("predict", model, queries, *on)],
        "explain": [row["map"] for row in explained],
        "embed": np.load(folder / "embedded.npy"),
        "neighbors": [[1 - near["distance"] for near in row["neighbors"]] for row in found],
    }


def differences(variant: str, device: str, threads: int = 1, precision: str = "fp32") -> dict[str, float]:
    """By command, as a share of the CPU's largest value. After `train`, both devices use the model from `device`."""
    results = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["FLASHCAPS_DATA"] = str(folder / "cache")
        write_data(folder, variant == SEVERAL_LABELS)
        if BACKBONE in variant:
            sizes: Any = {"backbone": "dinov2", "width": 128, "blocks": 2, "head": "tokens", "attention": "none"}
            flashcaps.create("attention-capsnet", seed=0, **sizes).save(folder / BACKBONE)
        for side, run_name in ((device, "model"), ("cpu", "on-cpu")):
            on = ["--device", side, "--threads", str(threads)]
            settings = [*variants()[variant], f"precision={'fp32' if side == 'cpu' else precision}"]
            losses = train(settings, folder, on, run_name)
            results.append({"train": losses, **use(folder / "model", folder, on, variant)})
    ours, exact = results
    return {
        command: float(np.abs(np.subtract(ours[command], values)).max() / max(np.abs(values).max(), 1e-30))
        for command, values in exact.items()
    }


def check_path(device: str, path: ComputePath) -> list[str]:
    failures = []
    cores = len(os.sched_getaffinity(0))
    workers = min(6, cores)  # Each takes about 1 GiB of the GPU's memory.
    print_head("Model", "Difference in training", "In the other commands")
    with (
        patch.dict(os.environ, FLASHCAPS_CUDA_KERNELS=path.kernels),
        ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool,
    ):
        started = {x: pool.submit(differences, x, device, cores // workers, path.precision) for x in variants()}
        for name, future in started.items():
            if failure := future.exception():
                failures.append(f"{name}: {failure}")
                continue
            found = future.result()
            print_row(name, f"{found['train']:.1e}", f"{max(x for key, x in found.items() if key != 'train'):.1e}")
            failures += [
                f"{name}: {command} differs from the CPU's by {difference:.1e}"
                for command, difference in found.items()
                if not difference < (path.training_tolerance if command == "train" else TOLERANCE)
            ]
    return failures


def check(device: str) -> list[str]:
    """Returns what failed."""
    failures = []
    for name, path in PATHS.items():
        print(f"\n### {name}\n", flush=True)
        failures += [f"{name} path, {failure}" for failure in check_path(device, path)]
    return failures
