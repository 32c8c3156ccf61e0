"""The forms in which data gives an image several labels."""

import csv
import json

import numpy as np
import pytest

from helpers import TINY, fail, rows, run, scenes, settings, succeed, write_folders, write_npz

IMAGES, PRESENT = scenes(60)
NAMES = ["desert", "hill top", "sea", "tree"]
LISTS = [[name for name, flag in zip(NAMES, row, strict=True) if flag] for row in PRESENT]


def table(folder, header, cells):
    """`cells` gives the rows of one image, without its path."""
    paths = write_folders(folder, IMAGES, range(60), "{index}.png")
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [["file", *header], *([path, *row] for at, path in enumerate(paths) for row in cells(at))]
        )
    return folder


def in_one_cell(write):
    return lambda folder: table(folder, ["labels"], lambda at: [[write(LISTS[at])]])


def json_lines(folder):
    paths = write_folders(folder, IMAGES, range(60), "{index}.png")
    lines = [json.dumps({"file_name": path, "labels": names}) for path, names in zip(paths, LISTS, strict=True)]
    (folder / "metadata.jsonl").write_text("\n".join(lines))
    return folder


def multi_hot(folder):
    np.save(folder / "images.npy", IMAGES)
    np.save(folder / "labels.npy", PRESENT)
    np.save(folder / "classes.npy", NAMES)
    return folder


FORMS = {
    "columns": lambda folder: table(folder, NAMES, lambda at: [PRESENT[at]]),
    "bars": in_one_cell("|".join),
    "commas": in_one_cell(lambda names: ", ".join(reversed(names))),
    "semicolons": in_one_cell(";".join),
    "lines": in_one_cell("\r\n".join),
    "postgresql": in_one_cell(lambda names: "{" + ",".join(f'"{n}"' if " " in n else n for n in names) + "}"),
    "java": in_one_cell(lambda names: f"[{', '.join(names)}]"),
    "python": in_one_cell(repr),
    "numpy": in_one_cell(lambda names: str(np.array(names))),
    "tuples": in_one_cell(lambda names: repr(tuple(names))),
    "numpy-scalars": in_one_cell(lambda names: repr(list(np.array(names)))),
    "yes-and-no": lambda folder: table(folder, NAMES, lambda at: [np.where(PRESENT[at], "Yes", "No")]),
    "json": in_one_cell(json.dumps),
    "rows": lambda folder: table(folder, ["label"], lambda at: [[name] for name in LISTS[at] or [""]]),
    "json-lines": json_lines,
    "multi-hot": multi_hot,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same(tmp_path, form):
    data = FORMS[form](tmp_path)
    summary = succeed("inspect", data)
    assert (summary["classes"], summary["several_labels"], summary["splits"]) == (NAMES, True, {"train": 60})
    assert summary["class_counts"]["train"] == PRESENT.sum(0).tolist()
    assert [] in LISTS
    succeed("train", "--data", data, "--out", tmp_path / "run", "--steps", 1, *TINY)
    assert [row["label"] for row in rows(tmp_path / "run/split.csv")] == list(map("|".join, LISTS))


def listed(folder, labels):
    return table(folder, ["label"], lambda at: [[labels[at % len(labels)]]])


@pytest.mark.parametrize(
    "labels",
    [
        ["Salem, OR", "Dover, DE", "Oslo"],
        ["['a']", "['b']"],
        ["hot dog", "cat"],
        ["A", "A+", "AC/DC"],
        ["[0, 50]", "[50, 100]", "[100, 150]"],
        ["[0,0.5]", "(0.5,1]"],
    ],
)
def test_names_stay_whole(tmp_path, labels):
    summary = succeed("inspect", listed(tmp_path, labels))
    assert (summary["several_labels"], len(summary["classes"])) == (False, len(labels))


def test_one_mark_a_row_is_one_label(tmp_path):
    data = table(tmp_path, NAMES, lambda at: [np.eye(4, dtype=int)[at % 4]])
    assert not succeed("inspect", data)["several_labels"]


@pytest.mark.parametrize(
    ("labels", "separator"),
    [
        (["a", "b", "a,b", "a,c"], ","),
        (["a", "b", "a\nb", "a\nc"], "newline"),
        (["hot", "dog", "hot dog"], "space"),
        (["a", "b", "a/b"], "/"),
        (["a", "b", "a+b"], "+"),
    ],
)
def test_an_unclear_separator_is_asked_for(tmp_path, labels, separator):
    data = listed(tmp_path, labels)
    assert "--set label_separator=" in fail("inspect", data)
    assert len(succeed("inspect", data, *settings(label_separator=separator))["classes"]) == len(labels) - 1
    assert len(succeed("inspect", data, *settings(label_separator="none"))["classes"]) == len(labels)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["['a', 2]", "[3, 'a']"], ["2", "3", "a"]),
        (["[np.int64(1), np.int64(3)]", "[np.int64(2)]"], ["1", "2", "3"]),
        (["[1, 3]", "[2, 4]"], ["1", "2", "3", "4"]),
        ([r"""['5\' "x"', 'b, c']""", "['d']"], ['5\' "x"', "b, c", "d"]),
    ],
)
def test_every_part_of_a_list_is_a_class(tmp_path, labels, classes):
    assert succeed("inspect", listed(tmp_path, labels))["classes"] == classes


