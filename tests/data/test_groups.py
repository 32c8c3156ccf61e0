"""Groups that the data does not call so."""

import numpy as np
import pytest

from helpers import TINY, patterns, run, settings, succeed, write_folders, write_npz

IMAGES, _ = patterns(96)
LABELS = np.arange(96) // 4 % 3


def groups(data, *arguments):
    summary = succeed("inspect", data, *arguments)
    return summary["groups"], summary["groups_inferred_from"]


def table(folder, **columns):
    paths = write_folders(folder, IMAGES, LABELS, "{index}.png")
    lines = [
        ",".join([path, str(LABELS[row]), *(str(value(row)) for value in columns.values())])
        for row, path in enumerate(paths)
    ]
    (folder / "labels.csv").write_text("\n".join([",".join(["path", "label", *columns]), *lines]))
    return folder


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"slide_id": lambda row: row // 4}, (24, '"slide_id"')),
        ({"Subject": lambda row: row % 11}, (11, '"Subject"')),
        ({"mouse": lambda row: row // 4 if row > 7 else ""}, (22, '"mouse"')),
        ({"source": lambda row: f"HAM_{row % 20}"}, (20, '"source"')),
        ({"lesion_id": lambda row: row // 2, "case": lambda row: row // 4}, (24, '"case"')),
        ({"camera_id": lambda row: row % 10, "lesion": lambda row: row // 4}, (24, '"lesion"')),
        ({"age": lambda row: 20 + row // 4, "site": lambda row: "abcdefghijk"[row % 11]}, (0, None)),
        ({"image_id": lambda row: row, "scanner_id": lambda row: row % 9}, (0, None)),
    ],
    ids=["suffix", "word", "some-missing", "values", "nested", "likelier", "attributes", "unique-or-few"],
)
def test_columns(tmp_path, columns, expected):
    assert groups(table(tmp_path, **columns)) == expected


def test_the_label_under_another_name_is_no_group(tmp_path):
    labels = np.arange(96) % 12
    assert groups(write_npz(tmp_path / "a.npz", x=IMAGES, y=labels, class_id=labels + 7)) == (0, None)
    assert groups(write_npz(tmp_path / "b.npz", x=IMAGES, y=labels, writer=np.arange(96) // 8))[0] == 12
    write_folders(tmp_path / "c", IMAGES, labels, "{label}/photos {label}/{index}.png")
    assert groups(tmp_path / "c") == (0, None)


@pytest.mark.parametrize(
    ("folder", "count"),
    [
        (lambda row: f"patient{row // 4}", 24),
        (lambda row: f"anna{'x' * (row % 11)}", 11),
        (lambda row: f"raw/{row // 4}", 24),
        (lambda row: row % 4, 12),
        (lambda row: ["left", "right", "top", "side"][row % 4], 0),
        (lambda row: f"only{row}", 0),
    ],
    ids=["patients", "in-several-classes", "deeper", "numbered-in-each-class", "views", "one-image-each"],
)
def test_subfolders(tmp_path, folder, count):
    for row in range(96):
        write_folders(tmp_path, IMAGES[[row]], LABELS[[row]], f"{{label}}/{folder(row)}/{row}.png")
    assert groups(tmp_path, *settings(layout="folders"))[0] == count


def test_train_says_what_it_took_and_how_to_undo_it(tmp_path):
    data = table(tmp_path / "data", lesion_id=lambda row: row // 4)
    banner = run("train", "--data", data, "--out", tmp_path / "run", "--steps", 1, *TINY).stderr
    assert 'taken from "lesion_id"; --set groups_key=none' in banner
    assert groups(data, *settings(groups_key="none")) == (0, None)
