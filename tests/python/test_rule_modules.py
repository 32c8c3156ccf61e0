"""Routing rules with parameters."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import flashcaps
from helpers import patterns, relative_error, succeed

SMALL = {
    "model": "capsnet",
    "channels": 16,
    "primary_types": 4,
    "decoder": False,
    "batch_size": 32,
    "precision": "fp32",
}


class Mine(torch.nn.Module):
    def __init__(self, children, in_dims, parents):
        super().__init__()
        self.route = torch.nn.Parameter(torch.zeros(children, parents, in_dims))
        self.bias = torch.nn.Parameter(torch.zeros(children, parents))

    def couplings(self, u, weight, iterations):
        return (torch.einsum("nki,bni->bkn", self.route, u) + self.bias.T).softmax(1)

    def forward(self, u, weight, iterations):
        sent = self.couplings(u, weight, iterations) * u.norm(dim=-1)[:, None]
        return flashcaps.nn.Squash()(flashcaps.vote_sums(u, weight, sent))


class Normed(torch.nn.Module):
    def __init__(self, in_dims=8):
        super().__init__()
        self.mix, self.norm = torch.nn.Linear(in_dims, in_dims), torch.nn.BatchNorm1d(in_dims)

    def forward(self, u, weight, iterations):
        return flashcaps.dynamic_routing(self.norm(self.mix(u).mT).mT / 3, weight, iterations)


flashcaps.routing_rule(Mine)
flashcaps.routing_rule(Normed)


def trained(data, out, rule, **settings):
    flashcaps.train(data, out=out, routing=rule, **{"steps": 20} | SMALL | settings)
    return load_file(Path(out) / "last.safetensors")


def test_self_routing_in_python_is_the_built_in_one(data, tmp_path):
    ours, theirs = trained(data, tmp_path / "ours", "self"), trained(data, tmp_path / "theirs", "Mine")
    assert theirs["routing.rule.route"].abs().max() > 1e-3
    for name, value in theirs.items():
        if not name.startswith("provenance."):
            assert (value - ours[name.replace(".rule", "")]).abs().max() < 1e-4, name
    assert 'alt="couplings"' in (tmp_path / "theirs/report.html").read_text()
    # Without the rule's code, the model still opens.
    assert succeed("inspect", tmp_path / "theirs")["parameters"] == succeed("inspect", tmp_path / "ours")["parameters"]
    assert "head.routing.rule.route" in dict(flashcaps.load(tmp_path / "theirs").module().named_parameters())


@pytest.mark.parametrize("rule", ["Mine", "Normed"])
def test_resumes_bit_for_bit(data, tmp_path, rule):
    with pytest.raises(ZeroDivisionError):
        trained(data, tmp_path / "stopped", rule, on_epoch=lambda _: 1 / 0)
    flashcaps.train(resume=tmp_path / "stopped")
    trained(data, tmp_path / "whole", rule)
    assert (tmp_path / "stopped/last.safetensors").read_bytes() == (tmp_path / "whole/last.safetensors").read_bytes()


def test_buffers_are_kept_and_first_values_follow_the_seed(data, tmp_path):
    first, second = (trained(data, tmp_path / str(seed), "Normed", seed=seed, steps=2, lr=1e-9) for seed in (0, 1))
    assert first["routing.rule.norm.running_mean"].abs().max() > 0
    assert relative_error(first["routing.rule.mix.weight"], second["routing.rule.mix.weight"]) > 0.5
    instance = flashcaps.routing_rule(Normed(), "given")
    weights = trained(data, tmp_path / "given", "given", steps=2, lr=1e-9)
    torch.testing.assert_close(weights["routing.rule.mix.weight"], instance.mix.weight)


def test_buffers_may_be_whole_numbers_or_assigned_anew(data, tmp_path):
    @flashcaps.routing_rule
    class Counting(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.tensor([0]))
            self.register_buffer("gain", torch.ones(1))

        def forward(self, u, weight, iterations):
            u = u * self.gain
            if self.training:
                self.calls += 1
                self.gain = self.gain / 2
            return flashcaps.dynamic_routing(u, weight, iterations)

    weights = trained(data, tmp_path, "Counting", steps=3)
    assert (weights["routing.rule.calls"].item(), weights["routing.rule.gain"].item()) == (3, 1 / 8)


def test_trainable_tensors_from_elsewhere_are_refused(data, tmp_path):
    scale = torch.ones(1, requires_grad=True)
    with pytest.raises(ValueError, match=r"closes over trainable tensors \(scale\).*Module"):
        flashcaps.routing_rule(lambda u, weight, n: scale * flashcaps.dynamic_routing(u, weight, n), "closed")
    hidden = {"scale": scale}
    flashcaps.routing_rule(lambda u, weight, n: hidden["scale"] * flashcaps.dynamic_routing(u, weight, n), "hidden")
    with pytest.raises(ValueError, match=r"trainable tensors from elsewhere.*Module"):
        trained(data, tmp_path, "hidden")


@pytest.mark.parametrize("rule", ["self", "inverted"])
@pytest.mark.parametrize("model", [SMALL, {"width": 8, "batch_size": 32}], ids=["capsnet", "default"])
def test_the_built_in_rules_learn(tmp_path, rule, model):
    assert flashcaps.train(patterns(200), out=tmp_path, routing=rule, steps=60, **model)["best"]["val_accuracy"] > 0.9


if __name__ == "__main__":
    flashcaps.main()  # For the test of ranks.
