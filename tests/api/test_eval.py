import numpy as np

from helpers import NARROW, SAMPLE, fail, run, sample_images, succeed, write_idx


def test_takes_the_held_out_images_of_data_without_a_test_split(data, tmp_path):
    succeed("train", "--data", data, "--out", tmp_path, "--steps", 2, "--test-fraction", 0.25, *NARROW)
    score = succeed("eval", tmp_path, "--data", data)
    assert (score["split"], score["count"]) == ("test", 50)
    assert "training images" not in run("eval", tmp_path, "--data", data).stderr
    assert (
        "130 of these 200 images are training images" in run("eval", tmp_path, "--data", data, "--split", "all").stderr
    )


def test_matches_classes_by_name(fashion_run, tmp_path):
    images, labels = sample_images("t10k")
    write_idx(tmp_path, images, 9 - labels)
    (tmp_path / "classes.txt").write_text("\n".join((SAMPLE / "classes.txt").read_text().splitlines()[::-1]))
    expected = succeed("eval", fashion_run, "--data", SAMPLE) | {"split": "all"}
    assert succeed("eval", fashion_run, "--data", tmp_path) == expected


def test_refuses_an_unknown_class(fashion_run, tmp_path):
    write_idx(tmp_path, np.zeros((2, 28, 28), np.uint8), np.zeros(2, np.uint8))
    (tmp_path / "classes.txt").write_text("Hat")
    assert "'Hat', which the model does not know" in fail("eval", fashion_run, "--data", tmp_path)


def test_limit_and_split(fashion_run):
    assert succeed("eval", fashion_run, "--data", SAMPLE, "--limit", 37)["count"] == 37
    assert "did you mean 'test'" in fail("eval", fashion_run, "--data", SAMPLE, "--split", "tset", code=2)
