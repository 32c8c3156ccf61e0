"""flashcaps.nn, in all the ways that PyTorch's users treat a module."""

import copy
import pickle

import onnxruntime
import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves

import capsules
import networks
from flashcaps import nn
from helpers import relative_error


def matrices(*shape):
    return torch.randn(*shape, 4, 4), torch.rand(*shape) + 0.1


def bam():
    """With biases that keep its ReLUs off their corners."""
    module = nn.BAM(8, 2).eval()
    for name, bias in module.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(bias, 0.5, 0.2)
    return module


def scored():
    return torch.rand(3, 5), torch.tensor([0, 4, 2])


CASES = {
    "squash": lambda: (nn.Squash(), [torch.randn(3, 5, 4)]),
    "primary": lambda: (nn.PrimaryCapsules(2, 3, 4, 3, stride=2), [torch.randn(3, 2, 5, 5)]),
    "dynamic": lambda: (nn.DynamicRouting(6, 4, 3, 5), [torch.randn(3, 6, 4) / 3]),
    "shared": lambda: (nn.DynamicRouting(8, 4, 3, 5, sets=2), [torch.randn(3, 8, 4) / 3, torch.rand(3, 8) < 0.7]),
    "windows": lambda: (nn.ConvDynamicRouting(2, 4, 3, 5, 3, stride=2, padding=1), [torch.randn(3, 4, 5, 2, 4) / 3]),
    "primary-volume": lambda: (nn.PrimaryCapsules(2, 3, 4, (3, 1, 2), as_map=True), [torch.randn(3, 2, 4, 2, 3)]),
    "dialect": lambda: (
        nn.DynamicRouting(6, 4, 3, 5, bias=torch.randn(3, 5) / 4, squash="exp", softmax="children", leaky=True),
        [torch.randn(3, 6, 4) / 3],
    ),
    "shared-cosine": lambda: (
        nn.DynamicRouting(8, 4, 3, 5, sets=2, agreement="cosine", accumulate=False),
        [torch.randn(3, 8, 4) / 3],
    ),
    "windows-of-a-line": lambda: (nn.ConvDynamicRouting(2, 4, 3, 5, (3,), dilation=2), [torch.randn(3, 7, 2, 4) / 3]),
    "windows-transposed": lambda: (
        nn.ConvDynamicRouting(2, 4, 3, 5, (3, 2), 2, transposed=True, sets=1, bias=True),
        [torch.randn(3, 2, 3, 2, 4) / 3],
    ),
    "convolved": lambda: (nn.ConvCapsules(2, 4, 3, 5, 3, 2, 1, sets=1, bias=True), [torch.randn(3, 4, 5, 2, 4) / 3]),
    "convolved-volume": lambda: (
        nn.ConvCapsules(2, 4, 3, 5, (2, 2, 2), 2, transposed=True, agreement="cosine"),
        [torch.randn(3, 2, 1, 2, 2, 4) / 3],
    ),
    "self": lambda: (nn.SelfRouting(6, 4, 3, 5), [torch.randn(3, 6, 4), torch.rand(3, 6)]),
    "self-shared": lambda: (nn.SelfRouting(8, 4, 3, 5, sets=2), [torch.randn(3, 8, 4), torch.rand(3, 8)]),
    "inverted": lambda: (nn.InvertedRouting(6, 4, 3, 5), [torch.randn(3, 6, 4)]),
    "patch": lambda: (nn.PatchRouting(4, 3), [torch.randn(3, 6, 4)]),
    "conv": lambda: (nn.Conv2d(32, 32, 3, padding="same"), [torch.randn(3, 32, 16, 16)]),
    "cbam": lambda: (nn.CBAM(8, 2), [torch.randn(3, 8, 4, 4)]),
    "bam": lambda: (bam(), [torch.randn(3, 8, 4, 4)]),
    "decoder": lambda: (nn.Decoder(3, 4, (1, 2, 2)), [torch.randn(3, 3, 4)]),
    "primary-matrix": lambda: (nn.PrimaryMatrixCapsules(2, 3), [torch.randn(3, 2, 2, 2)]),
    "em": lambda: (nn.EmRouting(9, 3), matrices(3, 9)),
    "vb": lambda: (nn.VbRouting(9, 3), matrices(3, 9)),
    "em-windows": lambda: (nn.EmRouting(2, 3, 2, kernel_size=3, stride=2), matrices(3, 5, 3, 2)),
    "vb-padded": lambda: (nn.VbRouting(2, 3, 2, kernel_size=3, padding=1), matrices(3, 2, 3, 2)),
    "vb-windows": lambda: (nn.VbRouting(2, 3, 2, kernel_size=3, stride=2), matrices(3, 5, 3, 2)),
    "margin": lambda: (nn.MarginLoss(), scored()),
    "spread": lambda: (nn.SpreadLoss(0.4), scored()),
}
every_case = pytest.mark.parametrize("name", CASES)


