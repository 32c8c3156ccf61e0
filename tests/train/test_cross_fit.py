"""The default head for photographs: its cross-validation, its maps, and what `time` and `latency` choose for it."""

import json
import signal
import subprocess

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import flashcaps
from flashcaps import _native
from flashcaps._onnx import export_onnx
from helpers import command, fail, patterns, rows, run, scenes, settings, succeed, write_folders, write_npz

pytestmark = pytest.mark.usefixtures("backbone")


def config_in(folder):
    return json.loads((folder / "config.json").read_text())


def test_every_image_is_learnt_and_scored(photos, tmp_path):
    result = succeed("train", "--data", photos, "--out", tmp_path / "run")
    assert {row["split"] for row in rows(tmp_path / "run/split.csv")} == {"train"}
    assert (result["cross_validation"]["folds"], result["cross_validation"]["count"]) == (5, 60)
    scored = succeed("eval", tmp_path / "run", "--data", photos, "--split", "val")
    assert scored["accuracy"] == result["cross_validation"]["accuracy"] > 0.9
    # Wilson's lower bound for no mistake in n images, which count for n / 2.25.
    assert scored["accuracy_interval"] == pytest.approx([1 / (1 + 1.96**2 * 2.25 / 60), 1], abs=1e-4)
    assert scored["accuracy_interval"] == result["cross_validation"]["accuracy_interval"]
    assert succeed("predict", tmp_path / "run", next(photos.glob("0/*")))[0]["probabilities"]["0"] > 0.5


def test_embeds_exactly_in_fp32(tmp_path):
    images, labels = patterns(40, side=72, channels=3)
    images = np.stack([np.asarray(Image.fromarray(image).resize((98, 98))) for image in images])
    data = write_npz(tmp_path / "data.npz", x=images, y=labels)
    flashcaps.train(data, out=tmp_path / "run", image_size=98, precision="fp32", steps=2, quiet=True)
    model = flashcaps.load(tmp_path / "run")
    with torch.no_grad():
        exact = model.module().capsules(torch.from_numpy(images).permute(0, 3, 1, 2) / 255)[:, 0].numpy()
    succeed("embed", tmp_path / "run", "--data", data, "--split", "train", "--out", tmp_path / "rows.npy")
    for found in (model.embed(images), np.load(tmp_path / "rows.npy")):
        assert np.abs(found - exact).max() < 1e-4 * np.abs(exact).max()


@pytest.mark.parametrize("kin", ["none", "groups", "copies"])
def test_labels_that_mean_nothing_score_as_chance(tmp_path, kin):
    """Images of one group or original are nearly alike, so a fold that parted them would know their label."""
    random = np.random.default_rng(0)
    originals, each = (40, 1) if kin == "none" else (20, 4)
    coarse = random.uniform(40, 215, (originals, 8, 8, 3)).repeat(9, 1).repeat(9, 2).repeat(each, 0)
    images = (coarse + random.normal(0, 3, coarse.shape)).clip(0, 255).astype(np.uint8)
    source = np.arange(originals).repeat(each)
    if kin == "groups":
        images = np.stack([np.roll(image, 14 * (at % 4), 1) for at, image in enumerate(images)])
    data = write_npz(tmp_path / "data.npz", x=images, y=source % 2, **({"group": source} if kin == "groups" else {}))
    result = succeed("train", "--data", data, "--out", tmp_path / "run")
    assert result["cross_validation"]["accuracy"] < 0.75
    assert succeed("eval", tmp_path / "run", "--data", data, "--split", "train")["accuracy"] > 0.9


def test_the_users_validation_images_are_obeyed(photos, tmp_path):
    result = succeed("train", "--data", photos, "--out", tmp_path / "run", "--val-fraction", 0.2)
    assert "cross_validation" not in result
    assert [row["split"] for row in rows(tmp_path / "run/split.csv")].count("val") == 12


def test_a_wrong_label_is_suspected(tmp_path):
    images, labels = patterns(60, side=72, channels=3)
    labels[5] = 2
    write_folders(tmp_path / "data", images, labels)
    succeed("train", "--data", tmp_path / "data", "--out", tmp_path / "run")
    mistakes = (tmp_path / "run/report.html").read_text().partition('id="mistakes"')[2].partition("</section>")[0]
    assert "2/0005.png" in mistakes


@pytest.mark.parametrize("count", [4, 5, 9])
def test_a_class_may_have_one_image(tmp_path, count):
    write_folders(tmp_path / "data", *patterns(count, side=72, channels=3))
    succeed("train", "--data", tmp_path / "data", "--out", tmp_path / "run")
    predictions = succeed("predict", tmp_path / "run", tmp_path / "data")
    assert [row["label"] for row in predictions] == [row["path"].split("/")[-2] for row in predictions]


def test_resumes_exactly(photos, tmp_path):
    arguments = ["train", "--data", photos, *settings(views=2, steps=600)]
    whole = succeed(*arguments, "--out", tmp_path / "whole")
    with subprocess.Popen(command(*arguments, "--out", tmp_path / "cut"), stderr=subprocess.PIPE, text=True) as process:
        next(text for text in process.stderr if text.startswith("epoch 2 "))
        process.send_signal(signal.SIGINT)
        assert "stopped after step" in process.stderr.read()
    for _ in range(2):  # The second finds it finished.
        assert succeed("train", "--resume", tmp_path / "cut")["cross_validation"] == whole["cross_validation"]
    torch.testing.assert_close(
        *(load_file(tmp_path / of / "best.safetensors") for of in ("cut", "whole")), rtol=0, atol=0
    )


