"""`reproduce`, on tiny recipes."""

import json
import signal
import statistics
import subprocess
from pathlib import Path

import pytest

from helpers import SAMPLE, command, fail, run, succeed

ROOT = Path(__file__).parents[2]
TINY = {"data": str(SAMPLE), "model": "cnn", "width": 4, "steps": 12, "limit": 200, "batch_size": 16}


def write_recipe(folder, name="tiny", **changes):
    (folder / f"{name}.json").write_text(json.dumps(TINY | changes))
    return f"{name}.json"


def record(folder, name="tiny"):
    return json.loads((folder / f"results/{name}.json").read_text())


def test_lists_every_shipped_recipe_and_runs_none(tmp_path):
    listed = {row["recipe"]: row for row in succeed("reproduce", cwd=tmp_path)}
    assert set(listed) == {path.stem for path in (ROOT / "recipes").iterdir()}
    assert (listed["zs-svhn-transfer-cbam"]["published"], listed["zs-svhn-transfer-cbam"]["mean"]) == (0.9459, None)
    assert list(tmp_path.iterdir()) == []
    lines = run("reproduce", cwd=tmp_path).stdout.splitlines()
    assert "not measured - 94.59% 0 zs-svhn-transfer-cbam (short run)" in [" ".join(line.split()) for line in lines]


def test_lists_the_checkouts_own_results():
    listed = {row["recipe"]: row["mean"] for row in succeed("reproduce", cwd=ROOT)}
    assert listed["deep-capsnet-cifar100"] == record(ROOT, "deep-capsnet-cifar100")["accuracy"]


def test_a_recorded_headline_is_not_run_again(tmp_path):
    (row,) = succeed("reproduce", "attention-capsnet-cifar1?", "--results", ROOT / "results", cwd=tmp_path)
    assert (row["mean"], row["published"]) == (record(ROOT, "attention-capsnet-cifar10")["accuracy"], 0.8134)
    assert list(tmp_path.iterdir()) == []


def test_seeds_give_mean_and_spread_and_skip_what_is_done(tmp_path):
    recipe = write_recipe(tmp_path, published=0.5, published_pairs=0.25, short_run=True)
    succeed("reproduce", recipe, cwd=tmp_path)
    written = (tmp_path / "results/tiny.json").stat().st_mtime_ns
    (row,) = succeed("reproduce", recipe, recipe, "--seeds", 3, cwd=tmp_path)
    assert (tmp_path / "results/tiny.json").stat().st_mtime_ns == written

    records = [record(tmp_path, name) for name in ("tiny", "tiny-seed1", "tiny-seed2")]
    assert [(one["recipe"], one["seed"], one["short_run"]) for one in records] == [("tiny", n, True) for n in range(3)]
    halves = [one["pairs"]["halves"] for one in records]
    for figure, scores, published in ((row, records, 0.5), (row["pairs"], halves, 0.25)):
        accuracies = [score["accuracy"] for score in scores]
        assert (figure["runs"], figure["published"]) == (3, published)
        assert figure["mean"] == pytest.approx(statistics.mean(accuracies))
        assert figure["std"] == pytest.approx(statistics.stdev(accuracies))
        assert figure["std"] > 0

    scored = succeed("eval", tmp_path / "runs/tiny-seed2", "--data", SAMPLE, "--pairs")
    assert (records[2]["accuracy"], records[2]["pairs"]["accuracy"]) == (
        scored["singles"]["accuracy"],
        scored["accuracy"],
    )
    assert statistics.mean(records[2]["class_accuracy"].values()) == pytest.approx(
        scored["singles"]["balanced_accuracy"]
    )


def test_a_record_has_the_validation_score_beside_the_test_score(tmp_path):
    succeed("reproduce", write_recipe(tmp_path), write_recipe(tmp_path, "all", val_fraction=0), cwd=tmp_path)
    scored = succeed("eval", tmp_path / "runs/tiny", "--data", SAMPLE, "--split", "val")
    assert record(tmp_path)["validation"] == {"accuracy": scored["accuracy"], "count": scored["count"]}
    assert "validation" not in record(tmp_path, "all")