def make(name, seed=0):
    torch.manual_seed(seed)
    return CASES[name]()


def results(module, inputs):
    """The outputs, and the gradients of the first input and the parameters."""
    first = inputs[0].clone().requires_grad_()
    outputs = tree_leaves(module(first, *inputs[1:]))
    total = sum(output.float().sin().sum() for output in outputs)
    return *outputs, *torch.autograd.grad(total, [first, *module.parameters()])


def test_every_layer_has_a_case():
    assert {type(make(name)[0]).__name__ for name in CASES} == set(nn.__all__)


@every_case
def test_survives_pickling_copying_and_state_dict(name):
    module, inputs = make(name)
    loaded, _ = make(name, seed=1)
    loaded.load_state_dict(module.state_dict())
    for twin in (pickle.loads(pickle.dumps(module)), copy.deepcopy(module), loaded):
        torch.testing.assert_close(results(twin, inputs), results(module, inputs), rtol=0, atol=0)


@every_case
def test_passes_gradcheck(name):
    module, inputs = make(name)
    module.double()
    inputs = [x.double().requires_grad_() if x.is_floating_point() else x for x in inputs]
    weights = {key: x.detach().double().requires_grad_() for key, x in module.named_parameters()}

    def call(*tensors):
        return torch.func.functional_call(module, dict(zip(weights, tensors, strict=False)), tensors[len(weights) :])

    assert torch.autograd.gradcheck(call, (*weights.values(), *inputs), fast_mode=True)


@every_case
def test_works_under_autocast(name):
    module, inputs = make(name)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = results(module, inputs)
    routes = type(module).__name__.endswith("Routing")
    assert relative_error(mixed[0], results(module, inputs)[0]) < (1e-6 if routes else 0.03)
    assert all(x.isfinite().all() for x in mixed)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "backend"), [*((name, "aot_eager") for name in CASES), ("dynamic", "inductor")])
def test_compiles_as_one_graph_for_any_batch(name, backend):
    module, inputs = make(name)
    torch.compiler.reset()
    compiled = torch.compile(module, backend=backend, fullgraph=True)
    for batch in (inputs, [x[:2] for x in inputs]):
        torch.testing.assert_close(results(compiled, batch), results(module, batch), rtol=1e-3, atol=1e-4)


@every_case
def test_works_with_torch_func(name):
    module, (first, *others) = make(name)
    weights = dict(module.named_parameters())

    def output(weights, x, *others):
        return tree_leaves(torch.func.functional_call(module, weights, (x, *others)))[0]

    def loss(weights, x, *others):
        return output(weights, x, *others).sin().sum()

    def of_first(x):
        return output(weights, x, *others).flatten()[:5]

    def assert_close(ours, expected):
        torch.testing.assert_close(ours, expected, rtol=2e-3, atol=2e-4)

    leaf = first.clone().requires_grad_()
    jacobian = torch.autograd.functional.jacobian(of_first, first)
    tangent = torch.randn_like(first)
    assert_close(
        torch.func.grad(loss, 1)(weights, first, *others), *torch.autograd.grad(loss(weights, leaf, *others), leaf)
    )
    assert_close(torch.func.jacrev(of_first)(first), jacobian)
    assert_close(torch.autograd.functional.jacobian(of_first, first, vectorize=True), jacobian)
    assert_close(torch.func.jvp(of_first, (first,), (tangent,))[1], (jacobian * tangent).flatten(1).sum(1))
    with forward_ad.dual_level():
        derivative = forward_ad.unpack_dual(of_first(forward_ad.make_dual(first, tangent))).tangent
    assert_close(derivative, (jacobian * tangent).flatten(1).sum(1))
    assert_close(torch.func.vmap(of_first)(torch.stack([first, first / 2]))[1], of_first(first / 2))
    if weights:
        samples = [x[:, None] for x in (first, *others)]
        each = torch.func.vmap(torch.func.grad(loss), (None, *[0] * len(samples)))(weights, *samples)
        alone = torch.autograd.grad(
            loss(weights, *(x[1] for x in samples)), list(weights.values()), materialize_grads=True
        )
        assert_close([grad[1] for grad in each.values()], list(alone))


