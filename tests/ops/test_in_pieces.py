"""The plain operators, which float64 takes, on a few samples at a time."""

import pytest
import torch

import flashcaps
from flashcaps.check import operators


@pytest.fixture
def pieces_of():
    usual = torch.ops.flashcaps._use_pieces_of(1)
    yield torch.ops.flashcaps._use_pieces_of
    torch.ops.flashcaps._use_pieces_of(usual)


def with_logits(u, weight, logits):
    return flashcaps.dynamic_routing(u, weight, logits=logits)


def cases():
    torch.manual_seed(0)
    vectors = operators.vector_inputs(7, 30, 5, 4, 16)
    return {
        "dynamic": (flashcaps.dynamic_routing, vectors),
        "logits": (with_logits, [*vectors, torch.randn(7, 5, 30)]),
        "inverted": (flashcaps.inverted_routing, [*vectors, torch.rand(16), torch.randn(16)]),
        "sums": (flashcaps.vote_sums, [*vectors, torch.rand(7, 5, 30)]),
        "agreement": (flashcaps.vote_agreement, [*vectors, torch.randn(7, 5, 16)]),
        "em": (flashcaps.em_routing, operators.matrix_inputs("em", 7, 30, 5)),
        "vb": (flashcaps.vb_routing, operators.matrix_inputs("vb", 7, 30, 5)),
    }


SAMPLE_VOTES = 30 * 5 * 16


@pytest.mark.parametrize("name", cases())
def test_pieces_change_no_result_and_keep_no_votes(pieces_of, name):
    route, inputs = cases()[name]

    def outcome(floats):
        """The size of the largest tensor that is kept for the backward, and derivatives up to the second."""
        pieces_of(floats)
        leaves, kept = [x.double().requires_grad_() for x in inputs], []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.numel()) or x, lambda x: x):
            loss = operators.outputs_of(route, leaves)[0].square().sum()
        plain = torch.autograd.grad(loss, leaves[:2], retain_graph=True)
        (first,) = torch.autograd.grad(loss, leaves[0], create_graph=True)
        return kept, (loss, plain, torch.autograd.grad(first.square().sum(), leaves[:2]))

    (kept_whole, whole), (kept_in_pieces, in_pieces) = outcome(7 * SAMPLE_VOTES), outcome(3 * SAMPLE_VOTES)
    torch.testing.assert_close(in_pieces, whole)
    assert 7 * SAMPLE_VOTES in kept_whole
    assert not {3 * SAMPLE_VOTES, 7 * SAMPLE_VOTES} & set(kept_in_pieces)
