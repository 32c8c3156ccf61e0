"""Layers that route from one map of vector capsules to another."""

import math
from collections.abc import Iterable
from typing import Any, Unpack

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from flashcaps._layers.agreeing import Agreeing, vote_deviation
from flashcaps._libraries import call
from flashcaps._routing import RoutingVariant, Sizes, conv_routing, route_votes

# Of more floats than these, the backward casts the votes again, a few samples at a time.
MOST_KEPT_VOTES = 1 << 21


def kernel_of(kernel_size: Sizes) -> tuple[int, ...]:
    kernel = tuple(kernel_size) if isinstance(kernel_size, Iterable) else (kernel_size,) * 2
    if not 1 <= len(kernel) <= 3 or min(kernel) < 1:
        raise ValueError(f"kernel_size must be one to three positive sizes, got {kernel_size}")
    return kernel


class _OverWindows(Agreeing):
    dilation: Sizes = 1
    transposed = False
    output_padding: Sizes = 0

    def __init__(
        self,
        in_types: int,
        in_dims: int,
        out_types: int,
        out_dims: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        iterations: int = 3,
        *,
        dilation: Sizes = 1,
        transposed: bool = False,
        output_padding: Sizes = 0,
        sets: int | None = None,
        bias: bool | Tensor | None = False,
        **variant: Unpack[RoutingVariant],
    ) -> None:
        super().__init__()
        if sets not in (None, 1, in_types):
            raise ValueError(f"sets must be 1 or in_types, got {sets}")
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.transposed, self.output_padding, self.in_types = transposed, output_padding, in_types
        self.weight = nn.Parameter(torch.empty(*kernel_of(kernel_size), sets or in_types, out_types, out_dims, in_dims))
        self.reset_parameters()
        self.hold(iterations, bias, (out_types, out_dims), variant)

    def reset_parameters(self) -> None:
        taps = self.weight.shape[:-4].numel() / (math.prod(self.each_axis(self.stride)) if self.transposed else 1)
        nn.init.normal_(self.weight, std=self.deviation(math.ceil(taps) * self.types(), *self.weight.shape[-3:-1]))
        if self.has_bias:
            nn.init.zeros_(self.bias)

    def deviation(self, children: int, parents: int, out_dims: int) -> float:
        return vote_deviation(children, parents, out_dims)

    def types(self) -> int:
        return getattr(self, "in_types", self.weight.shape[-4])

    def each_axis(self, sizes: Sizes) -> list[int]:
        return [int(size) for size in (sizes if isinstance(sizes, Iterable) else [sizes] * (self.weight.dim() - 4))]

    def window(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("stride", "padding", "dilation", "transposed", "output_padding")}

    def extra_repr(self) -> str:
        *kernel, sets, out_types, out_dims, in_dims = self.weight.shape
        kernel_size = kernel[0] if kernel == kernel[:1] * 2 else tuple(kernel)
        usual = {"dilation": 1, "transposed": False, "output_padding": 0, "sets": self.types()}
        given = self.window() | {"iterations": self.iterations, "sets": sets}
        rest = ", ".join(f"{key}={value}" for key, value in given.items() if value != usual.get(key))
        shapes = f"in_types={self.types()}, {in_dims=}, {out_types=}, {out_dims=}"
        return f"{shapes}, {kernel_size=}, {rest}{self.keywords_repr()}"


class ConvDynamicRouting(_OverWindows):
    """`flashcaps.conv_routing` with its weights: each capsule in a window of the map is a child.

    A `kernel_size` of one, two or three sizes gives the map that many axes, and a plain number gives it two. With
    `sets=1`, all types share their matrices. With `bias=True`, it learns one.
    """

    def _matrices(self) -> Tensor:
        return self.weight.expand(*self.weight.shape[:-4], self.types(), -1, -1, -1)

    def forward(self, u: Tensor) -> Tensor:
        """[batch, height, width, in_types, in_dims] -> [batch, out_height, out_width, out_types, out_dims]"""
        return conv_routing(u, self._matrices(), self.iterations, **self.window(), **self.keywords())

    def couplings(self, u: Tensor) -> Tensor:
        """[batch, out_height, out_width, out_types, the kernel's places × in_types]. This stores the votes."""
        couplings: Tensor = call(
            "_conv_couplings", u, self._matrices(), self.iterations, **self.window(), **self.keywords()
        )
        return couplings