class Everything(torch.nn.Module):
    def __init__(self):
        super().__init__()
        names = [name for name in CASES if name not in ("margin", "spread")]
        self.layers = torch.nn.ModuleList(make(name)[0] for name in names)
        self.inputs = [list(make(name)[1]) for name in names]

    def forward(self, inputs):
        return [tree_leaves(layer(*x))[0] for layer, x in zip(self.layers, inputs, strict=True)]


@pytest.mark.slow
def test_a_users_network_exports_to_onnx_for_any_batch(tmp_path):
    network = Everything().eval()
    batch = [[{0: torch.export.Dim.DYNAMIC} for _ in inputs] for inputs in network.inputs]
    torch.onnx.export(network, (network.inputs,), tmp_path / "all.onnx", dynamic_shapes=(batch,))
    session = onnxruntime.InferenceSession(tmp_path / "all.onnx")
    fewer = [[x[:2] for x in inputs] for inputs in network.inputs]
    for x in filter(torch.is_floating_point, tree_leaves(fewer)):
        x[1] = 0  # Capsules of no length, which only an epsilon keeps from dividing by zero.
    feed = {port.name: x.numpy() for port, x in zip(session.get_inputs(), tree_leaves(fewer), strict=True)}
    for exported, own in zip(session.run(None, feed), network(fewer), strict=True):
        assert relative_error(torch.tensor(exported), own) < 1e-4


def test_padding_has_no_say():
    module, inputs = make("vb-padded")
    exact = capsules.vb_routing(*(x[:, :, :2].flatten(1, 3) for x in inputs), module.weight[1:, 1:].flatten(0, 2), 2)
    assert max(map(relative_error, (x[:, 0, 0] for x in module(*inputs)), exact)) < 1e-4


def test_the_margin_loss_takes_several_labels():
    lengths, present = torch.tensor([[0.5, 0.7, 0.3], [0.0, 0.1, 0.5]]), torch.tensor([[1, 1, 0], [0, 0, 0]])
    assert nn.MarginLoss()(lengths, present).item() == pytest.approx((0.16 + 0.04 + 0.02 + 0.08) / 2)


@pytest.mark.parametrize("name", ["cbam", "bam"])
def test_attention_is_the_models(name):
    module, (x,) = make(name)
    weights = {}
    for branch in ("channel", "spatial"):
        layers = [layer for layer in getattr(module, branch).modules() if hasattr(layer, "weight")]
        number = -1
        for layer in layers:
            is_norm = isinstance(layer, torch.nn.BatchNorm2d)
            number += not is_norm
            prefix = f"{name}.{branch}" + (f".{number}" if len(layers) > 1 else "") + (".norm" if is_norm else "")
            for key, value in layer.state_dict().items():
                weights[f"{prefix}.{key.replace('running_var', 'variance').replace('running_', '')}"] = value
    torch.testing.assert_close(module(x), getattr(networks, name)(x, weights, torch.relu, False))


@pytest.mark.parametrize(
    "options", [{"padding": 1}, {"stride": 2}, {"groups": 2}, {"padding": (1, 0)}, {"dilation": 2}]
)
def test_the_convolution_is_pytorchs(options):
    ours, theirs = nn.Conv2d(64, 64, 3, **options), torch.nn.Conv2d(64, 64, 3, **options)
    theirs.load_state_dict(ours.state_dict())
    x = [torch.randn(8, 64, 16, 16)]
    assert max(map(relative_error, results(ours, x), results(theirs, x))) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dynamic", "em", "vb"])
def test_the_public_operators_pass_opcheck(name):
    module, inputs = make(name)
    arguments = (*(x.requires_grad_() for x in inputs), *module.parameters(), 2)
    outcome = torch.library.opcheck(getattr(torch.ops.flashcaps, f"{name}_routing").default, arguments)
    assert set(outcome.values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("squash", capsules.squash),
        ("dynamic", capsules.dynamic_routing),
        ("em", capsules.em_routing),
        ("vb", capsules.vb_routing),
        ("margin", capsules.margin_loss),
        ("spread", lambda scores, labels: capsules.spread_loss(scores, labels, 0.4)),
    ],
)
def test_is_the_oracle(name, oracle):
    module, inputs = make(name)
    exact = oracle(*(x.double() if x.is_floating_point() else x for x in [*inputs, *module.parameters()]))
    assert max(map(relative_error, tree_leaves(module(*inputs)), tree_leaves(exact))) < 1e-4