@pytest.mark.parametrize("missing", ["[nan]", '["a", null]', "['a', nan]"])
def test_a_missing_value_in_a_list_is_no_class(tmp_path, missing):
    assert "missing value" in fail("inspect", listed(tmp_path, ["['a', 'b']", "['a']", missing]))


@pytest.mark.parametrize("first", "|,")
def test_two_separators_are_refused(tmp_path, first):
    data = listed(tmp_path, ["a", "b", f"a{first}b", "b;a"])
    assert "use one separator" in fail("inspect", data)
    assert succeed("inspect", data, *settings(label_separator=first))["classes"] == ["a", "b", "b;a"]


def test_a_models_own_classes_stay_whole(tmp_path):
    """Released runs have such classes, and no setting that says so."""
    folders = {label: tmp_path / "folders" / label for label in ["a", "b", "a+b", "a|b"]}
    for at, folder in enumerate(folders.values()):
        write_folders(folder, IMAGES[15 * at : 15 * at + 15], range(15), "{index}.png")
    succeed("train", "--data", tmp_path / "folders", "--out", tmp_path / "run", "--steps", 1, *TINY)
    scores = succeed("eval", tmp_path / "run", "--data", listed(tmp_path / "table", list(folders)), "--split", "all")
    assert np.sum(scores["confusion_matrix"], 1).tolist() == [15] * 4


def test_parts_that_never_stand_alone_get_a_warning(tmp_path):
    assert "label_separator" in run("inspect", listed(tmp_path, ["a,b", "b,c", "a,c"])).stderr


def test_a_single_odd_row_is_taken_for_a_slip(tmp_path):
    data = table(tmp_path, NAMES, lambda at: [np.eye(4, dtype=int)[at % 4] | (at == 7)])
    assert "line 9, marks several labels" in fail("inspect", data)
    assert succeed("inspect", data, *settings(label_separator="|"))["several_labels"]


@pytest.mark.parametrize("odd", ["a|b", "a, b", "[see notes]"])
def test_a_single_odd_cell_is_taken_for_a_slip(tmp_path, odd):
    assert "only 1 of 60" in fail("inspect", listed(tmp_path, [odd, *"ab" * 30]))


@pytest.mark.parametrize("write", [np.ndarray.tolist, str, lambda row: str(row.astype(float))])
def test_zeros_and_ones_in_a_cell_mark_positions(tmp_path, write):
    summary = succeed("inspect", table(tmp_path, ["labels"], lambda at: [[write(PRESENT[at].astype(int))]]))
    assert summary["class_counts"]["train"] == PRESENT.sum(0).tolist()


@pytest.mark.parametrize("unsure", ["", -1])
def test_a_column_with_unsure_cells_is_not_lost(tmp_path, unsure):
    data = table(tmp_path, NAMES, lambda at: [[*PRESENT[at, :3], PRESENT[at, 3] if at % 3 else unsure]])
    assert "neither 0 nor 1 in the column tree" in fail("inspect", data)


def test_the_names_of_columns_stay_whole(tmp_path):
    names = ["[a b]", "a|b", "c", "c, a|b"]
    data = table(tmp_path, [*names, "Fold"], lambda at: [[*PRESENT[at], at % 2]])
    assert succeed("inspect", data)["classes"] == names
    assert '"Fold" is left out' in run("inspect", data).stderr


def test_tables_have_the_same_label_columns(tmp_path):
    lines = (table(tmp_path, NAMES, lambda at: [PRESENT[at]]) / "labels.csv").read_text().splitlines()
    (tmp_path / "labels.csv").unlink()
    (tmp_path / "train.csv").write_text("\n".join(lines[:40]))
    (tmp_path / "test.csv").write_text("\n".join(line.rpartition(",")[0] for line in [lines[0], *lines[40:]]))
    assert 'only one has "tree"' in fail("inspect", tmp_path)


def test_an_images_rows_agree_on_its_split(tmp_path):
    data = table(tmp_path, ["label", "split"], lambda at: [[NAMES[at % 3], "train"], ["tree", "test"]])
    assert "line 3, gives 0.png another split" in fail("inspect", data)


def test_a_row_for_every_label_is_refused(tmp_path):
    data = table(tmp_path, ["label", "present"], lambda at: zip(NAMES, PRESENT[at], strict=True))
    assert "every image has the same labels" in fail("inspect", data)


@pytest.mark.parametrize("seed", range(3))
def test_splits_keep_rare_labels_on_every_side_and_groups_whole(tmp_path, seed):
    images, common = scenes(300)
    groups = np.arange(300) // 2
    rare = np.zeros((150, 8), np.uint8)
    for label in range(8):
        rare[np.random.default_rng(label).choice(150, 4, replace=False), label] = 1
    data = write_npz(tmp_path / "data.npz", x=images, y=np.hstack([common, rare[groups]]), groups=groups)
    succeed(
        "train",
        "--data",
        data,
        "--out",
        tmp_path / "run",
        *settings(steps=1, test_fraction=0.15, split_seed=seed),
        *TINY,
    )
    listing = rows(tmp_path / "run/split.csv")
    assert len({(row["group"], row["split"]) for row in listing}) == 150
    assert len({(label, row["split"]) for row in listing for label in row["label"].split("|") if label}) == 12 * 3