def test_resumes_to_the_weights_of_an_undisturbed_run(tmp_path):
    recipe = write_recipe(tmp_path, model="deep-capsnet", steps=150, erase=0.3)
    with subprocess.Popen(command("reproduce", recipe), cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("epoch 2"))
        process.send_signal(signal.SIGINT)
        assert "stopped after step" in process.stderr.read()
    assert not (tmp_path / "results").exists()

    write_recipe(tmp_path, model="deep-capsnet", steps=151, erase=0.3)
    assert "holds a run of other settings" in fail("reproduce", recipe, cwd=tmp_path)
    write_recipe(tmp_path, model="deep-capsnet", steps=150, erase=0.3)
    assert "resuming after step" in run("reproduce", recipe, cwd=tmp_path).stderr
    succeed("train", "--config", recipe, "--out", "whole", "--result", "results/whole.json", cwd=tmp_path)
    assert (tmp_path / "runs/tiny/last.safetensors").read_bytes() == (tmp_path / "whole/last.safetensors").read_bytes()
    assert record(tmp_path)["accuracy"] == record(tmp_path, "whole")["accuracy"]


def test_a_copy_of_known_data_keeps_its_name_and_augmentation(tmp_path):
    succeed("reproduce", write_recipe(tmp_path, data="cifar10"), "--data", SAMPLE, cwd=tmp_path)
    assert record(tmp_path)["dataset"] == "cifar10"
    assert json.loads((tmp_path / "runs/tiny/config.json").read_text())["augment"] == "flip"


def test_a_result_is_never_overwritten_or_taken_for_another_recipes(tmp_path):
    succeed("reproduce", write_recipe(tmp_path), cwd=tmp_path)
    before = record(tmp_path)
    assert "result of other settings" in fail("reproduce", write_recipe(tmp_path, steps=13), cwd=tmp_path)
    assert record(tmp_path) == before

    write_recipe(tmp_path)
    for changes, cause in (({"accuracy": "91%"}, "is damaged"), ({"recipe": "other"}, "not this recipe's result")):
        (tmp_path / "results/tiny.json").write_text(json.dumps(before | changes))
        assert cause in fail("reproduce", "tiny.json", cwd=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["zs-mnist-bma"], "did you mean 'zs-mnist-bam'"),
        (["tiny.json", "attention-capsnet-flowers"], "attention-capsnet-flowers names no data"),
        (["zs-*-bam", "--data", SAMPLE], "one data set"),
        (["tiny.json", "typo.json"], "typo.json: unknown setting 'step'"),
        (["tiny.json", "other/tiny.json"], "would have one name"),
        (["tiny.json", "--seeds", 0], "--seeds"),
    ],
)
def test_a_wrong_call_is_refused_before_any_run(tmp_path, arguments, cause):
    write_recipe(tmp_path)
    write_recipe(tmp_path, "typo", step=3)
    (tmp_path / "other").mkdir()
    write_recipe(tmp_path / "other", width=5)
    assert cause in fail("reproduce", *arguments, code=2, cwd=tmp_path)
    assert not (tmp_path / "runs").exists()


def test_takes_settings_that_only_the_weights_model_has(data, tmp_path):
    recipe = {"data": str(data), "weights": "tiny-imagenet", "grid": 2, "decoder": False, "steps": 1, "limit": 40}
    (tmp_path / "tuned.json").write_text(json.dumps(recipe))
    succeed("reproduce", "tuned.json", cwd=tmp_path)
    found = record(tmp_path, "tuned")
    # The data has no test split.
    assert (found["model"], found["split"], found["count"], found["chose_epoch"]) == ("attention-capsnet", "val", 4, 4)