@pytest.mark.parametrize(("name", "oracle"), [("em-windows", capsules.em_routing), ("vb-windows", capsules.vb_routing)])
def test_each_window_is_routed_alone(name, oracle):
    module, inputs = make(name)
    weight, *costs = (x.double() for x in module.parameters())
    exact = oracle(*(x[:, 2:5].flatten(1, 3).double() for x in inputs), weight.flatten(0, 2), *costs, 2)
    assert max(map(relative_error, (x[:, 1, 0] for x in module(*inputs)), exact)) < 1e-4


def test_couplings_are_what_made_the_parents():
    module, (u,) = make("dynamic")
    votes = torch.einsum("nkoi,bni->bkno", module.weight, u)
    torch.testing.assert_close(capsules.squash((module.couplings(u)[..., None] * votes).sum(2)), module(u))

    for name, prior_mass in {"em": 1e-9, "vb": 1}.items():
        module, (pose, activation) = make(name)
        shares = (module.couplings(pose, activation) * activation[:, None])[..., None]
        mean = (shares * capsules.matrix_votes(pose, module.weight)).sum(2) / (shares.sum(2) + prior_mass)
        torch.testing.assert_close(mean, module(pose, activation).pose.flatten(2), rtol=0, atol=1e-3)


def test_one_iteration_couples_evenly():
    couplings = nn.VbRouting(2, 4, 1, kernel_size=3).couplings(*matrices(1, 4, 3, 2))
    torch.testing.assert_close(couplings, torch.full((1, 2, 1, 4, 18), 0.25))


@pytest.mark.parametrize(("children", "parents"), [(1152, 10), (32, 2), (4096, 100)])
def test_parents_start_neither_near_zero_nor_saturated(children, parents):
    torch.manual_seed(0)
    lengths = nn.DynamicRouting(children, 8, parents, 16)(nn.Squash()(torch.randn(4, children, 8))).norm(dim=-1)
    assert 0.02 < lengths.mean() < 0.6


def test_the_decoder_sees_one_capsule():
    decoder, (given,) = make("decoder")
    labels = given.norm(dim=-1).argmax(1)
    only = given * torch.nn.functional.one_hot(labels, 3)[..., None]
    torch.testing.assert_close(decoder(given), decoder(only, labels))
    assert not torch.equal(decoder(given), decoder(given, (labels + 1) % 3))


@pytest.mark.parametrize(
    ("name", "inputs", "cause"),
    [
        ("em", matrices(2, 8), r"\[batch, 9, 4, 4\], got \[2, 8, 4, 4\]"),
        ("vb", matrices(2, 3, 3, 1), "a map needs kernel_size"),
        ("vb-windows", matrices(2, 2, 2, 2), "no smaller than weight"),
        ("margin", (torch.ones(3, 5), torch.ones(3, 4)), r"labels \[batch\]"),
    ],
)
def test_names_what_is_wrong(name, inputs, cause):
    with pytest.raises(ValueError, match=cause):
        make(name)[0](*inputs)


@pytest.mark.parametrize("classes", [2, 100])
def test_the_first_vote_weights_learn(classes):
    torch.manual_seed(0)
    templates, layer = torch.randn(classes, 128, 8), nn.DynamicRouting(128, 8, classes, 16)
    optimiser = torch.optim.Adam(layer.parameters(), 0.03)
    for _ in range(60):
        labels = torch.randint(classes, [32])
        lengths = layer(nn.Squash()(templates[labels] + torch.randn(32, 128, 8))).norm(dim=-1)
        optimiser.zero_grad()
        nn.MarginLoss()(lengths, labels).backward()
        optimiser.step()
    assert (lengths.argmax(1) == labels).float().mean() > 0.8


def test_a_convolution_may_be_followed_in_place():
    conv, x = nn.Conv2d(32, 32, 3, padding=1), torch.randn(8, 32, 16, 16)
    gradients = [torch.autograd.grad(relu(conv(x)).sum(), conv.weight) for relu in (torch.relu, torch.relu_)]
    torch.testing.assert_close(*gradients)
