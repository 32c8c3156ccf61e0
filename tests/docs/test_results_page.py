"""The page that is generated from the recorded results."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def generate(results, folder, *more):
    command = [sys.executable, ROOT / "scripts/results_page", "--results", results, "--out", folder / "page.md", *more]
    outcome = subprocess.run(command, capture_output=True, text=True)
    return outcome.stderr or (folder / "page.md").read_text()


def write_records(folder, recipe, accuracies, **changes):
    steps = json.loads((ROOT / f"recipes/{recipe}.json").read_text()).get("steps", 1000)
    common = {"recipe": recipe, "count": 10_000, "steps": steps, "seconds": 60, "hardware": "", "precision": "fp32"}
    for seed, accuracy in enumerate(accuracies):
        (folder / f"{recipe}-{seed}.json").write_text(json.dumps(common | {"accuracy": accuracy} | changes))


def test_the_page_is_current(tmp_path):
    (tmp_path / "README.md").write_text((ROOT / "README.md").read_text().replace(" min |", " h |"))
    page = generate(ROOT / "results", tmp_path, "--readme", tmp_path / "README.md")
    assert (ROOT / "docs/results.md").read_text() == page, "run: make docs"
    assert (ROOT / "README.md").read_text() == (tmp_path / "README.md").read_text(), "run: make docs"


@pytest.mark.parametrize(
    ("seeds", "transfer", "verdict"),
    [
        ([0.49, 0.50, 0.51], 0.73, "+3.00 | 2.83 | holds"),
        ([0.49, 0.50, 0.51], 0.72, "+2.00 | 2.83 | inside the noise"),
        ([0.49, 0.50, 0.51], 0.67, "-3.00 | 2.83 | reversed"),
        ([0.50, 0.50, 0.50], 0.71, "+1.00 | 1.41 | inside the noise"),
        ([0.50], 0.90, "+20.00 | not measured | not measured"),
    ],
)
def test_a_difference_is_judged_against_its_columns_noise(tmp_path, seeds, transfer, verdict):
    for row, accuracies in {"capsnet": seeds, "scratch": [0.70], "transfer": [transfer]}.items():
        write_records(tmp_path, f"zs-cifar10-{row}", accuracies)
    assert f"| CIFAR-10 | `transfer` | `scratch` | {verdict} |" in generate(tmp_path, tmp_path)


def test_overlapping_digits_are_judged_by_both_labels_ranking_first(tmp_path):
    for row, ranked in {"linear": 0.50, "self": 0.60}.items():
        write_records(tmp_path, f"multimnist-{row}", [0.1] * 3, ranked_accuracy=ranked)
    assert "| `self` | `linear` | not measured | +10.00 (0.82), holds | not measured |" in generate(tmp_path, tmp_path)


@pytest.mark.parametrize("changes", [{"steps": 7}, {"settings": {"lr": 1}}])
def test_a_record_of_other_settings_is_refused(tmp_path, changes):
    write_records(tmp_path, "zs-mnist-bam", [0.9], **changes)
    assert "result of other settings" in generate(tmp_path, tmp_path)


@pytest.mark.parametrize(("row", "is_refused"), [("capsules", False), ("positions", True)])
def test_a_record_has_the_defaults_of_its_commit(tmp_path, row, is_refused):
    given = json.loads((ROOT / f"recipes/head-cifar10-{row}.json").read_text())
    del given["head"]
    write_records(tmp_path, f"head-cifar10-{row}", [0.9], settings=given, model="deep-capsnet", commit="17985add4b82")
    assert ("result of other settings" in generate(tmp_path, tmp_path)) == is_refused


@pytest.mark.parametrize(
    ("accuracy", "verdict"),
    [(0.72, "Holds"), (0.712, "Inside the noise in 1; holds in 1"), (0.71, "Falls short in 1; holds in 1")],
)
def test_a_published_accuracy_is_judged_by_the_sampling_error(tmp_path, accuracy, verdict):
    write_records(tmp_path, "bxsc-cifar10-infomax-long", [accuracy])
    write_records(tmp_path, "bxsc-cifar100-infomax-long", [0.60])
    row = f"| The autoencoder has its accuracy | 72.00, 52.33 | {100 * accuracy:.2f}, 60.00 | {verdict} |"
    assert row in generate(tmp_path, tmp_path)


def test_pairs_are_judged_by_their_halves(tmp_path):
    for row, (halves, windows) in {"cnn": (0.50, 0.90), "vb-capsnet": (0.60, 0.40)}.items():
        pairs = {"accuracy": windows, "halves": {"accuracy": halves}}
        write_records(tmp_path, f"bxsc-mnist-{row}", [0.99] * 3, pairs=pairs)
    assert "| MNIST | `vb-capsnet` | `cnn` | +10.00 | 0.82 | holds |" in generate(tmp_path, tmp_path)


def test_their_split_weighs_validation_and_test_images_by_their_counts(tmp_path):
    write_records(tmp_path, "bxsc-mnist-resnet18", [0.90], validation={"accuracy": 0.96, "count": 5000})
    assert "| ResNet-18 | 90.00 (99.27); 92.00 |" in generate(tmp_path, tmp_path)


def test_a_columns_length_is_shown_by_validation_images(tmp_path):
    write_records(tmp_path, "zs-mnist-capsnet", [0.90], validation={"accuracy": 0.96, "count": 6000})
    assert "| `capsnet`, on validation images | not measured (68.95) | 96.00 (99.64) |" in generate(tmp_path, tmp_path)
