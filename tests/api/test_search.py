"""`embed` and `neighbors`."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from flashcaps import _native
from helpers import SAMPLE, fail, resave, run, sample_images, settings, succeed, write_folders, write_idx, write_npz

IMAGES, LABELS = (array[:40] for array in sample_images("t10k"))
QUERY = SAMPLE.parent / "sneaker.png"


def capsules_of(model, images):
    output = _native.Model(str(model)).forward(torch.tensor(images)[:, None] / 255)
    return output["capsules"].detach().flatten(1).numpy()


def embed(model, data, out, *arguments):
    summary = succeed("embed", model, "--data", data, "--out", out, *arguments)
    vectors = np.load(out)
    assert (vectors.dtype, vectors.shape) == (np.float32, (summary["count"], summary["dims"]))
    return vectors, json.loads(out.with_suffix(".npy.json").read_text())


@pytest.fixture
def flat(tmp_path):
    write_folders(tmp_path / "flat", IMAGES, LABELS, "{index:02}.png")
    return tmp_path / "flat"


@pytest.fixture
def saved(fashion_run, flat, tmp_path):
    embed(fashion_run, flat, tmp_path / "saved.npy")
    return tmp_path / "saved.npy"


@pytest.mark.parametrize("model", ["capsnet", "cnn", "vb-capsnet"])
def test_rows_are_the_capsules_of_sorted_files(tmp_path, model):
    paths = write_folders(tmp_path / "data", IMAGES, LABELS, "={label}/{index:02}.png")
    narrow = {"width": 4} if model == "cnn" else {"channels": 4, "primary_types": 2}
    succeed("train", "--data", tmp_path / "data", "--out", tmp_path / "run", *settings(model=model, steps=1, **narrow))
    vectors, about = embed(tmp_path / "run", tmp_path / "data", tmp_path / "new/out.npy", "--batch-size", 13)
    order = np.argsort(paths)
    assert about["paths"] == sorted(paths)
    assert about["labels"] == [f"={label}" for label in LABELS[order]]
    np.testing.assert_allclose(vectors, capsules_of(tmp_path / "run", IMAGES[order]), atol=1e-4)


def test_takes_a_split_or_a_sample(fashion_run, tmp_path):
    whole, about = embed(fashion_run, SAMPLE, tmp_path / "out.npy")
    test, _ = embed(fashion_run, SAMPLE, tmp_path / "out.npy", "--split", "test")
    some, about_some = embed(fashion_run, SAMPLE, tmp_path / "out.npy", "--limit", 30)
    assert (len(whole), len(test), len(some)) == (2000, 400, 30)
    np.testing.assert_allclose(test, whole[:400], atol=1e-5)
    np.testing.assert_allclose(some, whole[[about["paths"].index(path) for path in about_some["paths"]]], atol=1e-5)


@pytest.mark.parametrize("layout", ["folder", "npy", "npz", "idx"])
def test_needs_no_labels(fashion_run, flat, tmp_path, layout):
    np.save(tmp_path / "images.npy", IMAGES)
    (write_idx(tmp_path / "idx", IMAGES, LABELS) / "train-labels-idx1-ubyte").unlink()
    data = {
        "folder": flat,
        "npy": tmp_path / "images.npy",
        "npz": write_npz(tmp_path / "scans.npz", scans=IMAGES),
        "idx": tmp_path / "idx/train-images-idx3-ubyte",
    }[layout]
    vectors, about = embed(fashion_run, data, tmp_path / "out/out.npy")
    assert about["labels"] is None
    np.testing.assert_allclose(vectors, capsules_of(fashion_run, IMAGES), atol=1e-5)
    result = run("neighbors", fashion_run, flat / "07.png", "--data", data, "--json")
    nearest = json.loads(result.stdout)[0]["neighbors"][0]
    assert (nearest["index"], nearest["label"], "warning" in result.stderr) == (7, None, False)


def test_says_when_it_gives_up_on_the_labels(fashion_run, flat, tmp_path):
    (flat / "labels.csv").write_text("path,label\n00.png,a\n00.png,b\n01.png,c\n")
    arguments = ["embed", fashion_run, "--data", flat, "--out", tmp_path / "out.npy"]
    assert "several labels" in fail(*arguments, "--strict")
    result = run(*arguments)
    assert (result.returncode, "going on without labels" in result.stderr) == (0, True)


def test_an_unreadable_image_has_no_row(fashion_run, flat, tmp_path):
    (flat / "01.png").write_bytes(b"not an image")
    vectors, about = embed(fashion_run, flat, tmp_path / "out.npy")
    assert about["paths"][:2] == ["00.png", "02.png"]
    np.testing.assert_allclose(vectors, capsules_of(fashion_run, np.delete(IMAGES, 1, 0)), atol=1e-5)


def test_neighbors_are_numpys(fashion_run, flat, tmp_path):
    vectors, about = embed(fashion_run, SAMPLE, tmp_path / "train.npy", "--split", "train")
    queries, _ = embed(fashion_run, flat, tmp_path / "queries.npy")
    found = succeed("neighbors", fashion_run, flat, "--data", tmp_path / "train.npy", "--topk", 12)
    assert found == succeed("neighbors", fashion_run, flat, "--data", SAMPLE, "--split", "train", "--topk", 12)
    for query, result in zip(queries, found, strict=True):
        distances = np.linalg.norm(vectors.astype(np.float64) - query, axis=1)
        assert result["neighbors"] == [
            {
                "index": row,
                "path": about["paths"][row],
                "label": about["labels"][row],
                "distance": pytest.approx(distances[row], rel=1e-9),
            }
            for row in np.argsort(distances, kind="stable")[:12]
        ]


def test_equals_keep_their_order_and_topk_may_exceed_the_data(fashion_run, tmp_path):
    np.save(tmp_path / "copies.npy", IMAGES[[0] * 5])
    (result,) = succeed("neighbors", fashion_run, QUERY, "--data", tmp_path / "copies.npy", "--batch-size", 1)
    assert [row["index"] for row in result["neighbors"]] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("reuse", [False, True], ids=["images", "saved"])
def test_the_grid_shows_each_query_beside_its_neighbours(fashion_run, flat, saved, tmp_path, reuse):
    queries = [3, 20]
    arguments = ["--data", saved if reuse else flat, "--topk", 4, "--grid", tmp_path / "grid.png"]
    found = succeed("neighbors", fashion_run, *(flat / f"{index:02}.png" for index in queries), *arguments)
    grid = np.asarray(Image.open(tmp_path / "grid.png"))
    assert grid.shape == (2 * 88, 5 * 88 + 6)
    for row, (query, result) in enumerate(zip(queries, found, strict=True)):
        for column, index in enumerate([query, *(neighbor["index"] for neighbor in result["neighbors"])]):
            top, left = 88 * row + 2, 88 * column + (8 if column else 2)
            np.testing.assert_array_equal(grid[top : top + 84 : 3, left : left + 84 : 3], IMAGES[index])


def test_only_the_grid_needs_a_saved_embeddings_images(fashion_run, flat, saved, tmp_path):
    arguments = ["neighbors", fashion_run, QUERY, "--data", saved]
    before = succeed(*arguments)
    (flat / "00.png").unlink()
    assert "has changed" in fail(*arguments, "--grid", tmp_path / "grid.png")
    shutil.rmtree(flat)
    assert "has gone" in fail(*arguments, "--grid", tmp_path / "grid.png")
    assert succeed(*arguments) == before


def test_refuses_an_embedding_from_another_model(fashion_run, saved, tmp_path):
    other = resave(fashion_run, tmp_path / "other.safetensors", {"input.mean": torch.tensor([0.5])})
    assert "another model" in fail("neighbors", other, QUERY, "--data", saved)
    succeed("neighbors", resave(fashion_run, tmp_path / "same.safetensors"), QUERY, "--data", saved)


@pytest.mark.parametrize("edit", [np.negative, np.float64, np.ravel, lambda x: x[1:]])
def test_refuses_an_edited_array(fashion_run, saved, edit):
    np.save(saved, edit(np.load(saved)))
    assert "is not the array" in fail("neighbors", fashion_run, QUERY, "--data", saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 3}, "newer"), ({"paths": 3}, "damaged"), ({"labels": ["one"]}, "is not the array")],
)
def test_refuses_an_edited_description(fashion_run, saved, change, message):
    description = saved.with_suffix(".npy.json")
    description.write_text(json.dumps(json.loads(description.read_text()) | change))
    assert message in fail("neighbors", fashion_run, QUERY, "--data", saved)


def test_replaces_none_of_the_users_files(fashion_run, flat, tmp_path):
    np.save(tmp_path / "mine.npy", IMAGES)
    assert "not replaced" in fail("embed", fashion_run, "--data", flat, "--out", tmp_path / "mine.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "mine.npy"), IMAGES)
    query = flat / "00.png"
    assert "not replaced" in fail("neighbors", fashion_run, query, "--data", flat, "--grid", query)


def test_wrong_calls(fashion_run, flat, saved, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "found no data set" in fail("embed", fashion_run, "--data", tmp_path / "empty", "--out", tmp_path / "a.npy")
    assert "end in .npy" in fail("embed", fashion_run, "--data", flat, "--out", tmp_path / "a.csv", code=2)
    search = ["neighbors", fashion_run, flat, "--data", saved]
    assert "searched whole" in fail(*search, "--split", "test", code=2)
    assert "at most 2500" in fail(*search, "--topk", 99, "--grid", tmp_path / "grid.png", code=2)
