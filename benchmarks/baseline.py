"""Times one workload in plain PyTorch, written with care, and prints JSON. The fastest variant is the baseline."""

import argparse
import ctypes
import json
import sys
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from timing import Step, median_seconds

sys.path.append(str(Path(__file__).parent.parent / "reference"))
import capsules as capsules
import deep_capsnet
import rules as rules

Route = Callable[[Tensor, Tensor], Tensor]
Operator = Callable[..., Tensor | tuple[Tensor, ...]]
LAYOUTS = (torch.contiguous_format, torch.channels_last)
MODELS = ("capsnet", "attention-capsnet", "deep-capsnet")


def stage(inputs: int, width: int) -> list[nn.Module]:
    convolutions = [nn.Conv2d(channels, width, 3, padding=1) for channels in (inputs, width, width)]
    return [layer for convolution in convolutions for layer in (convolution, nn.ELU())] + [nn.MaxPool2d(2)]


class Capsnet(nn.Module):
    """`convolutions` end in the primary capsules' channels. Returns the loss."""

    def __init__(self, convolutions: list[nn.Module], pixels: int, route: Route, layout: torch.memory_format) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(*convolutions)
        for parameter in self.convolutions.parameters():
            if parameter.dim() == 4:
                parameter.data = parameter.data.to(memory_format=layout)
        self.weight = nn.Parameter(0.05 * torch.randn(1152, 10, 16, 8))
        self.decoder = nn.Sequential(
            nn.Linear(160, 512), nn.ReLU(), nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, pixels), nn.Sigmoid()
        )
        self.route = route

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        u = capsules.squash(self.convolutions(images).permute(0, 2, 3, 1).reshape(len(images), -1, 8))
        v = self.route(u, self.weight).float()
        drawn = self.decoder((v * F.one_hot(labels, 10)[..., None]).flatten(1)).float()
        error: Tensor = ((drawn - images.flatten(1)) ** 2).sum(1).mean()
        return capsules.margin_loss(v.norm(dim=-1), labels) + 0.0005 * error


def training_step(name: str, route: Route, layout: torch.memory_format, bf16: bool) -> Step:
    if name == "deep-capsnet":
        return deep_capsnet.training_step(route, layout, bf16)
    if name == "capsnet":
        images = torch.rand(128, 1, 28, 28)
        convolutions = [nn.Conv2d(1, 256, 9), nn.ReLU(), nn.Conv2d(256, 256, 9, 2)]
    else:
        images = torch.rand(64, 3, 32, 32)
        convolutions = [*stage(3, 64), *stage(64, 256), deep_capsnet.Cbam(nn.ELU()), nn.Conv2d(256, 256, 3), nn.ELU()]
    labels = torch.randint(10, (len(images),))
    model = Capsnet(convolutions, images[0].numel(), route, layout)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            loss = model(images, labels)
        loss.backward()
        optimizer.step()

    return step


def routing_inputs(parents: int) -> list[Tensor]:
    inputs = [capsules.squash(torch.randn(128, 1152, 8)), torch.randn(1152, parents, 16, 8).mul_(0.05)]
    return [x.requires_grad_() for x in inputs]


def matrix_inputs(name: str) -> list[Tensor]:
    """The convolutional layer of the matrix networks: 8 images of 16 windows, 800 children, 32 parents."""
    inputs = [torch.randn(128, 800, 4, 4), torch.rand(128, 800), torch.randn(800, 32, 4, 4).mul_(0.5)]
    costs = [torch.randn(32), torch.randn(32)] if name == "em" else []
    return [x.requires_grad_() for x in inputs + costs]


def conv_inputs(
    batch: int, channels: int, side: int, outputs: int, kernel: int, layout: torch.memory_format, bf16: bool
) -> list[Tensor]:
    """As in mixed-precision training: the input may be bf16, and the parameters are fp32."""
    x = torch.empty(batch, channels, side, side, dtype=torch.bfloat16 if bf16 else None, memory_format=layout).normal_()
    weight = torch.empty(outputs, channels, kernel, kernel, memory_format=layout).normal_(0, channels**-0.5 / kernel)
    return [tensor.requires_grad_() for tensor in (x, weight, torch.randn(outputs))]


def outputs_of(operator: Operator, inputs: list[Tensor]) -> tuple[Tensor, ...]:
    result = operator(*inputs)
    return result if isinstance(result, tuple) else (result,)


def operator_step(operator: Operator, inputs: list[Tensor], bf16: bool = False) -> Step:
    """Forward, and backward to the inputs that ask for it."""
    wanted = [x for x in inputs if x.requires_grad]

    def step() -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            outputs = outputs_of(operator, inputs)
        if wanted:
            torch.autograd.grad(outputs, wanted, [y.detach() for y in outputs])

    return step


def conv3x3(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.elu(F.conv2d(x, weight, bias, padding=1), inplace=True)


def conv9x9(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.conv2d(x, weight, bias, stride=2)


def variants(workload: str, bf16: bool, compiled: bool) -> list[Step]:
    """Convolutions are oneDNN's whether compiled or not, so only routing is compiled."""
    eager = getattr(capsules, f"{workload if workload in ('vb', 'em') else 'dynamic'}_routing")
    if workload == "deep-capsnet":
        eager = deep_capsnet.shared_routing
    routes = [eager, torch.compile(eager)] if compiled else [eager]
    if workload in ("vb", "em"):
        return [operator_step(route, matrix_inputs(workload)) for route in routes]
    if workload in MODELS:
        return [training_step(workload, route, layout, bf16) for route in routes for layout in LAYOUTS]
    if workload == "conv3x3":
        return [operator_step(conv3x3, conv_inputs(64, 256, 16, 256, 3, layout, bf16), bf16) for layout in LAYOUTS]
    if workload == "conv9x9":
        return [operator_step(conv9x9, conv_inputs(128, 256, 20, 256, 9, layout, bf16), bf16) for layout in LAYOUTS]
    return [operator_step(route, routing_inputs(int(workload.removeprefix("dynamic")))) for route in routes]


def keep_freed_pages() -> None:
    """Stops glibc from unmapping large tensors: faulting them back in can cost more than the arithmetic."""
    m_trim_threshold, m_mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(m_mmap_max, 0)
    libc.mallopt(m_trim_threshold, -1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=["dynamic10", "dynamic100", "vb", "em", "conv3x3", "conv9x9", *MODELS])
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32", help="routing alone is always fp32")
    parser.add_argument("--stock", action="store_true", help="as most people run it: eager, default allocator")
    args = parser.parse_args()
    if not args.stock:
        keep_freed_pages()
    steps = variants(args.workload, args.precision == "bf16", compiled=not args.stock)
    print(json.dumps({"seconds": min(median_seconds(steps))}))


if __name__ == "__main__":
    main()
