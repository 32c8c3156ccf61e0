"""Signals, from each of their formats to a model, its pictures and its export."""

import json
import wave

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import flashcaps
from helpers import fail, relative_error, rows, run, score_table, succeed, write_npz

FEW = ["--set", "filters=128"]
NAMES = np.array(["fast", "slow"])


def tones(count, length=90, channels=1, seed=0):
    """[count, channels, length] and labels. A class is a frequency."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    angles = np.where(labels, 0.3, 0.9)[:, None, None] * np.arange(length) + random.uniform(0, 7, (count, channels, 1))
    return (0.3 * np.sin(angles) + random.normal(0, 0.1, angles.shape)).astype(np.float32), NAMES[labels]


def write_wav(path, signal, rate=8000):
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "w") as sound:
        sound.setparams((len(signal), 2, rate, 0, "NONE", ""))
        sound.writeframes((signal.T * 2**15).astype("<i2").tobytes())
    return path


def write_sounds(folder, count, length, seed=0):
    for at, (signal, label) in enumerate(zip(*tones(count, length, seed=seed), strict=True)):
        write_wav(folder / label / f"{at}.wav", signal[:, : length - at])
    return folder


def text_of(values, between=","):
    return between.join(map(repr, values.tolist()))


def write_ts(path, signals, labels):
    lines = [":".join([*map(text_of, signal), label]) for signal, label in zip(signals, labels, strict=True)]
    path.write_text(
        "# About it\n@problemName Tones\n@timeStamps false\n@classLabel true fast slow\n@data\n" + "\n".join(lines)
    )
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("signals")
    signals, labels = tones(40, channels=2)
    data = write_npz(folder / "tones.npz", x=signals, y=labels)
    succeed("train", "--data", data, "--set", "axes=ncl", "--out", folder / "run", *FEW)
    return folder / "run"


@pytest.fixture(scope="module")
def long_sounds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sounds")
    data = write_sounds(folder / "data", 8, 21_000)
    succeed("train", "--data", data, "--out", folder / "run", "--test-fraction", 0.25, *FEW)
    return data, folder / "run"


def test_every_format_gives_the_same_model(tmp_path):
    signals, labels = tones(24, 64)  # As many values as a square image has.
    numbers = np.searchsorted(NAMES, labels)
    table = [f"{label},{text_of(signal[0])}" for signal, label in zip(signals, labels, strict=True)]
    (tmp_path / "a.csv").write_text("\n".join(["label," + ",".join(f"t{at}" for at in range(64)), *table]))
    for name, between in (("A_TRAIN.tsv", "\t"), ("A_TRAIN.txt", "  ")):
        lines = (f"{number}{between}{text_of(x[0], between)}" for x, number in zip(signals, numbers, strict=True))
        (tmp_path / name).write_text("\n".join(lines))
    sources = [
        [write_npz(tmp_path / "ncl.npz", x=signals, y=labels)],
        [write_npz(tmp_path / "nlc.npz", x=signals.transpose(0, 2, 1), y=labels), "--set", "axes=nlc"],
        [write_npz(tmp_path / "nl.npz", x=signals[:, 0], y=labels), "--set", "axes=nl"],
        [write_ts(tmp_path / "a.ts", signals, labels)],
        [tmp_path / "a.csv", "--set", "axes=nl"],
        [tmp_path / "A_TRAIN.tsv"],
        [tmp_path / "A_TRAIN.txt"],
    ]
    scores = []
    for at, source in enumerate(sources):
        succeed("train", "--data", *source, "--out", tmp_path / str(at), *FEW)
        scores.append(score_table(flashcaps.load(tmp_path / str(at)).predict(tones(10, 64, seed=1)[0])))
    assert list(NAMES[scores[0].argmax(1)]) == list(tones(10)[1])
    for other in scores[1:]:
        np.testing.assert_allclose(other, scores[0], atol=1e-5)


def test_rows_that_no_image_could_be_are_signals_and_others_ask(tmp_path):
    signals, labels = tones(10)
    assert succeed("inspect", write_npz(tmp_path / "a.npz", x=signals[:, 0], y=labels))["examples"]
    assert "axes=nl" in fail("inspect", write_npz(tmp_path / "b.npz", x=abs(signals[:, 0]), y=labels))
    assert "axes=ncl" in fail(
        "train", "--data", write_npz(tmp_path / "c.npz", x=tones(10, 300, 3)[0], y=labels), cwd=tmp_path
    )


def test_a_model_finds_the_axes_of_new_arrays(model):
    signals, labels = tones(6, channels=2, seed=1)
    loaded = flashcaps.load(model)
    expected = loaded.predict(signals)
    assert [row["label"] for row in expected] == list(labels)
    for given in (signals.transpose(0, 2, 1), list(signals), [x.T for x in signals]):
        np.testing.assert_allclose(score_table(loaded.predict(given)), score_table(expected), atol=1e-6)
    with pytest.raises(ValueError, match="signals of 2 channels"):
        loaded.predict(tones(6, channels=3)[0])


def test_nan_at_the_end_fills_out_and_elsewhere_is_refused(model):
    signal, loaded = tones(1, channels=2)[0][0], flashcaps.load(model)
    filled = np.where(np.arange(90) < 50, signal, np.nan)
    assert loaded.predict(filled)[0]["scores"] == loaded.predict(signal[:, :50])[0]["scores"]
    signal[:, 20] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        loaded.predict(signal)


def test_units_do_not_matter(tmp_path):
    signals, labels = tones(20, channels=2)
    scores = []
    for units in (np.ones((2, 1)), np.array([[1e-6], [1e5]])):
        summary = flashcaps.train(
            ((signals + 2) * units, labels), axes="ncl", filters=128, out=tmp_path / str(units[0, 0])
        )
        scores.append(
            score_table(flashcaps.load(summary["run"]).predict((tones(6, channels=2, seed=1)[0] + 2) * units))
        )
    np.testing.assert_allclose(*scores, atol=0.01)


def test_what_is_unlike_the_signals_is_unknown(model):
    loaded, random = flashcaps.load(model), np.random.default_rng(0)
    assert sum(row["unknown"] for row in loaded.predict(tones(40, channels=2, seed=1)[0])) <= 4
    strangers = [np.zeros((2, 90)), random.normal(0, 1, (2, 90)), np.tile(np.linspace(-1, 1, 90), (2, 1))]
    assert all(row["unknown"] for row in loaded.predict(strangers))


def test_a_recordings_windows_stay_on_one_side(long_sounds):
    data, run_folder = long_sounds
    sides = {}
    for row in rows(run_folder / "split.csv"):
        sides.setdefault(row["path"].split("[")[0], []).append(row["split"])
    assert len(sides) == 8
    assert all(len(own) == 10 and len(set(own)) == 1 for own in sides.values())
    assert succeed("eval", run_folder, "--data", data)["count"] == 20


def test_the_table_of_a_reading_lists_whole_recordings(long_sounds, tmp_path):
    before = succeed("inspect", long_sounds[0], "--table", tmp_path / "a.csv")
    assert len(rows(tmp_path / "a.csv")) == 8
    assert succeed("inspect", tmp_path / "a.csv")["class_counts"] == before["class_counts"]


def test_other_recordings_of_the_same_names_are_new(long_sounds, tmp_path):
    scores = succeed("eval", long_sounds[1], "--data", write_sounds(tmp_path, 8, 5000, seed=1))
    assert (scores["count"], scores["accuracy"]) == (16, 1)


def test_eval_and_predict_fill_a_short_signal_out_alike(long_sounds, tmp_path):
    scored = flashcaps.evaluate(long_sounds[1], write_sounds(tmp_path, 6, 400, seed=1), predictions=True)["predictions"]
    predicted = score_table(flashcaps.load(long_sounds[1]).predict(tmp_path), "probabilities")
    np.testing.assert_allclose(scored["p_fast"], predicted[:, 0], atol=1e-4)


def test_a_recording_gets_the_mean_of_its_windows(long_sounds):
    signal = np.concatenate([tones(2, 2048, seed=1)[0][at, 0] for at in (0, 0, 1)])
    for batch_size in (1, 2, 128):
        loaded = flashcaps.load(long_sounds[1], batch_size=batch_size)
        whole = loaded.predict([signal, signal, signal[:100]])
        assert [row["path"] for row in whole] == ["input[0]", "input[1]", "input[2]"]
        each = score_table(loaded.predict(signal.reshape(3, -1)), "probabilities")
        np.testing.assert_allclose(score_table(whole[:2], "probabilities"), [each.mean(0)] * 2, atol=1e-6)


def test_sorting_and_skipping_keep_a_recordings_windows_together(long_sounds, tmp_path):
    fast, slow = tones(2, 2048, seed=1)[0][:, 0]
    write_wav(tmp_path / "new/a.wav", np.concatenate([fast, slow, slow, slow, slow, slow])[None])
    succeed("predict", long_sounds[1], tmp_path / "new", "--sort-into", tmp_path / "sorted")
    assert [file.parent.name for file in (tmp_path / "sorted").rglob("*.wav")] != ["fast"]
    (tmp_path / "arrays").mkdir()
    np.save(tmp_path / "arrays/a.npy", np.tile(fast, 2))
    np.save(tmp_path / "arrays/b.npy", np.concatenate([[np.nan], *[slow] * 4]))
    assert [row["label"] for row in succeed("predict", long_sounds[1], tmp_path / "arrays")] == ["fast", "slow"]


def test_pictures_beside_their_sounds_stay_the_data(tmp_path):
    for sound in list(write_sounds(tmp_path, 8, 100).rglob("*.wav"))[1:]:
        Image.effect_noise((20, 20), 50).save(sound.with_suffix(".png"))
    assert all(".png" in example for example in succeed("inspect", tmp_path)["examples"])


def test_signals_may_be_columns(tmp_path):
    signals, labels = tones(20)
    data = write_npz(tmp_path / "a.npz", x=signals[:, 0].T, y=labels)
    succeed("train", "--data", data, "--out", tmp_path / "run", *FEW)
    assert [row["label"] for row in succeed("predict", tmp_path / "run", data)] == list(labels)


def test_other_rates_and_other_kinds_are_refused(long_sounds, model, data, tmp_path):
    odd = write_wav(write_sounds(tmp_path / "mixed", 6, 500) / "slow/odd.wav", tones(1)[0][0], 16_000)
    assert "odd.wav has 16000 values a second" in fail("train", "--data", tmp_path / "mixed", cwd=tmp_path)
    assert "the model takes 8000" in fail("predict", long_sounds[1], odd)
    Image.new("L", (20, 20)).save(tmp_path / "a.png")
    assert "takes signals" in fail("predict", model, tmp_path / "a.png")
    assert "takes images" in fail("train", "--data", long_sounds[0], "--model", "cnn", code=2, cwd=tmp_path)
    assert "for images" in fail("eval", long_sounds[1], "--data", long_sounds[0], "--pairs", code=2)
    assert "signals" in fail("train", "--data", data, "--model", "signal-capsnet", cwd=tmp_path)


def test_a_damaged_sound_is_skipped(tmp_path):
    (write_sounds(tmp_path, 6, 500) / "fast/bad.wav").write_bytes(b"RIFF")
    assert [one["path"] for one in succeed("inspect", tmp_path)["unreadable"]] == ["fast/bad.wav"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("@classLabel true\n@data\n1,2:a\n1,x:b", 'line 4, has "x"'),
        ("@classLabel true\n@data\n1,2:a\n1,2:1,2:b", "has 2 channels where the first signal has 1"),
        ("@timeStamps true\n@data\n(1,2):a", "time stamps"),
        ("@classLabel true\n@data\n", "no signals"),
    ],
)
def test_a_faulty_ts_file_is_named(tmp_path, text, cause):
    (tmp_path / "a.ts").write_text(text)
    assert cause in fail("inspect", tmp_path / "a.ts")


def test_the_evidence_lies_where_the_event_is(tmp_path):
    random = np.random.default_rng(0)
    signals, starts = random.normal(0, 1, (120, 512)), 32 * random.integers(0, 16, 120)
    for signal, start in zip(signals[::2], starts[::2], strict=True):
        signal[start : start + 32] += 4 * np.sin(np.arange(32))
    labels = np.where(np.arange(120) % 2, "quiet", "event")
    data = write_npz(tmp_path / "a.npz", x=signals[:100], y=labels[:100])
    succeed("train", "--data", data, "--out", tmp_path / "run", "--set", "filters=256")
    np.save(tmp_path / "new.npy", signals[100::2])
    explained = succeed("explain", tmp_path / "run", tmp_path / "new.npy", "--out", tmp_path / "maps.png")
    assert [np.argmax(one["map"]) for one in explained] == list(starts[100::2] // 32)
    assert Image.open(tmp_path / "maps.png").width > 2 * 288


@pytest.mark.usefixtures("simd_target")
def test_the_kernel_matches_its_twin(model):
    network, signals = flashcaps.load(model).module(), torch.tensor(tones(5, channels=2)[0])[:, :, None]
    with torch.no_grad():
        fused = network.backbone(signals)
    assert relative_error(fused, network.backbone(signals.requires_grad_()).double()) < 1e-4


def test_an_answer_does_not_depend_on_the_batch(model):
    network, signals = flashcaps.load(model).module(), torch.tensor(tones(40, channels=2, seed=1)[0])[:, :, None]
    torch.testing.assert_close(network(signals[5:6]), network(signals)[5:6], rtol=0, atol=1e-5)


def test_a_created_network_needs_trained_filters(model):
    with pytest.raises(ValueError, match="draws its filters from signals"):
        flashcaps.create("signal-capsnet", 2, 2, window=90)
    signals = torch.tensor(tones(5, channels=2)[0])[:, :, None]
    created = flashcaps.create("signal-capsnet", 3, weights=model)
    torch.testing.assert_close(created.backbone(signals), flashcaps.load(model).module().backbone(signals))


def test_folds_views_and_updates_work(long_sounds, tmp_path):
    data = write_sounds(tmp_path / "data", 20, 300)
    succeed("train", "--data", data, "--folds", 2, "--out", tmp_path / "folds", "--set", "erase=0.1", *FEW)
    new = write_sounds(tmp_path / "new", 6, 400, seed=1)
    assert [row["label"] for row in succeed("predict", tmp_path / "folds", new)] == ["fast"] * 3 + ["slow"] * 3
    succeed("train", "--data", data, "--weights", long_sounds[1], "--out", tmp_path / "next")
    assert succeed("eval", tmp_path / "next", "--data", new)["accuracy"] == 1
    assert run("train", "--resume", tmp_path / "next").returncode == 0


@pytest.mark.slow
def test_the_export_agrees(long_sounds, tmp_path):
    new = write_sounds(tmp_path / "new", 4, 5000, seed=1)
    write_wav(new / "short.wav", tones(1, 700)[0][0])
    checked = succeed("export", long_sounds[1], "--out", tmp_path / "a.onnx", "--check", new)["check"]
    assert (checked["count"], checked["same_labels"]) == (5, 5)
    assert checked["largest_difference"] < 1e-3
    assert (
        json.loads(onnxruntime.InferenceSession(tmp_path / "a.onnx").get_modelmeta().custom_metadata_map["rate"])
        == 8000
    )
