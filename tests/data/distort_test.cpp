#include "data/distort.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

namespace flashcaps::data {
namespace {

constexpr int64_t kViews = 200;

std::vector<Random> view_draws() {
  std::vector<Random> draws;
  draws.reserve(kViews);
  for (int64_t view = 0; view < kViews; ++view) draws.push_back(Random(3)[view]);
  return draws;
}

// They brighten from left to right.
at::Tensor ramps(int64_t channels) { return at::linspace(0.3, 0.6, 12).repeat({kViews, channels, 10, 1}); }

TEST(Distort, GivesEachImageAViewThatOnlyItsDrawDecides) {
  const std::vector<Random> draws = view_draws();
  for (const int64_t channels : {1, 3, 5}) {
    const at::Tensor views = distorted(ramps(channels), draws, true);
    EXPECT_EQ(views.sizes(), ramps(channels).sizes());
    EXPECT_EQ(std::get<0>(at::unique_dim(views, 0)).size(0), kViews);
    EXPECT_TRUE(at::allclose(views[7], distorted(ramps(channels).narrow(0, 0, 1), {&draws[7], 1}, true)[0]));
  }
}

TEST(Distort, MirrorsHalfOfTheViewsOnlyIfItMay) {
  const auto mirrored = [](bool may_mirror) {
    const at::Tensor views = distorted(ramps(1), view_draws(), may_mirror);
    return (views.select(3, 0) > views.select(3, -1)).to(at::kFloat).mean().item<double>();
  };
  EXPECT_EQ(mirrored(false), 0);
  EXPECT_NEAR(mirrored(true), 0.5, 0.1);
}

TEST(Distort, KeepsGreysGreyAndTakesTheColourFromAFifth) {
  const auto share_of_grey = [](const at::Tensor& images) {
    const at::Tensor views = distorted(images, view_draws(), false);
    EXPECT_TRUE(at::equal(views, views.clamp(0, 1)));
    return (views.std(1).amax({1, 2}) < 1e-5).to(at::kFloat).mean().item<double>();
  };
  EXPECT_EQ(share_of_grey(ramps(3)), 1);
  EXPECT_NEAR(share_of_grey(ramps(3) * at::tensor({1.6F, 1.0F, 0.2F}).view({3, 1, 1})), 0.2, 0.08);
}

}  // namespace
}  // namespace flashcaps::data
