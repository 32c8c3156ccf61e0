import pytest
import torch

from helpers import fail, resave, succeed


def test_opens_a_model_saved_again_by_safetensors(fashion_run, tmp_path):
    assert succeed("inspect", resave(fashion_run, tmp_path / "model.safetensors")) == succeed("inspect", fashion_run)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": "99"}, "format version 99, newer"),
        ({"flashcaps": ""}, "not a flashcaps model"),
        ({"classes": "[oops"}, "damaged"),
        ({"model": "future-net"}, "future-net"),
        ({"tensors": {"routing.weight": torch.ones(3)}}, "routing.weight has the shape [3]"),
    ],
)
def test_names_what_is_wrong_with_a_model(fashion_run, tmp_path, change, cause):
    assert cause in fail("inspect", resave(fashion_run, tmp_path / "model.safetensors", **change))


@pytest.mark.parametrize(("keep", "cause"), [(0, "not a safetensors file"), (100, "truncated"), (-1, "truncated")])
def test_names_a_truncated_model(fashion_run, tmp_path, keep, cause):
    (tmp_path / "cut.safetensors").write_bytes((fashion_run / "best.safetensors").read_bytes()[:keep])
    assert cause in fail("inspect", tmp_path / "cut.safetensors")


def test_names_a_missing_or_foreign_file(data, tmp_path):
    assert "No such file" in fail("eval", tmp_path / "model.pt", "--data", data)
    torch.save({"weight": torch.ones(3)}, tmp_path / "model.pt")
    assert "not a safetensors file" in fail("eval", tmp_path / "model.pt", "--data", data)
