"""The routing operators, which the C++ library registers with PyTorch."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypedDict, Unpack

from torch import Tensor

from flashcaps._libraries import call

Sizes = int | Sequence[int]  # For all axes of a map, or for each.


class RoutingVariant(TypedDict, total=False):
    """The keywords that all forms of dynamic routing take, beside `bias`. `route_votes` explains them."""

    squash: Literal["sabour", "half", "exp", "unit"]
    softmax: Literal["parents", "children"]
    leaky: bool
    agreement: Literal["dot", "cosine"]
    accumulate: bool
    detach: bool


_KEYWORDS = tuple(RoutingVariant.__annotations__)


def checked(variant: Mapping[str, object]) -> dict[str, object]:
    for key in variant:
        if key not in _KEYWORDS:
            raise TypeError(f"unexpected keyword {key!r}; those of routing are bias, {', '.join(_KEYWORDS)}")
    return dict(variant)


def route_votes(
    votes: Tensor, iterations: int = 3, *, bias: Tensor | None = None, **variant: Unpack[RoutingVariant]
) -> Tensor:
    """Route votes that you have cast yourself, by agreement, in the usual forms that public code has.

    Args:
        votes: [batch, parents, children, dims]. More axes may follow the batch, and a permuted view is not copied.
        iterations: At least 1, which gives all votes the same coupling.
        bias: Added to each iteration's sums of votes, [parents, dims].
        squash: A parent's length, from that of its sum, r. "sabour", the default, is r² / (1 + r²), "half" is
            r² / (0.5 + r²), "exp" is 1 - exp(-r), and "unit" is 1.
        softmax: Over the "parents", the default, or over the "children".
        leaky: If true, the softmax has a further logit of zero.
        agreement: The "dot" product of a vote and its parent, the default, or their "cosine".
        accumulate: If false, an agreement replaces its logit, and is not added to it.
        detach: If true, no gradient passes through the couplings.

    Returns:
        The squashed parents, [batch, parents, dims].

    Raises:
        ValueError: The shapes, types or devices do not fit, or a keyword has an unknown value.
    """
    output: Tensor = call("route_votes", votes, iterations, bias=bias, **checked(variant))
    return output


def dynamic_routing(
    u: Tensor,
    weight: Tensor,
    iterations: int = 3,
    *,
    mask: Tensor | None = None,
    logits: Tensor | None = None,
    bias: Tensor | None = None,
    **variant: Unpack[RoutingVariant],
) -> Tensor:
    """Route child capsules to their parents by agreement, without storing the votes.

    Args:
        u: The children, [batch, children, in_dims].
        weight: The matrices, [sets, parents, out_dims, in_dims]. Child n votes with set n % sets, so one set is shared
            by all children, and as many sets as children share nothing.
        mask: Booleans, [batch, children], false for padding.
        logits: In place of the first zeros, [batch, parents, children]. With them, the weight's `parents` may be 1.
        iterations, bias, variant: As in `route_votes`.

    Returns:
        The squashed parents, [batch, parents, out_dims].

    Raises:
        ValueError: The shapes, types or devices do not fit.
    """
    output: Tensor = call(
        "dynamic_routing", u, weight, iterations, mask=mask, logits=logits, bias=bias, **checked(variant)
    )
    return output


def conv_routing(
    u: Tensor,
    weight: Tensor,
    iterations: int = 3,
    *,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    transposed: bool = False,
    output_padding: Sizes = 0,
    bias: Tensor | None = None,
    **variant: Unpack[RoutingVariant],
) -> Tensor:
    """`dynamic_routing` in each window of a map. The shapes below have two axes, and a map may have one to three.

    Args:
        u: The children, [batch, height, width, types, in_dims].
        weight: The matrices, [kernel_height, kernel_width, types, parents, out_dims, in_dims].
        stride, padding, dilation: As in a convolution. Padding votes with zeros.
        transposed, output_padding: As in a transposed convolution, which enlarges the map.
        iterations, bias, variant: As in `route_votes`.

    Returns:
        The squashed parents, [batch, out_height, out_width, parents, out_dims].
    """
    *window, extra = (x if isinstance(x, Sequence) else [x] for x in (stride, padding, dilation, output_padding))
    output: Tensor = call(
        "conv_routing", u, weight, iterations, *window, transposed, extra, bias=bias, **checked(variant)
    )
    return output


def vote_sums(u: Tensor, weight: Tensor, couplings: Tensor) -> Tensor:
    """Each parent's weighted sum of votes. A rule that is made of this and `vote_agreement` stores no votes.

    Args:
        u, weight: As in `dynamic_routing`.
        couplings: [batch, parents, children]

    Returns:
        [batch, parents, out_dims]
    """
    sums: Tensor = call("vote_sums", u, weight, couplings)
    return sums


def vote_agreement(u: Tensor, weight: Tensor, parents: Tensor) -> Tensor:
    """Each vote's dot product with its parent.

    Args:
        u, weight: As in `dynamic_routing`.
        parents: [batch, parents, out_dims]

    Returns:
        [batch, parents, children]
    """
    agreement: Tensor = call("vote_agreement", u, weight, parents)
    return agreement


class SelfRouted(NamedTuple):
    """The parents that `self_routing` finds."""

    pose: Tensor
    """The weighted mean of the votes, [batch, parents, out_dims]."""
    activation: Tensor
    """[batch, parents]. A sample's add up to one."""


