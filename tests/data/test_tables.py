"""CSV files as spreadsheets and people save them."""

import numpy as np
import pytest

from helpers import fail, patterns, run, succeed, write_folders

CLEAN = "path,label,split\nimg/0.png,cat,train\nimg/1.png,dog,train\nimg/2.png,dog,train\nimg/3.png,cat,test\n"


@pytest.fixture
def table(tmp_path):
    write_folders(tmp_path, *patterns(4), "img/{index}.png")

    def save(text):
        (tmp_path / "data.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "data.csv"

    return save


SAME = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "Excel": "\ufeffsep=;\r\n" + CLEAN.replace(",", ";").replace("\n", ";;\r\n") + ";;;;\r\n",
    "old Mac": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n \n,,\n"),
    "title": "Pets, second batch; checked\n\n" + CLEAN,
    "header case": CLEAN.replace("path,label,split", "File Name,CLASS,Split").replace("train", "Training"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "backslashes": CLEAN.replace("/", "\\"),
    "another machine": CLEAN.replace("img/", "C:\\Users\\me\\img\\"),
    "bare names": CLEAN.replace("img/", "").replace(".png", ""),
    "index column": "," + CLEAN.replace("\nimg", "\n7,img"),
    "notes": CLEAN.replace("split", "split,note").replace("test", 'test,"two\nlines, ""quoted"""'),
    "other names": CLEAN.replace("path,label,split", "id,picture,label,phase").replace("\nimg", "\n3,img"),
    "joined": CLEAN.replace("img/2", "path,label,split\nimg/2"),
    "no last line end": CLEAN.strip(),
}


@pytest.mark.parametrize("variant", SAME)
def test_reads_as_the_clean_file(table, variant):
    summary = succeed("inspect", table(SAME[variant]))
    assert (summary["classes"], summary["class_counts"]) == (["cat", "dog"], {"train": [1, 2], "test": [1, 0]})


def test_needs_no_header_and_takes_whole_numbers_for_equal(table):
    summary = succeed("inspect", table("img/0.png,10\nimg/1.png,10.0\nimg/2.png,9\n"))
    assert (summary["classes"], summary["class_counts"]) == (["9", "10"], {"train": [1, 2]})


def test_a_missing_file_is_not_taken_for_its_namesake(table):
    summary = succeed("inspect", table(CLEAN.replace("img/1", "other/2")))
    assert [image["path"] for image in summary["unreadable"]] == ["other/2.png"]


def test_a_missing_test_image_is_not_taken_from_training(tmp_path):
    write_folders(tmp_path, *patterns(2), "train/{index}.png")
    write_folders(tmp_path, *patterns(1), "test/{index}.png")
    for name in ("train.csv", "test.csv"):
        (tmp_path / name).write_text("id,label\n0,cat\n1,dog\n")
    assert succeed("inspect", tmp_path)["splits"] == {"train": 2, "test": 1}


def test_split_folders_count_where_the_table_names_no_split(tmp_path):
    paths = write_folders(tmp_path, patterns(3)[0], ["train", "train", "test"])
    (tmp_path / "metadata.csv").write_text("file_name,label\n" + "".join(f"{path},cat\n" for path in paths))
    assert succeed("inspect", tmp_path)["splits"] == {"train": 2, "test": 1}


def test_a_table_beside_folders_is_used_when_asked_and_never_passed_over_in_silence(tmp_path):
    paths = write_folders(tmp_path, patterns(4)[0], ["north", "north", "south", "south"])
    (tmp_path / "skin.csv").write_text("path,label,lesion\n" + "".join(f"{path},mole,7\n" for path in paths))
    (tmp_path / "labels.csv").write_text("id,label\n0,north\n1,north\n2,south\n")
    assert succeed("inspect", tmp_path)["classes"] == ["north", "south"]
    assert f"not used: {tmp_path}/skin.csv" in run("inspect", tmp_path).stderr
    assert succeed("inspect", tmp_path, "--set", "groups_key=lesion")["classes"] == ["mole"]
    assert 'no column or array "leison"' in fail("inspect", tmp_path, "--set", "groups_key=leison")


def test_columns_can_be_named(table):
    path = table(CLEAN.replace("path,label", "Foto,Tier"))
    assert "--set labels_key=" in fail("inspect", path)
    keys = ["--set", "images_key=foto", "--set", "labels_key=Tier"]
    assert succeed("inspect", path, *keys)["splits"] == {"train": 3, "test": 1}
    assert 'no column "ward"' in fail("inspect", path, *keys, "--set", "groups_key=ward")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("1.png", "0.png"), "line 3, gives img/0.png the label"),
        (CLEAN.replace("1.png,dog", "1.png,"), "line 3, has no label"),
        (CLEAN.replace("1.png,dog", "1.png,#N/A"), "line 3, has no label"),
        (CLEAN.replace("1.png,dog", "1.png,big,dog"), "line 3, has 4 cells"),
        (CLEAN.replace("1.png,dog", '1.png,"dog'), "line 3, opens a quote"),
        (CLEAN.replace("test", "tset"), 'line 5, has the split "tset"'),
        (CLEAN.replace("split", "label"), "two columns"),
        (CLEAN.replace("dog", "bär").encode("cp1252"), "line 3, is not UTF-8"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        ("path,label\n", "found no rows"),
        ("", "found no rows"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_names_what_is_wrong(table, text, cause):
    assert cause in fail("inspect", table(text))


PIXELS = [f"p{index}" for index in range(64)]


def pixel_table(header, label_last=False, delimiter=",", value="7"):
    rows = [[*64 * [value], label] if label_last else [label, *64 * [value]] for label in "343"]
    return "\n".join(delimiter.join(row) for row in [header, *rows])


@pytest.mark.parametrize(
    "text",
    [
        pixel_table([*PIXELS, "Label"], label_last=True),
        pixel_table(["label", *(f"Pixel {index}" for index in range(64)), "note"]) + ",checked",
        pixel_table(list(map(str, range(65)))),
        pixel_table(["Digits"], delimiter=";", value="7,0"),
    ],
    ids=["label last", "notes", "numbered columns", "title and decimal commas"],
)
def test_pixel_tables(table, text):
    summary = succeed("inspect", table(text))
    assert (summary["classes"], summary["shapes"], summary["value_range"]) == (["3", "4"], {"8x8x1": 3}, [7, 7])


def test_does_not_guess_the_label_under_an_unknown_header(table):
    assert "labels_key" in fail("inspect", table(pixel_table([*PIXELS, "glyph"], label_last=True)))


def test_names_a_pixel_that_is_no_number(table):
    text = pixel_table(["label", *PIXELS])
    assert 'line 4, has "NaN" in column 64' in fail("inspect", table(text[:-3] + "NaN,7"))
    # At a row's end, NaN may fill a signal out, so it is refused only once the row is known to be an image.
    assert "data.csv[2] holds NaN" in fail("inspect", table(text[:-1] + "NaN"))


def test_a_folder_of_pixel_tables(tmp_path):
    np.savetxt(tmp_path / "digits_train.csv", 1 + np.arange(3 * 65).reshape(3, 65), "%d", ",")
    np.savetxt(tmp_path / "digits_test.csv", np.ones((2, 65)), delimiter=",")
    assert succeed("inspect", tmp_path)["class_counts"] == {"train": [1, 1, 1], "test": [2, 0, 0]}
