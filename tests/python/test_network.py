"""Models as modules."""

import copy
import pickle
import warnings

import numpy as np
import onnxruntime
import pytest
import torch

import flashcaps
from helpers import IMAGE_MODELS, patterns, relative_error, score_table, succeed

IMAGES, LABELS = patterns(200)
BATCH, TARGETS = torch.tensor(IMAGES).permute(0, 3, 1, 2) / 255, torch.tensor(LABELS).long()
MATRIX = {"channels": 4, "primary_types": 2, "hidden_types": 3}
SMALL = {
    "deep-capsnet": {"width": 4, "primary_types": 4},
    "capsnet": {"channels": 8, "primary_types": 2},
    "attention-capsnet": {"width": 4, "primary_types": 2, "decoder": False},
    "vb-capsnet": MATRIX,
    "em-capsnet": MATRIX,
    "infomax-capsnet": {"width": 4, "code_dims": 16, "decoder": False},
    "extractor": {"width": 4},
    "cnn": {"width": 4},
    "resnet18": {},
    "inception-v3": {},
}


def small(name="deep-capsnet", **settings):
    return flashcaps.create(name, 4, 1, image_size=16, **SMALL[name] | settings)


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return flashcaps.train(data, out=out, model="capsnet", steps=30, batch_size=32, **SMALL["capsnet"])["run"]


def test_every_model_has_a_case():
    assert set(SMALL) == set(IMAGE_MODELS)


@pytest.mark.parametrize(
    ("name", "settings"),
    [*((name, {}) for name in SMALL), *(("deep-capsnet", {"head": head}) for head in ("tokens", "capsules"))],
)
def test_trains_saves_and_has_true_gradients(name, settings, tmp_path):
    network = small(name, **settings)
    first = copy.deepcopy(network.state_dict())
    optimiser = torch.optim.Adam(network.parameters(), 1e-3)
    for rows in torch.arange(80).split(8):
        optimiser.zero_grad()
        network.loss(BATCH[rows], TARGETS[rows]).backward()
        optimiser.step()
    assert not any(torch.equal(x, first[key]) for key, x in network.named_parameters() if x.dim() > 1)
    network.eval().save(tmp_path / "mine.safetensors")
    model = flashcaps.load(tmp_path / "mine.safetensors")
    for module in (network, model.module()):
        np.testing.assert_allclose(module(BATCH[:20]).detach(), score_table(model.predict(IMAGES[:20])), atol=1e-5)

    x, weights = BATCH[:2].clone().requires_grad_(), torch.randn(2, 4, generator=torch.Generator().manual_seed(0))
    (gradient,) = torch.autograd.grad((network(x) * weights).sum(), x)
    torch.testing.assert_close(
        torch.func.grad(lambda x: (network(x) * weights).sum())(x),
        gradient,
        rtol=1e-2,
        atol=1e-3 * gradient.abs().max().item(),
    )
    step = 1e-7 * gradient.double() / gradient.norm()
    network.double()
    difference = ((network(x.double() + step) - network(x.double() - step)) * weights).sum() / 2e-7
    assert difference.item() == pytest.approx(gradient.norm().item(), rel=1e-3)


def test_the_commands_score_what_the_user_trained(run, data, tmp_path):
    network = flashcaps.load(run).module()
    network.save(tmp_path / "same.safetensors")
    assert flashcaps.load(tmp_path / "same.safetensors").predict(IMAGES[:3]) == flashcaps.load(run).predict(IMAGES[:3])
    optimiser = torch.optim.SGD(network.parameters(), 0.1)
    for _ in range(10):
        optimiser.zero_grad()
        flashcaps.nn.MarginLoss()(network(BATCH[:32]), (TARGETS[:32] + 1) % 4).backward()
        optimiser.step()
    network.save(tmp_path / "same.safetensors")
    scored = succeed("eval", tmp_path / "same.safetensors", "--data", data, "--split", "all")
    assert scored["accuracy"] == pytest.approx((network(BATCH).argmax(1) == TARGETS).double().mean().item())
    assert scored["calibration_error"] is None
    assert succeed("eval", tmp_path / "same.safetensors", "--data", data)["split"] == "val"
    succeed("train", "--data", data, "--weights", tmp_path / "same.safetensors", "--steps", 1, "--out", tmp_path / "on")