def self_routing(u: Tensor, activation: Tensor, weight: Tensor, route: Tensor, bias: Tensor) -> SelfRouted:
    """Route without iterations: each child chooses its couplings by a linear layer (Hahn et al., 2019).

    Args:
        u, weight: As in `dynamic_routing`.
        activation: The children's, [batch, children].
        route, bias: Those linear layers, [children, parents, in_dims] and [children, parents]. Their first axis may
            also be the weight's `sets`.
    """
    return SelfRouted(*call("self_routing", u, activation, weight, route, bias))


def inverted_routing(u: Tensor, weight: Tensor, gain: Tensor, bias: Tensor, iterations: int = 2) -> Tensor:
    """Route by inverted dot-product attention (Tsai et al., 2020).

    Args:
        u, weight, iterations: As in `dynamic_routing`.
        gain, bias: Of the layer norm that takes the place of the squash, [out_dims].

    Returns:
        The parents, [batch, parents, out_dims].
    """
    output: Tensor = call("inverted_routing", u, weight, gain, bias, iterations)
    return output


class EmRouted(NamedTuple):
    """The parents that `em_routing` finds."""

    pose: Tensor
    """[batch, parents, 4, 4]"""
    activation: Tensor
    """[batch, parents], in 0..1"""


def em_routing(
    pose: Tensor, activation: Tensor, weight: Tensor, beta_u: Tensor, beta_a: Tensor, iterations: int = 3
) -> EmRouted:
    """Route matrix capsules by expectation-maximisation, without storing the votes.

    Args:
        pose: The children's poses, [batch, children, 4, 4].
        activation: Their activations, [batch, children], none below zero.
        weight: One matrix for each child and parent, [children, parents, 4, 4]. A vote is pose @ weight.
        beta_u: Each parent's cost for a dimension of a vote that it takes, [parents].
        beta_a: Each parent's bias towards being active, [parents].
        iterations: At least 1, which shares every child equally between the parents.

    Raises:
        ValueError: The shapes, types or devices do not fit.
    """
    return EmRouted(*call("em_routing", pose, activation, weight, beta_u, beta_a, iterations))


class VbRouted(NamedTuple):
    """The parents that `vb_routing` finds."""

    pose: Tensor
    """The posterior mean, [batch, parents, 4, 4]."""
    mass: Tensor
    """[batch, parents]. A sample's masses add up to its children's activations."""
    log_det: Tensor
    """The expected log-determinant of the precision, [batch, parents]."""


def vb_routing(
    pose: Tensor,
    activation: Tensor,
    weight: Tensor,
    iterations: int = 3,
    alpha0: float = 1e-3,
    beta0: float = 1.0,
    nu0: float = 16.0,
) -> VbRouted:
    """Route matrix capsules by variational Bayes, without storing the votes.

    Args:
        pose: The children's poses, [batch, children, 4, 4].
        activation: Their activations, [batch, children], none below zero.
        weight: One matrix for each child and parent, [children, parents, 4, 4]. A vote is pose @ weight.
        iterations: At least 1, which shares every child equally between the parents.
        alpha0: The Dirichlet prior's concentration, above 0. A small one lets parents lose all mass.
        beta0: The mass of the prior that draws a pose towards zero, above 0.
        nu0: The Wishart prior's degrees of freedom, above 14.

    Raises:
        ValueError: The shapes, types or devices do not fit, or a prior is out of range.
    """
    return VbRouted(*call("vb_routing", pose, activation, weight, iterations, alpha0, beta0, nu0))
