#include "nn/information.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <gtest/gtest.h>

#include "train/optimizer.h"

namespace flashcaps::nn {
namespace {

constexpr int64_t kDims = 2;

// Pairs of standard normal vectors, correlated in each dimension.
class Gaussians {
 public:
  explicit Gaussians(double correlation) : correlation_(correlation) {}

  // -> views [count,1,dims], codes [count,dims]
  std::pair<at::Tensor, at::Tensor> draw(int64_t count) {
    const at::Tensor x = at::randn({count, kDims}, generator_);
    return {x.unsqueeze(1), correlation_ * x + std::sqrt(unexplained()) * at::randn({count, kDims}, generator_)};
  }

  // The best discriminator: ln p(code | view) / p(code).
  at::Tensor log_ratio(const at::Tensor& views, const at::Tensor& codes) const {
    const at::Tensor residual = codes - correlation_ * views.unsqueeze(2);
    return 0.5 * (codes.square() - residual.square() / unexplained() - std::log(unexplained())).sum(-1);
  }

 private:
  double unexplained() const { return 1 - correlation_ * correlation_; }

  double correlation_;
  at::Generator generator_ = at::detail::createCPUGenerator(0);
};

double divergence(const at::Tensor& logits) {
  return (std::log(4) - information_loss(logits, at::arange(logits.size(0))).item<double>()) / 2;
}

struct Divergences {
  double estimated;
  double exact;
};

Divergences learn(double correlation) {
  constexpr int64_t kSteps = 150;
  Parameters parameters;
  const Discriminator discriminator(parameters, "discriminator", kDims, kDims);
  parameters.initialise(0, {}, at::kCPU);
  train::Optimizer optimizer(parameters, 0);
  Gaussians pairs(correlation);
  for (int64_t step = 0; step < kSteps; ++step) {
    const auto [views, codes] = pairs.draw(128);
    information_loss(discriminator(views, codes), at::arange(128)).backward();
    optimizer.set_step(step, kSteps, 0.002 * train::schedule(step, kSteps, 0.05));
    optimizer.update(false);
  }
  const auto [views, codes] = pairs.draw(1500);
  return {divergence(discriminator(views, codes)), divergence(pairs.log_ratio(views, codes))};
}

TEST(Information, IsZeroForIndependentPairsAndRisesWithCorrelation) {
  double previous = learn(0).estimated;
  EXPECT_NEAR(previous, 0, 0.005);
  for (const double correlation : {0.3, 0.6, 0.9}) {
    const auto [estimated, exact] = learn(correlation);
    EXPECT_NEAR(estimated, exact, 0.01) << correlation;
    EXPECT_GT(estimated, previous + 0.01) << correlation;
    previous = estimated;
  }
}

TEST(Information, NeverTakesAnImageForItsOwnNegative) {
  // Rows 0 and 1 are one image, and the discriminator is sure of every pair.
  const at::Tensor identities = at::tensor({7, 7, 9});
  const at::Tensor logits = (60.0 * (identities.unsqueeze(1) == identities) - 30).unsqueeze(1);
  EXPECT_LT(information_loss(logits, identities).item<double>(), 1e-6);
  EXPECT_GT(information_loss(logits, at::arange(3)).item<double>(), 9);
  EXPECT_EQ(information_loss(at::zeros({1, 4, 1}), at::arange(1)).item<double>(), 0);
}

TEST(Information, ContrastsBothViewsWithAllOtherImages) {
  const auto loss = [](const at::Tensor& first, const at::Tensor& second, const at::Tensor& identities) {
    return contrastive_loss(first, second, identities).item<double>();
  };
  // At a temperature of 0.2, equal unit vectors have a logit of 5, and orthogonal ones of 0.
  const double orthogonal = std::exp(-5);
  const at::Tensor apart = at::eye(3);
  const at::Tensor two_alike = apart.index_select(0, at::tensor({0, 0, 2}));
  EXPECT_NEAR(loss(apart, apart, at::arange(3)), std::log1p(2 * orthogonal), 1e-6);
  EXPECT_NEAR(loss(two_alike, two_alike, at::tensor({7, 7, 9})),
              (2 * std::log1p(orthogonal) + std::log1p(2 * orthogonal)) / 3, 1e-6);
  EXPECT_NEAR(loss(apart, two_alike, at::arange(3)), loss(two_alike, apart, at::arange(3)), 1e-6);
  EXPECT_EQ(loss(apart.narrow(0, 0, 1), apart.narrow(0, 1, 1), at::arange(1)), 0);
}

TEST(Information, PriorIsTheDivergenceFromAStandardNormal) {
  EXPECT_EQ(prior_loss(at::zeros({2, 3}), at::zeros({2, 3})).item<double>(), 0);
  // N(1, 4): (1 + 4 - 1 - ln 4) / 2
  EXPECT_NEAR(prior_loss(at::ones({2, 3}), at::full({2, 3}, std::log(4.0))).item<double>(), 2 - std::log(2), 1e-6);
}

}  // namespace
}  // namespace flashcaps::nn