def test_a_changed_module_no_longer_vouches_for_its_held_out_images(data, tmp_path, capsys):
    flashcaps.train(data, out=tmp_path / "run", model="cnn", width=4, steps=2, test_fraction=0.2)
    network = flashcaps.load(tmp_path / "run").module()
    assert flashcaps.evaluate(network, data) == flashcaps.evaluate(tmp_path / "run", data)
    with torch.no_grad():
        next(network.parameters()).mul_(0.9)
    network.save(tmp_path / "tuned.safetensors")
    capsys.readouterr()
    scores = [flashcaps.evaluate(x, data) for x in (tmp_path / "run", network, tmp_path / "tuned.safetensors")]
    assert [score["unchecked"] for score in scores] == [0, 40, 40]
    assert capsys.readouterr().err.count("cannot tell whether it has learnt from 40 of these 40") == 2
    with pytest.raises(ValueError, match="no test image can be held out"):
        flashcaps.train(data, out=tmp_path / "on", weights=tmp_path / "tuned.safetensors", test_fraction=0.2)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("name", "settings"), [*((name, {}) for name in SMALL), ("deep-capsnet", {"head": "tokens"})])
def test_runs_in_half_precision(name, settings, dtype):
    torch.manual_seed(0)
    network = small(name, **settings)
    network(BATCH[:32])
    exact = network.eval()(BATCH[:8])
    for images in (BATCH[:8], BATCH[:8].to(dtype)):
        torch.testing.assert_close(network.to(dtype)(images).float(), exact, rtol=0, atol=12 * torch.finfo(dtype).eps)
    network.train().loss(BATCH[:8].to(dtype), TARGETS[:8]).backward()
    assert {x.grad.dtype for x in network.parameters() if x.grad is not None} == {dtype}


def norms_of(network):
    return {name: x for name, x in network.named_modules() if isinstance(x, torch.nn.modules.batchnorm._BatchNorm)}


@pytest.mark.parametrize("name", ["cnn", "deep-capsnet", "vb-capsnet"])
@pytest.mark.parametrize("training", [False, True])
def test_an_inner_module_keeps_its_own_mode(name, training):
    network = small(name).train(not training)
    *others, last = norms_of(network).values()
    last.train(training)
    before = [x.running_mean.clone() for x in (*others, last)]
    network(BATCH[:16])
    moved = [not torch.equal(x.running_mean, old) for x, old in zip((*others, last), before, strict=True)]
    assert moved == [not training] * len(others) + [training]


@pytest.mark.parametrize("name", ["cnn", "deep-capsnet"])
def test_update_bn_averages_the_batches(name):
    network = small(name).eval()
    norm = next(iter(norms_of(network).values()))
    each = []
    for batch in (BATCH[:4], 0.5 * BATCH[4:8]):
        torch.optim.swa_utils.update_bn([batch], network)
        each.append(norm.running_var.clone())
    torch.optim.swa_utils.update_bn([BATCH[:4], 0.5 * BATCH[4:8]], network)
    assert not torch.allclose(*each)
    torch.testing.assert_close(norm.running_var, sum(each) / 2)
    assert (network.training, norm.momentum is None) == (False, False)


def test_saving_loses_nothing(tmp_path):
    network = small()
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ValueError, match="notes"):
        network.save(tmp_path / "notes")
    network.save(tmp_path / "model")
    with torch.no_grad():
        next(network.parameters()).fill_(torch.nan)
    with pytest.raises(ValueError, match="NaN"):
        network.save(tmp_path / "model")
    assert (tmp_path / "notes").read_text() == "mine"
    assert all(x.isfinite().all() for x in flashcaps.load(tmp_path / "model").module().parameters())