class ConvCapsules(_OverWindows):
    """A convolution of each type's map casts one vote for each parent, as in SegCaps.

    So the children are the types, and the routing is cheap. The arguments are those of `ConvDynamicRouting`.
    """

    def deviation(self, children: int, parents: int, out_dims: int) -> float:
        """The squash squares short lengths, so they fade with depth unless a sum is over twice as long as a child."""
        return 2.5 * parents / math.sqrt(children * out_dims)

    def votes(self, u: Tensor) -> Tensor:
        """-> [batch, out_height, out_width, out_types, in_types, out_dims]"""
        return self._cast(u, self.weight)

    def _cast(self, u: Tensor, weight: Tensor) -> Tensor:
        *kernel, sets, parents, dims, in_dims = weight.shape
        if u.dim() != len(kernel) + 3 or u.shape[-2:] != (self.types(), in_dims):
            raise ValueError(
                f"expected u [batch, {len(kernel)} axes of a map, {self.types()}, {in_dims}], got {list(u.shape)}"
            )
        filters = weight.flatten(-3, -2).movedim((-3, -2, -1), (0, 1, 2))  # [sets, parents × dims, in_dims, ...]
        if sets == 1:  # The types join the batch.
            votes = self._convolve(u.movedim(-2, 1).flatten(0, 1), filters).unflatten(0, (-1, self.types()))
            return torch.unflatten(votes, -1, (parents, dims)).movedim(1, -2)
        return torch.unflatten(self._convolve(u.flatten(-2), filters), -1, (sets, parents, dims)).transpose(-3, -2)

    def _convolve(self, maps: Tensor, filters: Tensor) -> Tensor:
        """Both `maps` and the result have their channels last."""
        stride, padding, dilation, extra = map(
            self.each_axis, (self.stride, self.padding, self.dilation, self.output_padding)
        )
        x, groups = maps.contiguous().movedim(-1, 1), len(filters)
        weight = (filters.transpose(1, 2) if self.transposed else filters).flatten(0, 1)
        weight = weight.movedim(1, -1).contiguous().movedim(-1, 1)
        is_plain = groups == 1 and not self.transposed and dilation == [1, 1]
        if is_plain and stride[0] == stride[1] and padding[0] == padding[1]:
            result: Tensor = call("_conv2d", x, weight, None, stride[0], padding[0], 0)
        else:
            result = torch.convolution(x, weight, None, stride, padding, dilation, self.transposed, extra, groups)
        return result.movedim(1, -1)

    def forward(self, u: Tensor) -> Tensor:
        """[batch, height, width, in_types, in_dims] -> [batch, out_height, out_width, out_types, out_dims]"""
        weight, keywords = self.weight, self.keywords()  # By the backward, `functional_call` has put others back.

        def route(piece: Tensor) -> Tensor:
            return route_votes(self._cast(piece, weight), self.iterations, **keywords)

        if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
            return route(u)
        growth = math.prod(self.each_axis(self.stride)) ** (1 if self.transposed else -1)
        floats = max(1, growth * u.shape[1:-1].numel() * self.weight.shape[-3:-1].numel())  # Of a sample's votes.
        if len(u) * floats <= MOST_KEPT_VOTES:
            return route(u)
        pieces = u.split(math.ceil(MOST_KEPT_VOTES * (2 if u.is_cpu else 16) / floats))
        parents: list[Tensor] = [checkpoint(route, piece, use_reentrant=False) for piece in pieces]
        return torch.cat(parents) if len(parents) > 1 else parents[0]

    def couplings(self, u: Tensor) -> Tensor:
        """[batch, out_height, out_width, out_types, in_types]"""
        couplings: Tensor = call("_vote_couplings", self.votes(u), self.iterations, **self.keywords())
        return couplings