def test_a_grown_folder_is_fitted_anew(tmp_path):
    images, labels = patterns(60, side=72, channels=3)
    write_folders(tmp_path / "data", images[:40], labels[:40])
    succeed("train", "--data", tmp_path / "data", "--out", tmp_path / "first")
    write_folders(tmp_path / "data", images, labels)
    grown = succeed("train", "--data", tmp_path / "data", "--out", tmp_path / "grown", "--weights", tmp_path / "first")
    assert grown["cross_validation"] == succeed("train", "--data", tmp_path / "data", cwd=tmp_path)["cross_validation"]


@pytest.fixture
def textures(tmp_path):
    """A run on several labels, each of which is a texture in its own quarter; and its images and labels."""
    images, labels = scenes(120, side=84)
    data = write_npz(tmp_path / "scenes.npz", x=images, y=labels)
    result = succeed("train", "--data", data, "--out", tmp_path / "run", "--image-size", 84)
    assert result["cross_validation"]["mean_average_precision"] > 0.95
    return tmp_path / "run", images, labels


def test_a_map_points_at_its_label_and_stays_dim_without_it(textures, tmp_path):
    model, images, labels = textures
    np.save(tmp_path / "some.npy", images[:40])
    shown = succeed("explain", model, tmp_path / "some.npy", "--label", "1", "--out", tmp_path / "maps.png")
    maps, has_it = np.array([of["map"] for of in shown]), labels[:40, 1] == 1
    assert all(of["peak"][0] > 0.5 > of["peak"][1] for of in np.array(shown)[has_it])
    assert maps[~has_it].max() < 0.5 * maps[has_it].max((1, 2)).min()
    # The labels share one scale, whose top only the strongest need reach.
    strongest = succeed("explain", model, tmp_path / "some.npy", "--out", tmp_path / "strongest.png")
    assert (maps.min(), np.max([of["map"] for of in strongest])) == (0, 1)
    legend = np.asarray(Image.open(tmp_path / "maps.png"), int)[-12].sum(1)
    assert legend[0] < legend[len(legend) // 2] < legend[-1]


@pytest.mark.parametrize("side", [56, 294], ids=["every-patch", "pooled-unevenly"])
def test_the_parts_sum_to_the_routed_score_and_are_exported(tmp_path, side):
    images, labels = patterns(60, side=72, channels=3)
    flashcaps.train((images, labels), out=tmp_path / "run", image_size=side, precision="fp32", steps=20, quiet=True)
    model, new = _native.Model(str(tmp_path / "run")), torch.rand(3, 3, side, side)
    shown, weights = model.forward(new, intermediates=True), load_file(tmp_path / "run/best.safetensors")
    assert shown["parts"].shape == (3, 4, side // 14, side // 14)
    linear = shown["capsules"][:, 0] @ weights["linear.weight"].T + weights["linear.bias"]
    logits = linear + shown["parts"].sum((2, 3)) + weights["routing.share"] * weights["routing.bias"]
    torch.testing.assert_close(logits.log_softmax(1), model.forward(new)["scores"].log(), atol=2e-3, rtol=1e-3)

    session = onnxruntime.InferenceSession(export_onnx(tmp_path / "run"))
    scores, maps = session.run(["scores", "maps"], {"images": new.numpy()})
    np.testing.assert_allclose(scores, shown["scores"].detach(), atol=1e-4)
    np.save(tmp_path / "new.npy", new)
    drawn = succeed("explain", tmp_path / "run", tmp_path / "new.npy", "--label", "2", "--out", tmp_path / "maps.png")
    np.testing.assert_allclose(maps[:, 2], [of["map"] for of in drawn], atol=1e-3)


def trials_in(printed):
    return [line for line in printed.splitlines() if line.startswith("tried ")]


def test_time_keeps_only_what_the_held_out_images_prefer(photos, tmp_path):
    result = run("train", "--data", photos, "--out", tmp_path / "run", "--time", "10m", "--json")
    assert "dinov2-base is not tried" in result.stderr
    plain, viewed = (float(line.rpartition("loss ")[2]) for line in trials_in(result.stderr))
    assert config_in(tmp_path / "run")["views"] == (8 if viewed < plain else 1)
    assert json.loads(result.stdout)["best"]["val_loss"] == pytest.approx(min(plain, viewed), abs=1e-4)


def test_a_latency_that_nothing_meets_is_refused(photos, tmp_path):
    result = run("train", "--data", photos, "--out", tmp_path / "run", "--latency", "0.0001ms")
    assert result.returncode == 1
    assert "no model predicts an image in 0.0001ms" in result.stderr
    assert ["1 blocks" in line for line in trials_in(result.stderr)] == [False, False, True, True]
    assert not (tmp_path / "run").exists()
    assert "no model predicts" in fail("train", "--data", photos, "--weights", "none", "--latency", "0.0001ms")


def test_a_model_within_a_latency_holds_only_its_blocks(photos, tmp_path):
    result = run("train", "--data", photos, "--out", tmp_path / "run", "--latency", "10s", *settings(blocks=2))
    assert len(trials_in(result.stderr)) == 1
    assert "ms an image, held-out accuracy" in result.stderr
    names = load_file(tmp_path / "run/best.safetensors")
    assert {name.split(".")[3] for name in names if ".layer." in name} == {"0", "1"}