def test_is_an_ordinary_module(run):
    model = flashcaps.load(run)
    network = model.module()
    assert (network.training, network.classes, network.input_shape) == (False, model.classes, (1, 16, 16))
    loaded = small("capsnet", seed=5)
    assert loaded.training
    loaded.load_state_dict(network.state_dict())
    for twin in (pickle.loads(pickle.dumps(network)), copy.deepcopy(network), loaded.eval()):
        assert torch.equal(twin(BATCH), network(BATCH))
    assert copy.deepcopy(network).to("meta")(BATCH.to("meta")).shape == (200, 4)
    seen = []
    for part in (network.backbone, network.head):
        part.register_forward_hook(lambda _module, _inputs, output: seen.append(output.dim()))
    torch.testing.assert_close(network(BATCH), network.capsules(BATCH).norm(dim=-1))
    assert seen[:2] == [4, 2]
    drawn = network.reconstruct(BATCH)
    assert torch.equal(drawn, network.reconstruct(BATCH, network(BATCH).argmax(1)))
    assert drawn.shape == BATCH.shape
    before = model.predict(IMAGES[:2])
    next(network.parameters()).data.zero_()
    assert pickle.loads(pickle.dumps(model)).predict(IMAGES[:2]) == model.predict(IMAGES[:2]) == before


def test_statistics_move_only_in_training():
    network = small("cnn").eval()
    first = copy.deepcopy(dict(network.named_buffers()))
    for training in (False, True):
        network.train(training)(BATCH)
        assert any(not torch.equal(x, first[key]) for key, x in network.named_buffers()) == training


def test_pytorchs_own_tools_take_it():
    torch.manual_seed(0)
    network, other = small(), small()
    torch.manual_seed(0)
    first, again, second = (torch.nn.utils.parameters_to_vector(x.parameters()) for x in (network, small(), other))
    assert torch.equal(first, again)
    assert not torch.equal(first, second)
    (network.eval()(BATCH) - network.train()(BATCH)).square().sum().backward()
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.testing.assert_close(torch.jit.trace(network.eval(), BATCH[:4])(BATCH[4:8]), network(BATCH[4:8]))


def test_gives_the_range_that_predict_scales_by(tmp_path):
    images = 4 * BATCH - 2
    model = flashcaps.load(flashcaps.train((images, LABELS), out=tmp_path, model="cnn", width=4, steps=5)["run"])
    black, white = model.module().input_range
    scores = model.module()((images - black) / (white - black)).amax(1)
    assert scores.tolist() == pytest.approx([row["scores"][row["label"]] for row in model.predict(images)], abs=1e-3)


@pytest.mark.slow
def test_exports_to_onnx(run, tmp_path):
    network = flashcaps.load(run).module()
    torch.onnx.export(network, (BATCH[:3],), tmp_path / "model.onnx", input_names=["images"])
    (scores,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": BATCH[:3].numpy()})
    assert relative_error(torch.tensor(scores), network(BATCH[:3])) < 1e-4


def test_starts_from_weights():
    network = flashcaps.create("attention-capsnet", ["cat", "dog"], weights="tiny-imagenet", decoder=False)
    other = flashcaps.create("attention-capsnet", 2, weights="tiny-imagenet", decoder=False, seed=1)
    images = torch.rand(2, *network.input_shape)
    assert torch.equal(network.backbone(images), other.backbone(images))
    assert not torch.equal(network(images), other(images))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: flashcaps.create("capsnett"), "did you mean 'capsnet'"),
        (lambda: flashcaps.create("cnn", 1), "two or more classes"),
        (lambda: small()(BATCH[0]), r"\[batch, 1, height, width\]"),
        (lambda: small()(BATCH.byte()), "uint8"),
        (lambda: small().reconstruct(BATCH), "no decoder"),
        (lambda: small().loss(BATCH), "needs labels"),
        (lambda: small().loss(BATCH, TARGETS + 1), "from 0 to 3"),
        (lambda: small().loss(BATCH, torch.eye(4)[TARGETS]), r"shape \[200\]"),
        (lambda: small(several_labels=True).loss(BATCH, 0.9 * torch.eye(4)[TARGETS]), "whole numbers"),
        (lambda: flashcaps.create("cnn", "cat"), "a list of names"),
    ],
)
def test_names_what_is_wrong(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
