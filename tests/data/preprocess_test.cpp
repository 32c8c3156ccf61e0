#include "data/preprocess.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <numeric>
#include <set>

#include "data/augment.h"

namespace flashcaps::data {
namespace {

Picture picture_of(const at::Tensor& pixels) { return to_picture({pixels, {pixels.size(0), pixels.size(1)}}, "test"); }

// One grey image [2,4,1] whose rows are both 0, 0.25, 0.5, 0.75.
Picture wide_ramp() { return picture_of(at::arange(4, at::kFloat).view({1, 4, 1}).expand({2, 4, 1}) / 4); }

TEST(Preprocessing, CropKeepsTheMiddle) {
  EXPECT_TRUE(Preprocessing({1, 2, 2, "crop"})(wide_ramp()).flatten().equal(at::tensor({0.25F, 0.5F, 0.25F, 0.5F})));
}

TEST(Preprocessing, PadKeepsEverything) {
  const at::Tensor padded = Preprocessing({1, 4, 4, "pad"})(wide_ramp());
  EXPECT_TRUE(padded.sum(2).flatten().equal(at::tensor({0.F, 1.5F, 1.5F, 0.F})));
}

// The cache holds images that are already fitted, and `predict` starts from the file.
TEST(Geometry, FittingTwiceChangesNothing) {
  for (int64_t trial = 0; trial < 300; ++trial) {
    const auto side = [&](const char* which) { return 1 + Random(trial)[which].below(70); };
    const Geometry geometry{{side("height"), side("width")}, std::array{"stretch", "crop", "pad"}[trial % 3]};
    const at::Tensor once = geometry.fit(at::randint(256, {side("rows"), side("columns"), 1}, at::kByte));
    ASSERT_TRUE(geometry.fit(once).equal(once)) << trial;
  }
}

TEST(Augmentation, ReachesEveryShiftAndNoOther) {
  const std::vector<int64_t> rows = Random(0).shuffled({0, 1, 2, 3, 4, 5, 6, 7});
  const at::Tensor images = at::arange(25, at::kFloat).view({1, 1, 5, 5}).repeat({8, 1, 1, 1});
  std::set<float> centres;
  for (int step = 0; step < 20; ++step) {
    const at::Tensor shifted = Augmentation{.shift = 1}(images, rows, Random(step), {Random(0)});
    for (int image = 0; image < 8; ++image) centres.insert(shifted[image][0][2][2].item<float>());
  }
  EXPECT_EQ(centres, (std::set<float>{6, 7, 8, 11, 12, 13, 16, 17, 18}));
}

TEST(Augmentation, ErasesAWholeSquareAnywhereInHalfTheImages) {
  std::vector<int64_t> rows(600);
  std::iota(rows.begin(), rows.end(), 0);
  const at::Tensor images = at::arange(30, at::kFloat).view({1, 1, 5, 6}).repeat({600, 1, 1, 1});
  const at::Tensor erased = Augmentation{.erase = 3}(images, rows, Random(0), {Random(0)});
  const at::Tensor changed = erased != images;
  const at::Tensor counts = changed.flatten(1).sum(1);
  EXPECT_NEAR((counts == 9).sum().item<double>(), 300, 50);
  EXPECT_TRUE(((counts == 0) | (counts == 9)).all().item<bool>());
  EXPECT_TRUE(changed.any(0).all().item<bool>());
  EXPECT_TRUE((erased.masked_select(changed) == 14.5).all().item<bool>());
}

TEST(Augmentation, MirrorsEachImageInEverySecondEpoch) {
  const at::Tensor images = at::arange(2, at::kFloat).expand({200, 1, 1, 2});
  std::vector<int64_t> rows(200);
  std::iota(rows.begin(), rows.end(), 0);
  const auto mirrored = [&](int64_t epoch) {
    return Augmentation{.flip = true}(images, rows, Random(epoch), {Random(7), epoch}).select(3, 0);
  };
  EXPECT_NEAR(mirrored(0).mean().item<double>(), 0.5, 0.1);
  EXPECT_TRUE(mirrored(1).equal(1 - mirrored(0)));
  EXPECT_TRUE(mirrored(2).equal(mirrored(0)));
}

TEST(Augmentation, DoesNotDependOnTheBatch) {
  const at::Tensor images = at::arange(3 * 81, at::kFloat).view({3, 1, 9, 9});
  const Augmentation augment{.shift = 3, .flip = true, .erase = 2};
  const at::Tensor together = augment(images, std::vector<int64_t>{40, 41, 42}, Random(1), {Random(2)});
  EXPECT_TRUE(augment(images.slice(0, 2), std::vector<int64_t>{42}, Random(1), {Random(2)})[0].equal(together[2]));
}

}  // namespace
}  // namespace flashcaps::data
