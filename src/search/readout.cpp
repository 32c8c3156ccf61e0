#include "search/readout.h"

#include <ATen/ATen.h>
#include <torch/optim/lbfgs.h>

namespace flashcaps::search {

at::Tensor neighbor_votes(const Examples& examples, const at::Tensor& queries) {
  constexpr int64_t kQueriesAtOnce = 256;
  const int64_t count = std::min(kVotingNeighbors, examples.labels.size(0));
  // Too small a bonus to outweigh a vote, and halving, so that the nearest of the tied classes wins.
  const at::Tensor weights = 1 + 0.01 * at::exp2(-at::arange(count, at::kFloat));
  // Centred, so that the matrix product loses less to rounding.
  const at::Tensor centre = examples.vectors.mean(0);
  const at::Tensor vectors = examples.vectors - centre;
  const at::Tensor squares = vectors.square().sum(1);
  std::vector<at::Tensor> votes;
  for (const at::Tensor& some : queries.split(kQueriesAtOnce)) {
    const at::Tensor nearest = std::get<1>(at::addmm(squares, some - centre, vectors.t(), 1, -2).topk(count, 1, false));
    votes.push_back(at::zeros({some.size(0), examples.classes})
                        .scatter_add_(1, examples.labels.take(nearest), weights.expand_as(nearest)));
  }
  return at::cat(votes) / weights.sum();
}

at::Tensor linear_probe(const Examples& examples, const at::Tensor& queries) {
  constexpr int64_t kMostIterations = 500;
  const auto [spread, centre] = at::std_mean(examples.vectors, 0, false);
  const at::Tensor scale = spread.where(spread > 0, 1);
  const at::Tensor vectors = (examples.vectors - centre) / scale;

  const at::AutoGradMode gradients(true);
  const at::Tensor weight = at::zeros({examples.classes, vectors.size(1)}).requires_grad_();
  const at::Tensor bias = at::zeros({examples.classes}).requires_grad_();
  torch::optim::LBFGS optimizer(
      {weight, bias},
      torch::optim::LBFGSOptions().max_iter(kMostIterations).tolerance_grad(1e-4).line_search_fn("strong_wolfe"));
  optimizer.step([&] {
    optimizer.zero_grad();
    const at::Tensor loss = at::cross_entropy_loss(at::linear(vectors, weight, bias), examples.labels) +
                            weight.square().sum() / (2 * vectors.size(0));
    loss.backward();
    return loss;
  });
  return at::linear((queries - centre) / scale, weight.detach(), bias.detach()).softmax(1);
}

}  // namespace flashcaps::search
